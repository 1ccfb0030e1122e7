"""What `explain` gives."""

import io
import json
import unicodedata
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..engine.results import Passage
from ..search.hypothesis import Choice, Decision
from ..support.arguments import checks_arguments
from ..support.errors import EnsembleError
from ..support.rendering import FIGURE_FORMATS, render

_CONTEXT_LETTERS, _MOST_CHOICES, _LEAST_PROBABILITY = 24, 4, 0.05
_OPEN_BOX = "\u2423"


class Place(NamedTuple):
    """One decision, with a few words of what came before it, and only the choices that matter."""

    context: str
    choices: list[Choice]
    chosen: Choice
    weights: tuple[float, ...] | None
    kind: str
    term: Choice | None

    @classmethod
    def of(cls, passage: Passage, decision: Decision) -> "Place":
        """Keeps what a member proposed, and any other choice that is likely or right."""
        chosen, before = decision.choices[decision.chosen], _visible(decision.before.strip())
        needed = [one for one in decision.choices if one is chosen or one.proposers or decision.kind != "token"]
        others = [one for one in decision.choices if one not in needed]
        others = [
            one for one in others if one.probability >= _LEAST_PROBABILITY or (one.is_right and not chosen.is_right)
        ]
        choices = sorted([*needed, *others[: max(0, _MOST_CHOICES - len(needed))]], key=lambda one: -one.probability)
        context = before if len(before) <= _CONTEXT_LETTERS else "\u2026" + before[-_CONTEXT_LETTERS:].lstrip()
        time = f"[{passage.start:.0f} s] " if passage.start else ""
        term = decision.choices[1] if decision.kind == "term" else None
        return cls(time + (context or "(start)"), choices, chosen, decision.weights, decision.kind, term)

    def label(self, choice: Choice) -> str:
        """A choice's text, with a token's spaces shown, and a tick or a cross if there is a reference."""
        text = _visible(choice.text.replace(" ", _OPEN_BOX) if self.kind == "token" else choice.text) or "(nothing)"
        note = " (omits speech)" if choice.is_barred else " (term)" if choice is self.term else ""
        return text + note + {None: "", True: " \u2713", False: " \u2717"}[choice.is_right]

    def cells(self, choice: Choice) -> list[str]:
        """Each member's probability, starred if it proposed the choice, and then the combiner's."""
        by_member = (
            "-" if prob is None else f"{prob:.2f}{'*' * (member in choice.proposers)}"
            for member, prob in enumerate(choice.by_member)
        )
        return [*by_member, f"{choice.probability:.2f}"]


def _visible(text: str) -> str:
    return "".join(repr(letter)[1:-1] if unicodedata.category(letter) == "Cc" else letter for letter in text)


FORMAT_VERSION = 1
_WIDEST = 200


@dataclass(frozen=True)
class Explanation:
    """Every decision that led to a text. Printing it gives a table of those on which the members differ."""

    members: tuple[str, ...]  # those that run, in the order of each choice's `by_member`
    text: str
    passages: tuple[Passage, ...]
    reference: str | None = None

    @property
    def decisions(self) -> list[Decision]:
        """Those of all the passages, in order."""
        return [decision for passage in self.passages for decision in passage.decisions]

    @checks_arguments
    def table(self, everything: bool = False) -> str:
        """The places where the members differ, or with `everything` each step, as plain text."""
        places, table = self._places(everything), Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False)
        for title in ("After", "Choice", *self.members, "Combined"):
            table.add_column(Text(title), overflow="fold", max_width=40)
        for place in places:
            for choice in place.choices:
                context, mark = place.context * (choice is place.choices[0]), "> " if choice is place.chosen else "  "
                table.add_row(*map(Text, (context, mark + place.label(choice), *place.cells(choice))))
            if place.weights and len(self.members) > 1:
                table.add_row("", "  weight", *(f"{weight:.2f}" for weight in place.weights))
            table.add_section()
        Console(file=(printed := io.StringIO()), width=_WIDEST, color_system=None).print(table)
        lines = [f"Output: {self.text}", *([] if self.reference is None else [f"Reference: {self.reference}"]), ""]
        lines += [*map(str.rstrip, printed.getvalue().splitlines()), ""] if places else []
        return "\n".join([*lines, self._legend(places, "> is what was written. ")])

    def to_json(self) -> str:
        """All of it, with every step."""
        return json.dumps({"format": FORMAT_VERSION} | asdict(self), ensure_ascii=False, indent=1) + "\n"

    @checks_arguments
    def figure(self, format: str = "pdf", everything: bool = False) -> bytes:
        """The decision profile where the members differ, or at every step if they never do, as a PDF, SVG or PNG."""
        from .profile_figure import draw_profile  # matplotlib is slow to import

        if format not in FIGURE_FORMATS:
            raise EnsembleError(f"A figure's format is one of {', '.join(FIGURE_FORMATS)}, not '{format}'.")
        if not (places := self._places(everything) or self._places(everything=True)):
            cause = "the members' drafts agree, so no decision was made" if self.text else "no speech was found"
            raise EnsembleError(f"There is nothing to draw: {cause}.")
        return draw_profile(self.members, places, format)

    def __str__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        places, template = self._places(everything=False), Path(__file__).with_name("explanation.html.j2")
        legend = self._legend(places, "What was written is in bold. ")
        return render(template, explanation=self, places=places, legend=legend, zip=zip)

    def _places(self, everything: bool) -> list[Place]:
        pairs = ((passage, decision) for passage in self.passages for decision in passage.decisions)
        return [Place.of(passage, decision) for passage, decision in pairs if everything or decision.is_contested]

    def _legend(self, places: list[Place], of_the_result: str) -> str:
        if not places:
            return "The members agree everywhere." if self.text else "No speech was found."
        legend = f"{of_the_result}* marks each member's own choice. A - means that a member had no say."
        if self.reference is None:
            return legend
        contested = [decision for decision in self.decisions if decision.is_contested]
        right = [[choice for choice in decision.choices if choice.is_right] for decision in contested]
        counts = [
            f"{name} {sum(any(member in choice.proposers for choice in some) for some in right)}"
            for member, name in enumerate(self.members)
        ]
        combined = sum(bool(decision.choices[decision.chosen].is_right) for decision in contested)
        return f"{legend}\nRight, of {len(contested)} where they differ: {', '.join(counts)}, combined {combined}."


__all__ = ["Explanation"]
