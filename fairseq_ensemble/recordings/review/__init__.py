"""What the review page holds: the words in paragraphs, which of them to check, and their subtitles."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ...options import SubtitleOptions
from ...support.files import digest
from ...support.rendering import render
from ...support.text import ends_sentence, is_hesitation
from ..subtitles import cues_of

if TYPE_CHECKING:
    from ...engine.results import Result, Word

_DOUBTFUL_BELOW, _LIKELY_ALTERNATIVE = 0.955, 0.01  # these mark just under a tenth of read speech
_PAUSE_SECONDS, _LONG_PAUSE_SECONDS = 1.0, 3.0  # which start a paragraph after a sentence, and anywhere
_PARAGRAPH_WORDS = 100


def is_doubtful(word: "Word") -> bool:
    """Whether a word is worth checking. A hesitation is not, unless it may have been a word."""
    alternatives = (*word.alternatives, *word.phrase_alternatives)
    if is_hesitation(word.text) and not alternatives:
        return False
    is_unsure = word.confidence < _DOUBTFUL_BELOW or not word.agreement  # no member wrote it, as with a term
    return is_unsure or any(alternative.probability >= _LIKELY_ALTERNATIVE for alternative in alternatives)


def paragraph_starts(words: Sequence["Word"]) -> Iterator[int]:
    """The indices of the words that begin a paragraph: at a pause, at another channel, or when one grows long."""
    start = 0
    for index, (before, word) in enumerate(zip([*words[:1], *words], words, strict=False)):
        pause, length = word.span[0] - before.span[1], index - start
        is_due = pause >= _PAUSE_SECONDS or length >= _PARAGRAPH_WORDS
        is_overdue = pause >= _LONG_PAUSE_SECONDS or length >= 2 * _PARAGRAPH_WORDS or word.channel != before.channel
        if not index or is_overdue or (is_due and ends_sentence(before.text, word.text)):
            start = index
            yield index


def review_page(result: "Result", record: dict[str, object], title: str, subtitles: SubtitleOptions) -> str:
    """The page of a result, whose `record` is what `--format json` writes."""
    words = result.words
    data = {
        "record": record,
        "name": title,
        "key": digest(title, [(word.text, word.start) for word in words]),  # under which a browser keeps the edits
        "doubts": [index for index, word in enumerate(words) if is_doubtful(word)],
        "paragraphs": list(paragraph_starts(words)),
        "segmentSizes": [len(segment.words) for segment in result.segments],
        "cues": [cue._asdict() for cue in cues_of(words, subtitles, labelled=True)],
        "lineWidth": subtitles.subtitle_width,
    }
    return render(Path(__file__).with_name("review.html.j2"), title=title, data=data, sound=result.playback or b"")
