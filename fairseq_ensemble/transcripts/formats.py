"""The formats in which people keep transcripts. Each reader takes a file's lines, and yields its entries."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..data.tables import COLUMNS, read_table
from ..errors import EnsembleError

_ID_COLUMNS = ("id", "utt_id", "utterance_id", "utt", "key", "name")
_REFERENCE_COLUMNS = ("reference", "ref")
_HYPOTHESIS_COLUMNS = ("hypothesis", "hyp", "pred_text", "prediction", "output")
TEXT_COLUMNS = (*_REFERENCE_COLUMNS, *_HYPOTHESIS_COLUMNS, *COLUMNS["text"])
TRN_LINE = re.compile(r"(.*)\(\s*([^\s()]+)(?:\s+-?\d+)?\s*\)\s*")  # Sphinx puts a score after the id
CTM_LINE = re.compile(r"\s*(\S+)\s+(\S+)\s+(\d*\.?\d+)\s+\d*\.?\d+\s+(\S+)(?:\s+\S+){0,3}\s*")
LOG_LINE = re.compile(r"([TDH])-(\d+)\t(.*)")
_NOT_WORDS = ("<s>", "</s>", "@")


@dataclass(slots=True)
class Entry:
    """One utterance of a file, and the line where it starts."""

    line: int
    id: str | None  # None where only its place tells
    text: str
    columns: Mapping[str, str] = field(default_factory=dict)

    @property
    def audio(self) -> str:
        return first_of(self.columns, COLUMNS["audio"]) or ""


@dataclass(frozen=True)
class Source:
    """A file's lines, for a reader to parse."""

    path: Path
    lines: list[str]
    holds_references: bool

    def filled(self) -> Iterator[tuple[int, str]]:
        """Yield the numbered lines that are neither blank nor comments, which NIST's files have."""
        return ((at, line) for at, line in enumerate(self.lines, 1) if line.strip() and not line.startswith(";;"))

    def refuse(self, line: int, reason: str) -> EnsembleError:
        """Make the error for a fault on one line."""
        return EnsembleError(f"{self.path}, line {line}: {reason}")


def first_of(row: Mapping[str, str], names: tuple[str, ...]) -> str | None:
    """The cell of the first of these columns that the row has."""
    return next((row[name] for name in names if name in row), None)


def _plain(source: Source) -> Iterator[Entry]:
    return (Entry(at, None, line) for at, line in enumerate(source.lines, 1))


def _kaldi(source: Source) -> Iterator[Entry]:
    """Where every line has a tab, the id before it may hold spaces, as a file's name does."""
    separator = "\t" if all(line.count("\t") == 1 and line.strip() for _, line in source.filled()) else None
    for at, line in source.filled():
        name, *text = line.split(separator, 1)
        yield Entry(at, name.strip(), "".join(text))


def _trn(source: Source) -> Iterator[Entry]:
    for at, line in source.filled():
        if not (match := TRN_LINE.fullmatch(line)):
            raise source.refuse(at, "a TRN line ends with its id in round brackets, and this one does not.")
        if re.search(r"\{.* / .*\}", match[1]):
            raise source.refuse(at, "alternatives in braces cannot be scored here. Keep one of them.")
        yield Entry(at, match[2], " ".join(word for word in match[1].split() if word not in _NOT_WORDS))


def _ctm(source: Source) -> Iterator[Entry]:
    """A recording's channels are separate utterances, named RECORDING-CHANNEL, if it has several."""
    found: dict[str, dict[str, list[tuple[float, int, str]]]] = {}
    for at, line in source.filled():
        if not (match := CTM_LINE.fullmatch(line)):
            raise source.refuse(at, "a CTM line has a recording, a channel, a start, a duration and a word.")
        found.setdefault(match[1], {}).setdefault(match[2], []).append((float(match[3]), at, match[4]))
    for recording, channels in found.items():
        for channel, words in channels.items():
            text = " ".join(word for *_, word in sorted(words) if word not in _NOT_WORDS)
            yield Entry(words[0][1], f"{recording}-{channel}" if len(channels) > 1 else recording, text)


def _log(source: Source) -> Iterator[Entry]:
    """The first hypothesis of each sentence, detokenised if the log has that. They come in the data's order."""
    found: dict[str, dict[int, Entry]] = {kind: {} for kind in "TDH"}
    latest = None
    for at, line in source.filled():
        if match := LOG_LINE.fullmatch(line):
            kind, row = match[1], int(match[2])
            if row in found[kind] and row != latest:
                raise source.refuse(at, f"sentence {row} comes again, so the log holds several runs. Keep one.")
            found[kind].setdefault(row, Entry(at, None, match[3] if kind == "T" else match[3].partition("\t")[2]))
            latest = row
    entries = found["T"] if source.holds_references else found["D"] or found["H"]
    for row in range(len(entries)):
        if row not in entries:
            raise EnsembleError(f"{source.path} lacks sentence {row}. Was it one shard, or was the run stopped?")
        yield entries[row]


def _table(source: Source) -> Iterator[Entry]:
    return (_from_row(source, at, row) for at, row in read_table(source.path, TEXT_COLUMNS, "\t,;"))


def _json_lines(source: Source) -> Iterator[Entry]:
    for at, line in source.filled():
        try:
            cells = {name.lower(): value for name, value in json.loads(line).items()}
        except (ValueError, AttributeError, RecursionError):
            raise source.refuse(at, "each line of JSON lines is one whole object, and this one is not.") from None
        flat = {name: value for name, value in cells.items() if not isinstance(value, list | dict)}
        yield _from_row(source, at, {name: "" if _is_null(value) else str(value) for name, value in flat.items()})


def _is_null(value: object) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _from_row(source: Source, line: int, row: dict[str, str]) -> Entry:
    names = (*(_REFERENCE_COLUMNS if source.holds_references else _HYPOTHESIS_COLUMNS), *COLUMNS["text"])
    if (text := first_of(row, names)) is None:
        raise source.refuse(line, f"there is no text. Name it one of: {', '.join(names)}.")
    others = {name: cell for name, cell in row.items() if name not in ("", *TEXT_COLUMNS, *_ID_COLUMNS)}
    return Entry(line, first_of(row, (*_ID_COLUMNS, *COLUMNS["audio"])), text, others)


READERS: dict[str, Callable[[Source], Iterator[Entry]]] = {
    "lines": _plain,
    "kaldi": _kaldi,
    "table": _table,
    "jsonl": _json_lines,
    "trn": _trn,
    "ctm": _ctm,
    "fairseq": _log,
}
