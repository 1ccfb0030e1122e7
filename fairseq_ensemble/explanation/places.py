"""A decision as it is shown: in the table, in a notebook and in the figure."""

import unicodedata
from typing import NamedTuple

from ..engine.results import Passage
from ..search.decision import Choice, Decision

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
