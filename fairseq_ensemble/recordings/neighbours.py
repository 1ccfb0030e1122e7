"""What a chunk takes from its neighbours: its language, and the case and punctuation across the cuts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from ..engine.results import Segment, text_of
from ..members.capabilities import LanguageProbs
from ..support.text import capitalized, closing_marks, ends_sentence, split_words, uncapitalized, with_closing_marks

_ENOUGH_EVIDENCE = ((4.0, 0.8), (1.5, 0.97))  # seconds of speech, and the probability of their language


class LanguageEvidence(NamedTuple):
    """What one chunk says of its language, and from how much speech."""

    probs: LanguageProbs
    seconds: float

    @property
    def likeliest(self) -> str | None:
        return max(self.probs, key=self.probs.__getitem__, default=None)

    @property
    def is_enough(self) -> bool:
        highest = max(self.probs.values(), default=0)
        return any(self.seconds >= seconds and highest >= probability for seconds, probability in _ENOUGH_EVIDENCE)


def language_among(chunk: LanguageEvidence, neighbours: Sequence[LanguageEvidence]) -> str | None:
    """The language to give a chunk, with those before and after it. None leaves it as it was decoded."""
    if not chunk.probs or not neighbours or chunk.is_enough:
        return None
    seconds: Counter[str] = Counter()
    agreeing = [neighbour for neighbour in neighbours if neighbour.likeliest == chunk.likeliest]
    for evidence in (chunk, *(agreeing or neighbours)):
        seconds.update({code: prob * evidence.seconds for code, prob in evidence.probs.items()})
    ((language, most),) = seconds.most_common(1)
    return language if most > seconds.total() / 2 else None


_HESITATION_SECONDS = 1.5  # after a longer pause, a new sentence is likelier than the rest of an old one


def mend_joins(segments: Sequence[Segment]) -> list[Segment]:
    """Makes the marks before each cut and the case after it agree on whether a sentence ends there."""
    mended, latest = list(segments), dict[int | None, int]()
    words = [word for segment in segments for word in split_words(segment.text)]
    if not (any(word.islower() for word in words) and any(word[:1].isupper() for word in words)):
        return mended
    names = _names(segments)
    for index, segment in enumerate(segments):
        earlier, latest[segment.channel] = latest.get(segment.channel), index
        if earlier is None or not (mended[earlier].words and segment.words):
            continue
        last, first = mended[earlier].words[-1], segment.words[0]
        is_close = (first.start or 0) - (last.end or 0) < _HESITATION_SECONDS
        closing, opening = _mend(last.text, first.text, is_close, with_closing_marks(first.text, "") in names)
        mended[earlier] = _with_word(mended[earlier], -1, closing)
        mended[index] = _with_word(segment, 0, opening)
    return mended


def _mend(last: str, first: str, is_close: bool, is_name: bool) -> tuple[str, str]:
    marks = closing_marks(last)
    if first[:1].islower() and ends_sentence(last, capitalized(first)):
        return (with_closing_marks(last, ""), first) if is_close else (last, capitalized(first))
    trails_off = marks.endswith(("...", "\u2026"))
    if first[:1].isupper() and (trails_off or not ends_sentence(last, first)):
        if is_close or marks:
            return with_closing_marks(last, "") if trails_off else last, first if is_name else uncapitalized(first)
        return f"{last}.", first
    return last, first


def _names(segments: Sequence[Segment]) -> set[str]:
    """The words that have a capital inside a sentence."""
    by_segment = (split_words(segment.text) for segment in segments)
    return {
        with_closing_marks(word, "")
        for words in by_segment
        for before, word in pairwise(words)
        if word[:1].isupper() and not closing_marks(before)
    }


def _with_word(segment: Segment, index: int, text: str) -> Segment:
    words = list(segment.words)
    if words[index].text == text:
        return segment
    words[index] = replace(words[index], text=text)
    return replace(segment, text=text_of(words), words=tuple(words))
