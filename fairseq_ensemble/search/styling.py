"""References in the members' own style.

Under a normaliser, case and punctuation do not count. LibriSpeech's references are in capitals, so fitted as they
stand they would teach a combiner that Whisper is wrong about every token.
"""

from collections.abc import Sequence
from difflib import SequenceMatcher

import regex

from ..analysis.error_rates import count_errors
from ..analysis.normalizers import Normalizer

_LAST_PUNCTUATION = regex.compile(r"[^\w']*$")


def restyle(reference: str, hypotheses: Sequence[str], normalize: Normalizer, turn: int = 0) -> str:
    """The closest hypothesis with its wrong words mended. Those that tie take turns, so that none is favoured."""
    errors = count_errors([normalize(reference)] * len(hypotheses), list(map(normalize, hypotheses))).errors
    closest = [text for text, count in zip(hypotheses, errors, strict=True) if count == errors.min()]
    model = closest[turn % len(closest)]
    if not errors.min():
        return model
    if reference.isupper() and not model.isupper():
        reference = regex.sub(r"\bi\b", "I", reference.lower())
    elif model.isupper() or model.islower():
        reference = reference.upper() if model.isupper() else reference.lower()
    written, true = model.split(), reference.split()
    words: list[str] = []
    matcher = SequenceMatcher(None, list(map(_letters, written)), list(map(_letters, true)), autojunk=False)
    for _, start, end, true_start, true_end in matcher.get_opcodes():
        given, right = " ".join(written[start:end]), " ".join(true[true_start:true_end])
        if normalize(given) == normalize(right):  # as with "Mr." and "MISTER"
            words.append(given)
        elif right:
            right = right[0].upper() + right[1:] if _starts_with_a_capital(given, start) else right
            words.append(right if _ending(right) else right + _ending(given))
    return " ".join(filter(None, words))


def _starts_with_a_capital(words: str, place: int) -> bool:
    """The capital of "I" says nothing about the word that replaces it, unless that starts the text."""
    return words[:1].isupper() and not (place and regex.match(r"I\b", words))


def _letters(word: str) -> str:
    return regex.sub(r"\W", "", word.casefold())


def _ending(text: str) -> str:
    match = _LAST_PUNCTUATION.search(text)
    return match[0].strip() if match else ""
