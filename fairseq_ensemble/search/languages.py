"""Each recording's language, in which the members that do not know it abstain."""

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

_SURE = 0.9  # a text that names its language less surely than this makes no member abstain


def find_languages(encoded: Encoded, given: str | None) -> None:
    """Sets a batch's `languages`: the given one, or else what is detected if some member could lack it."""
    if given is not None:
        encoded.languages, encoded.is_language_told = [given] * len(encoded.sources), True
    elif len({member.spec.traits.languages for member in encoded.members} - {None}) > 1:
        encoded.languages = likeliest_languages(encoded, language_probs(encoded))


def tell_languages(encoded: Encoded, languages: Sequence[str]) -> None:
    """Overrules what was detected in a batch, before anything is searched."""
    encoded.languages, encoded.is_language_told = list(languages), True
    for part in encoded.parts:
        if part.capabilities.with_languages:
            part.capabilities = part.capabilities.with_languages(languages)
            encoded.drafts.clear()


def hear_languages(encoded: Encoded, more: Encoded, rows: Sequence[int], proven: Collection[int]) -> None:
    """Settles some rows' languages with members that ran later. A sure one overrules drafts that are not `proven`."""
    encoded.languages = encoded.languages or [None] * len(encoded.sources)
    more.languages = [encoded.languages[row] for row in rows]
    if not _can_detect_language(more):
        return
    written = []
    for row, probs in zip(rows, language_probs(more), strict=True):
        likeliest = max(probs, key=probs.__getitem__)
        if (
            not encoded.is_language_told
            and probs[likeliest] >= _SURE
            and (row not in proven or not encoded.languages[row])
        ):
            encoded.languages[row], encoded.heard_languages[row] = likeliest, probs
        written.append(encoded.languages[row] or likeliest)
    tell_languages(more, written)


def likeliest_languages(encoded: Encoded, probs: Sequence[LanguageProbs]) -> list[str | None]:
    """Each recording's likeliest language. A member that detects it always decides, since it then writes in it."""
    least = 0.0 if _can_detect_language(encoded) else _SURE
    return [max((code for code in some if some[code] >= least), key=some.__getitem__, default=None) for some in probs]


def language_probs(encoded: Encoded) -> list[LanguageProbs]:
    """What the members detect in each recording, or else what the surest member's draft reads as."""
    if detected := [part.capabilities.language_probs() for part in encoded.parts if part.capabilities.language_probs]:
        return [
            {code: fmean(probs.get(code, 0.0) for probs in by_member) for probs in by_member for code in probs}
            for by_member in zip(*detected, strict=True)
        ]
    members = {at: member for part in encoded.parts for at, member in zip(part.positions, part.members, strict=True)}
    known = {at: languages for at, member in members.items() if (languages := member.spec.traits.languages)}
    if len(everything := frozenset().union(*known.values())) < 2:
        return [dict.fromkeys(everything, 1.0)] * len(encoded.sources)
    drafts = [[(*draft, languages) for draft in _drafts(encoded, at)] for at, languages in known.items()]
    surest = (min(by_member, key=lambda draft: draft[0]) for by_member in zip(*drafts, strict=True))
    return [encoded.heard_languages.get(row) or _read_language(*draft[1:]) for row, draft in enumerate(surest)]


def _can_detect_language(encoded: Encoded) -> bool:
    return any(part.capabilities.language_probs for part in encoded.parts)


def _drafts(encoded: Encoded, position: int) -> list[tuple[float, str]]:
    """Each of a member's drafts, after its surprise for each byte. A short draft counts as unsure."""
    part = encoded.part_of(position)
    paths = best_paths_of(part)
    drafts: Sequence[BestPath | Draft] = drafts_of(encoded, position) if paths is None else paths[0]
    texts = [part.members[0].token_set.text_of(draft.tokens) for draft in drafts]
    return [
        ((1 - sum(draft.log_probs)) / (1 + len(text.encode())), text) for draft, text in zip(drafts, texts, strict=True)
    ]


def _read_language(text: str, known: frozenset[str]) -> LanguageProbs:
    probs = {code: prob for name, prob in _identifier().rank(text.lower()) if (code := language_code(name)) in known}
    total = sum(probs.values())
    return {str(code): prob / total for code, prob in probs.items()} if total else {}


@cache
def _identifier() -> "LanguageIdentifier":
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
