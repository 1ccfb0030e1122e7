"""What the review page holds: the words in paragraphs, which of them to check, and their subtitles."""

from pathlib import Path
from typing import TYPE_CHECKING

from ...options import SubtitleOptions
from ...support.files import digest
from ...support.rendering import render
from ..paragraphs import is_doubtful, paragraph_starts
from ..subtitles import cues_of

if TYPE_CHECKING:
    from ...engine.results import Result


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
        "cueSeconds": subtitles.subtitle_seconds,
    }
    return render(Path(__file__).with_name("review.html.j2"), title=title, data=data, sound=result.playback or b"")
