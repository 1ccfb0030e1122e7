"""The spoken words of one recording, from a transcript in any format. `align` and `compare` both read them here."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..support.errors import EnsembleError
from ..support.text import join_lines, words_only
from .entries import Entry, Source, TimedText, open_source
from .formats import READERS, structured_format

_PRINTED_NAME = re.compile(r"(?:[^\t]*\.\w{2,4}|-)\t")  # before the text that `transcribe` prints
_FILE_NAME = re.compile(r"[^\n]*\S\.(txt|srt|vtt|json|ctm|docx|html)", re.IGNORECASE)
_TURN_PAUSE_SECONDS = 0.8


def spoken_text(given: str | Path, noun: str) -> str:
    """The spoken words of a file or of a text itself, line by line. Messages call a text the `noun`."""
    if isinstance(given, Path):
        text = read_one_recording(given).text
    else:
        refuse_a_file_name(given, noun)
        text = _of_one_recording(Source(Path(f"The {noun}"), given.splitlines(), holds_references=True)).text
    if not words_only(text):
        raise EnsembleError(f"{given if isinstance(given, Path) else f'The {noun}'} has no words.")
    return text


def refuse_a_file_name(text: str, noun: str) -> None:
    """Refuses a text that was surely meant as the name of a file."""
    if _FILE_NAME.fullmatch(text):
        raise EnsembleError(f"The {noun} '{text}' looks like a file's name. Check it, and in Python give a Path.")


def read_one_recording(path: Path) -> Entry:
    """A file's spoken words, with their times if it has any."""
    return _of_one_recording(open_source(path, holds_references=True))


def as_one_entry(entries: Sequence[Entry]) -> Entry:
    """The lines, segments or channels of one recording as one entry."""
    if len(entries) == 1:
        return entries[0]
    if not any(entry.timed and entry.channel for entry in entries):
        in_order = sorted(entries, key=lambda entry: entry.span or (0, 0))
        timed = [word for entry in in_order for word in entry.timed]  # some words may have no times
        return Entry(1, None, join_lines(entry.text for entry in in_order), timed=timed)
    turns: list[list[TimedText]] = []  # so that two channels' words do not alternate where both speak
    for entry in entries:
        for index, word in enumerate(entry.timed):
            if not index or word.start - turns[-1][-1].end >= _TURN_PAUSE_SECONDS:
                turns.append([])
            turns[-1].append(word)
    return Entry.of_timed(1, None, [word for turn in sorted(turns, key=lambda turn: turn[0].start) for word in turn])


def count_recordings(entries: Sequence[Entry]) -> int:
    """How many recordings the entries name. NIST's formats have an entry for each channel or segment."""
    return len({entry.channel[0] if entry.channel else entry.id for entry in entries})


def _of_one_recording(source: Source) -> Entry:
    lines = [line for _, line in source.content_lines()]
    is_printed = bool(lines) and all(map(_PRINTED_NAME.match, lines))
    form = "kaldi" if is_printed else structured_format(source) or "transcript"
    entries = list(READERS[form](source)) or [Entry(1, None, "")]
    if (count := count_recordings(entries)) > 1:
        raise EnsembleError(f"{source.path} holds the transcripts of {count} recordings. Give a file for each.")
    return replace(as_one_entry(entries), id=None)
