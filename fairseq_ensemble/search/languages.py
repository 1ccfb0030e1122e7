"""Each recording's language, in which the members that do not know it abstain."""

from collections.abc import Sequence
from functools import cache
from statistics import fmean
from typing import TYPE_CHECKING

from ..members.capabilities import LanguageProbs
from ..members.languages import language_code
from .drafts import best_paths_of, drafts_of
from .encoded import Encoded

if TYPE_CHECKING:
    from py3langid.langid import LanguageIdentifier

_SURE = 0.9  # a text that names its language less surely than this makes no member abstain


def find_languages(encoded: Encoded, given: str | None) -> None:
    """Sets a batch's `languages`: the given one, or else what is detected if some member could lack it."""
    if given is not None:
        encoded.languages = [given] * len(encoded.sources)
    elif len({member.spec.traits.languages for member in encoded.members} - {None}) > 1:
        encoded.languages = likeliest_languages(encoded, language_probs(encoded))


def tell_languages(encoded: Encoded, languages: Sequence[str]) -> None:
    """Overrules what was detected in a batch, before anything is searched."""
    encoded.languages = list(languages)
    for part in encoded.parts:
        if (detection := part.encoded.detection) is not None:
            part.encoded = detection.told(languages)
            encoded.drafts.clear()


def likeliest_languages(encoded: Encoded, probs: Sequence[LanguageProbs]) -> list[str | None]:
    """Each recording's likeliest language. A member that detects it always decides, since it then writes in it."""
    least = 0.0 if any(part.encoded.detection for part in encoded.parts) else _SURE
    return [max((code for code in some if some[code] >= least), key=some.__getitem__, default=None) for some in probs]


def language_probs(encoded: Encoded) -> list[LanguageProbs]:
    """What the members detect in each recording, or else what the draft of the one with most languages reads as."""
    if detected := [part.encoded.detection.probs for part in encoded.parts if part.encoded.detection]:
        return [
            {code: fmean(probs.get(code, 0.0) for probs in by_member) for probs in by_member for code in probs}
            for by_member in zip(*detected, strict=True)
        ]
    members = {at: member for part in encoded.parts for at, member in zip(part.positions, part.members, strict=True)}
    widest = max(members, key=lambda position: len(members[position].spec.traits.languages or ()))
    known = members[widest].spec.traits.languages or frozenset()
    if len(known) < 2:
        return [dict.fromkeys(known, 1.0)] * len(encoded.sources)
    if (paths := best_paths_of(encoded.select([widest]).parts[0])) is not None:
        texts = [members[widest].lexicon.text_of(path.tokens) for path in paths[0]]
    else:
        texts = [draft.text for draft in drafts_of(encoded, widest)]
    return [_read_language(text, known) for text in texts]


def _read_language(text: str, known: frozenset[str]) -> LanguageProbs:
    probs = {code: prob for name, prob in _identifier().rank(text.lower()) if (code := language_code(name)) in known}
    total = sum(probs.values())
    return {str(code): prob / total for code, prob in probs.items()} if total else {}


@cache
def _identifier() -> "LanguageIdentifier":
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
