"""The formats that `transcribe` and `align` write."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..options import SubtitleOptions
from ..support.files import json_lines
from .paragraphs import as_docx, as_paragraphs
from .review import review_page
from .subtitles import as_ctm, as_srt, as_vtt

if TYPE_CHECKING:
    from ..engine.results import Result


class Transcript(NamedTuple):
    """One recording's result, with what a format may call it."""

    result: "Result"
    file: str  # as it was given. In a file that may be shared, it lacks the folders above
    name: str  # its stem, or as much of its path as tells it from the others
    subtitles: SubtitleOptions
    in_paragraphs: bool = False  # if so, its text is laid out anew from its words


class Format(NamedTuple):
    """One value of `--format`."""

    suffix: str
    write: Callable[[Transcript], str | bytes]
    needs_words: bool = True
    needs_times: bool = True
    needs_playback: bool = False
    has_cues: bool = False
    holds_one_recording: bool = False  # so that several need --output-dir
    is_printable: bool = True


def as_record(transcript: Transcript) -> dict[str, object]:
    """The result as JSON holds it: the words, the segments, and any unheard speech, left-out words or n-best list."""
    result = transcript.result
    fields = ("start", "end", "text", "score", "channel", "language")
    words = list(map(asdict, result.words))
    record: dict[str, object] = {"file": transcript.file, "text": result.text, "score": result.score, "words": words}
    record["segments"] = [{name: getattr(segment, name) for name in fields} for segment in result.segments]
    record["unheard"] = unheard = [{"start": start, "end": end} for start, end in result.unheard]
    for gap, channel in zip(unheard, result.unheard_channels, strict=False):
        if channel:
            gap["channel"] = channel
    if result.left_out:
        kept = ("text", "start", "end", "channel")
        record["left_out"] = [{name: getattr(word, name) for name in kept} for word in result.left_out]
    if result.nbest:
        record["nbest"] = [text.as_record() for text in result.nbest]
    return record


def _as_text(transcript: Transcript) -> str:
    if transcript.in_paragraphs:
        return as_paragraphs(transcript.result.words)
    return transcript.result.text.removesuffix("\n") + "\n"  # one that was given keeps its own last line end


def _as_page(transcript: Transcript) -> str:
    record = as_record(transcript) | {"file": Path(transcript.file).name}
    return review_page(transcript.result, record, transcript.name, transcript.subtitles)


_with_cues = partial(Format, has_cues=True, holds_one_recording=True)
FORMATS = {
    "text": Format(".txt", _as_text, needs_words=False, needs_times=False),
    "json": Format(".json", lambda transcript: json_lines([as_record(transcript)]), needs_times=False),
    "srt": _with_cues(".srt", lambda transcript: as_srt(transcript.result.words, transcript.subtitles)),
    "vtt": _with_cues(".vtt", lambda transcript: as_vtt(transcript.result.words, transcript.subtitles)),
    "ctm": Format(".ctm", lambda transcript: as_ctm(transcript.result.words, transcript.name)),
    "docx": Format(".docx", lambda transcript: as_docx(transcript.result.words, transcript.name), is_printable=False),
    "html": _with_cues(".html", _as_page, needs_playback=True),
}
