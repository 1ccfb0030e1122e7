"""The formats that `transcribe` writes."""

import json
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, NamedTuple

from .subtitles import as_ctm, as_srt, as_vtt

if TYPE_CHECKING:
    from ..engine.results import Result


class Transcript(NamedTuple):
    """One recording's result, with what a format may call it."""

    result: "Result"
    file: str  # as it was given
    name: str  # its stem, or as much of its path as tells it from the others


class Format(NamedTuple):
    """One value of `--format`."""

    suffix: str
    write: Callable[[Transcript], str]
    needs_words: bool = True
    needs_times: bool = True
    holds_one_recording: bool = False  # so that several need --output-dir


def as_json(transcript: Transcript) -> str:
    """One line, with the words, the segments, any unheard speech and any n-best list."""
    result = transcript.result
    fields = ("start", "end", "text", "score", "channel", "language")
    words = list(map(asdict, result.words))
    record = {"file": transcript.file, "text": result.text, "score": result.score, "words": words}
    record["segments"] = [{name: getattr(segment, name) for name in fields} for segment in result.segments]
    record["unheard"] = [{"start": start, "end": end} for start, end in result.unheard]
    record |= {"nbest": [text.as_record() for text in result.nbest]} if result.nbest else {}
    return json.dumps(record, ensure_ascii=False) + "\n"


FORMATS = {
    "text": Format(".txt", lambda transcript: f"{transcript.result.text}\n", needs_words=False, needs_times=False),
    "json": Format(".json", as_json, needs_times=False),
    "srt": Format(".srt", lambda transcript: as_srt(transcript.result.words), holds_one_recording=True),
    "vtt": Format(".vtt", lambda transcript: as_vtt(transcript.result.words), holds_one_recording=True),
    "ctm": Format(".ctm", lambda transcript: as_ctm(transcript.result.words, transcript.name)),
}
