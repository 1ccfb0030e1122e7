"""Language identification for each recording. A member abstains where it does not know the language."""

from collections.abc import Collection, Sequence
from functools import cache
from statistics import fmean
from typing import TYPE_CHECKING

from ..members.capabilities import BestPath, LanguageProbs
from ..members.languages import language_code
from .drafts import best_paths_of, drafts_of
from .encoded import Encoded
from .hypothesis import Draft

if TYPE_CHECKING:
    from py3langid.langid import LanguageIdentifier

_CONFIDENT = 0.9  # a language that is identified with less probability than this makes no member abstain


def find_languages(encoded: Encoded, given: str | None) -> None:
    """Sets a batch's `languages`: the given one, or else what is detected if some member could lack it."""
    if given is not None:
        encoded.languages, encoded.is_language_given = [given] * len(encoded.sources), True
    elif len({member.spec.traits.languages for member in encoded.members} - {None}) > 1:
        encoded.languages = likeliest_languages(encoded, language_probs(encoded))


def set_languages(encoded: Encoded, languages: Sequence[str]) -> None:
    """Overrides what was detected in a batch, before anything is searched."""
    encoded.languages, encoded.is_language_given = list(languages), True
    for part in encoded.parts:
        if part.capabilities.with_languages:
            part.capabilities = part.capabilities.with_languages(languages)
            encoded.drafts.clear()


def update_languages(encoded: Encoded, more: Encoded, rows: Sequence[int], proven: Collection[int]) -> None:
    """Updates some rows' languages from members on demand, whose output for those rows is `more`.

    A confident detection replaces what was identified from the drafts, except in the `proven` rows.
    """
    encoded.languages = encoded.languages or [None] * len(encoded.sources)
    more.languages = [encoded.languages[row] for row in rows]
    if not _can_detect_language(more):
        return
    prompted = []
    for row, probs in zip(rows, language_probs(more), strict=True):
        likeliest = max(probs, key=probs.__getitem__)
        is_fixed = encoded.is_language_given or (row in proven and encoded.languages[row])
        if probs[likeliest] >= _CONFIDENT and not is_fixed:
            encoded.languages[row], encoded.on_demand_languages[row] = likeliest, probs
        prompted.append(encoded.languages[row] or likeliest)
    set_languages(more, prompted)


def likeliest_languages(encoded: Encoded, probs: Sequence[LanguageProbs]) -> list[str | None]:
    """Each recording's likeliest language. A member that detects it always decides, since it then writes in it."""
    minimum = 0.0 if _can_detect_language(encoded) else _CONFIDENT
    return [max((code for code in row if row[code] >= minimum), key=row.__getitem__, default=None) for row in probs]


def language_probs(encoded: Encoded) -> list[LanguageProbs]:
    """What the members detect in each recording, or else the language of the most confident draft."""
    if detected := [part.capabilities.language_probs() for part in encoded.parts if part.capabilities.language_probs]:
        return [
            {code: fmean(probs.get(code, 0.0) for probs in by_member) for probs in by_member for code in probs}
            for by_member in zip(*detected, strict=True)
        ]
    known = {
        position: member.spec.traits.languages
        for part in encoded.parts
        for position, member in zip(part.positions, part.members, strict=True)
        if member.spec.traits.languages
    }
    all_known = frozenset().union(*known.values())
    if len(all_known) < 2:
        return [dict.fromkeys(all_known, 1.0)] * len(encoded.sources)
    drafts = {position: _rated_drafts(encoded, position) for position in known}
    by_row = []
    for row in range(len(encoded.sources)):
        best = min(drafts, key=lambda position: drafts[position][row][0])
        by_row.append(encoded.on_demand_languages.get(row) or _identify(drafts[best][row][1], known[best]))
    return by_row


def _can_detect_language(encoded: Encoded) -> bool:
    return any(part.capabilities.language_probs for part in encoded.parts)


def _rated_drafts(encoded: Encoded, position: int) -> list[tuple[float, str]]:
    """The nats per byte and the text of each of a member's drafts. Adding one to both makes a short draft uncertain."""
    part = encoded.part_of(position)
    paths = best_paths_of(part)
    drafts: Sequence[BestPath | Draft] = drafts_of(encoded, position) if paths is None else paths[0]
    texts = [part.members[0].token_set.text_of(draft.tokens) for draft in drafts]
    return [
        ((1 - sum(draft.log_probs)) / (1 + len(text.encode())), text) for draft, text in zip(drafts, texts, strict=True)
    ]


def _identify(text: str, known: frozenset[str]) -> LanguageProbs:
    probs = {code: prob for name, prob in _identifier().rank(text.lower()) if (code := language_code(name)) in known}
    total = sum(probs.values())
    return {str(code): prob / total for code, prob in probs.items()} if total else {}


@cache
def _identifier() -> "LanguageIdentifier":
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
