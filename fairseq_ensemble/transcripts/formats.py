"""The formats in which people keep transcripts. Each reader takes a file's lines, and yields its entries."""

import re
from collections.abc import Callable, Iterator

from ..support.errors import EnsembleError
from .entries import Entry, Source
from .layout import spoken_lines
from .nist import CTM_LINE, STM_LINE, read_ctm, read_stm, read_trn
from .records import is_one_recording, read_json, read_review_page, read_rows
from .subtitles import CUE_TIMES, read_subtitles

LOG_LINE = re.compile(r"([STDH])-(\d+)\t(.*)")
OF_ONE_RECORDING = ("srt", "vtt", "whisper", "html", "transcript")


def structured_format(source: Source) -> str | None:
    """The format of subtitles, JSON, a review page or NIST's timed files, which plain text cannot be mistaken for."""
    lines, suffix = [line for _, line in source.filled()], source.path.suffix.lower()
    start = "".join(lines[:3])
    if suffix in (".srt", ".vtt") or any(CUE_TIMES.fullmatch(line) or line == "WEBVTT" for line in lines[:10]):
        return "vtt" if suffix == ".vtt" else "srt"
    if lines and (suffix in (".json", ".jsonl") or re.match(r'\s*(\[\s*)?\{\s*"', start)):
        return "whisper" if is_one_recording(source) else "jsonl"
    if suffix in (".ctm", ".stm", ".html") or start.lower().startswith("<!doctype html"):
        return suffix[1:] if suffix in (".ctm", ".stm") else "html"
    if start.startswith("{\\rtf"):
        raise EnsembleError(f"{source.path} is in Rich Text Format. Save it as plain text, or as .docx.")
    if 2 * sum(bool((found := STM_LINE.fullmatch(line)) and "." in found[5]) for line in lines) > len(lines):
        return "stm"
    if 2 * sum(bool(CTM_LINE.fullmatch(line) and "." in line.split()[2]) for line in lines) > len(lines):
        return "ctm"
    return None


def _transcript(source: Source) -> Iterator[Entry]:
    """The spoken lines. Blank lines stay, since they part paragraphs."""
    pairs = zip(source.lines, spoken_lines(source.lines), strict=True)
    yield Entry(1, None, "\n".join(spoken for line, spoken in pairs if spoken or not line.strip()))


def _plain(source: Source) -> Iterator[Entry]:
    return (Entry(at, None, line) for at, line in enumerate(source.lines, 1))


def _kaldi(source: Source) -> Iterator[Entry]:
    """Where every line has a tab, the id before it may hold spaces, as a file's name does."""
    separator = "\t" if all(line.count("\t") == 1 and line.strip() for _, line in source.filled()) else None
    for at, line in source.filled():
        name, *text = line.split(separator, 1)
        yield Entry(at, name.strip(), "".join(text))


def _log(source: Source) -> Iterator[Entry]:
    """The first hypothesis of each sentence, detokenised if the log has that. They come in the data's order."""
    found: dict[str, dict[int, Entry]] = {kind: {} for kind in "STDH"}
    latest = None
    for at, line in source.filled():
        if match := LOG_LINE.fullmatch(line):
            kind, row = match[1], int(match[2])
            if row in found[kind] and row != latest:
                raise source.refuse(at, f"sentence {row} comes again, so the log holds several runs. Keep one.")
            found[kind].setdefault(row, Entry(at, None, match[3] if kind in "ST" else match[3].partition("\t")[2]))
            latest = row
    entries = found["T"] if source.holds_references else found["D"] or found["H"]
    for row in range(len(entries)):
        if row not in entries:
            raise EnsembleError(f"{source.path} lacks sentence {row}. Was it one shard, or was the run stopped?")
        entries[row].columns = {"src_text": found["S"][row].text} if row in found["S"] else {}
        yield entries[row]


READERS: dict[str, Callable[[Source], Iterator[Entry]]] = {
    "lines": _plain,
    "kaldi": _kaldi,
    "table": read_rows,
    "jsonl": read_json,
    "whisper": read_json,
    "trn": read_trn,
    "ctm": read_ctm,
    "stm": read_stm,
    "srt": read_subtitles,
    "vtt": read_subtitles,
    "fairseq": _log,
    "html": read_review_page,
    "transcript": _transcript,
}
