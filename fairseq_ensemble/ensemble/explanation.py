"""What `explain` gives: the decisions that led to a text, as a table, JSON or a figure."""

import io
import json
import textwrap
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..engine.results import Passage
from ..search.hypothesis import Choice, Decision
from ..support.arguments import checks_arguments
from ..support.errors import EnsembleError
from ..support.rendering import FIGURE_FORMATS, drawing, render

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CONTEXT_LETTERS, _MOST_CHOICES, _LEAST_PROBABILITY = 24, 4, 0.05
_OPEN_BOX = "\u2423"
_WIDEST_TABLE = 200
FORMAT_VERSION = 1
# The figure's layout.
_MOST_DECISIONS, _DECISIONS_A_ROW = 12, 4
_LETTER_INCHES, _ROW_INCHES, _CELL_LETTERS = 0.066, 0.26, (8, 18)


class ShownDecision(NamedTuple):
    """One decision, with a few words of what came before it, and only the choices that matter."""

    context: str
    choices: list[Choice]
    chosen: Choice
    weights: tuple[float, ...] | None
    kind: str
    term: Choice | None
    outside_systems: Mapping[int, str]  # by their indices among a choice's proposers

    @classmethod
    def of(cls, passage: Passage, decision: Decision, outside_systems: Mapping[int, str]) -> "ShownDecision":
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
        return cls(
            time + (context or "(start)"), choices, chosen, decision.weights, decision.kind, term, outside_systems
        )

    def label(self, choice: Choice) -> str:
        """A choice's text, with a token's spaces shown, and a tick or a cross if there is a reference."""
        text = _visible(choice.text.replace(" ", _OPEN_BOX) if self.kind == "token" else choice.text) or "(nothing)"
        note = " (omits speech)" if choice.is_barred else " (term)" if choice is self.term else ""
        note += "".join(f" ({name})" for index, name in self.outside_systems.items() if index in choice.proposers)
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


@dataclass(frozen=True)
class Explanation:
    """Every decision that led to a text. Printing it gives a table of those on which the members differ."""

    members: tuple[str, ...]  # those that run, in the order of each choice's `by_member`
    text: str
    passages: tuple[Passage, ...]
    reference: str | None = None
    outside_systems: tuple[str, ...] = ()  # among a choice's `proposers`, their indices follow the members'

    @property
    def decisions(self) -> list[Decision]:
        """Those of all the passages, in order."""
        return [decision for passage in self.passages for decision in passage.decisions]

    @checks_arguments
    def table(self, everything: bool = False) -> str:
        """The places where the members differ, or with `everything` each step, as plain text."""
        shown_decisions, table = self._shown(everything), Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False)
        for title in ("After", "Choice", *self.members, "Combined"):
            table.add_column(Text(title), overflow="fold", max_width=40)
        for shown in shown_decisions:
            for choice in shown.choices:
                context = shown.context if choice is shown.choices[0] else ""
                mark = "> " if choice is shown.chosen else "  "
                table.add_row(*map(Text, (context, mark + shown.label(choice), *shown.cells(choice))))
            if shown.weights and len(self.members) > 1:
                table.add_row("", "  weight", *(f"{weight:.2f}" for weight in shown.weights))
            table.add_section()
        Console(file=(printed := io.StringIO()), width=_WIDEST_TABLE, color_system=None).print(table)
        lines = [f"Output: {self.text}", *([] if self.reference is None else [f"Reference: {self.reference}"]), ""]
        lines += [*map(str.rstrip, printed.getvalue().splitlines()), ""] if shown_decisions else []
        return "\n".join([*lines, self._legend(shown_decisions, "> is what was written. ")])

    def to_json(self) -> str:
        """All of it, with every step."""
        return json.dumps({"format": FORMAT_VERSION} | asdict(self), ensure_ascii=False, indent=1) + "\n"

    @checks_arguments
    def figure(self, format: str = "pdf", everything: bool = False) -> bytes:
        """The decision profile where the members differ, or at every step if they never do, as a PDF, SVG or PNG."""
        if format not in FIGURE_FORMATS:
            raise EnsembleError(f"A figure's format is one of {', '.join(FIGURE_FORMATS)}, not '{format}'.")
        if not (shown_decisions := self._shown(everything) or self._shown(everything=True)):
            cause = "the members' drafts agree, so no decision was made" if self.text else "no speech was found"
            raise EnsembleError(f"There is nothing to draw: {cause}.")
        return _draw_profile(self.members, shown_decisions, format)

    def __str__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        shown_decisions, template = self._shown(everything=False), Path(__file__).with_name("explanation.html.j2")
        legend = self._legend(shown_decisions, "What was written is in bold. ")
        return render(template, explanation=self, places=shown_decisions, legend=legend, zip=zip)

    def _shown(self, everything: bool) -> list[ShownDecision]:
        pairs = ((passage, decision) for passage in self.passages for decision in passage.decisions)
        outside = dict(enumerate(self.outside_systems, len(self.members)))
        return [
            ShownDecision.of(passage, decision, outside)
            for passage, decision in pairs
            if everything or decision.is_contested
        ]

    def _legend(self, shown_decisions: list[ShownDecision], of_the_result: str) -> str:
        if not shown_decisions:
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


