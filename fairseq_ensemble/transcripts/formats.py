"""The formats in which people keep transcripts. Each reader takes a file's lines, and yields its entries."""

import re
from collections.abc import Callable, Iterator

from ..errors import EnsembleError
from .entries import Entry, Source
from .nist import read_ctm, read_stm, read_trn
from .records import read_json, read_rows
from .subtitles import read_subtitles

LOG_LINE = re.compile(r"([STDH])-(\d+)\t(.*)")
OF_ONE_RECORDING = ("srt", "vtt", "whisper")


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
}
