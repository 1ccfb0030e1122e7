"""What `explain` gives."""

import io
import json
from dataclasses import asdict, dataclass
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..arguments import checks_arguments
from ..engine.results import Passage
from ..errors import EnsembleError
from ..figures import FIGURE_FORMATS
from ..pages import render
from ..search.decision import Decision
from .places import Place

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
        from .figure import draw_profile  # matplotlib is slow to import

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