def _draw_profile(members: Sequence[str], decisions: Sequence[ShownDecision], suffix: str) -> bytes:
    """A figure of members by choices. Of many decisions, it takes those where the combiner was least sure."""
    from matplotlib.figure import Figure  # it is slow to import

    least_sure = sorted(decisions, key=lambda shown: shown.chosen.probability)[:_MOST_DECISIONS]
    kept = [shown for shown in decisions if any(shown is other for other in least_sure)]
    rows = [kept[start : start + _DECISIONS_A_ROW] for start in range(0, len(kept), _DECISIONS_A_ROW)]
    columns = max(sum(len(shown.choices) + 0.8 for shown in row) for row in rows)
    words = (word for shown in kept for choice in shown.choices for word in shown.label(choice).split())
    letters = int(np.clip(max(map(len, words)), *_CELL_LETTERS))
    size = 2 + _LETTER_INCHES * (letters + 1) * columns, len(rows) * (1.1 + _ROW_INCHES * (len(members) + 1))
    with drawing({"font.size": 8}):
        figure, image = Figure(size, layout="constrained"), io.BytesIO()
        for row, axes in zip(rows, figure.subplots(len(rows), squeeze=False)[:, 0], strict=True):
            _draw_row(axes, members, row, columns, letters)
        figure.savefig(image, format=suffix, dpi=200, bbox_inches="tight")
    return image.getvalue()


def _draw_row(
    axes: "Axes", members: Sequence[str], decisions: Sequence[ShownDecision], columns: float, letters: int
) -> None:
    from matplotlib import colormaps
    from matplotlib.patches import Rectangle

    left, last, ticks, labels = 0.0, len(members) + 0.15, [], []
    heights = [*range(len(members)), last]
    for shown in decisions:
        title = textwrap.fill(shown.context, (letters + 2) * len(shown.choices))
        axes.text(left, -0.15, title, va="bottom", fontsize=7, color="#59636f")
        for choice in shown.choices:
            probs = np.array([*choice.by_member, choice.probability], float)
            for top, prob, text in zip(heights, np.nan_to_num(probs), shown.cells(choice), strict=True):
                colour = colormaps["Blues"](0.05 + 0.8 * prob)
                axes.add_patch(Rectangle((left, top), 1, 1, facecolor=colour, edgecolor="white"))
                axes.text(
                    left + 0.5, top + 0.55, text, ha="center", va="center", color="white" if prob > 0.6 else "black"
                )
            if choice is shown.chosen:
                axes.add_patch(Rectangle((left, last), 1, 1, fill=False, linewidth=1.5, zorder=3, clip_on=False))
            ticks.append(left + 0.5)
            labels.append(textwrap.fill(shown.label(choice), letters, max_lines=4, placeholder="\u2026"))
            left += 1
        left += 0.8
    axes.set_xticks(ticks, labels)
    axes.set_yticks(np.add(heights, 0.5), [*members, "combined"])
    axes.set(xlim=(0, columns), ylim=(last + 1, 0), frame_on=False)
    axes.tick_params(length=0)
