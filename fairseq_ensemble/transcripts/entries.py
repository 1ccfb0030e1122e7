"""What a reader of transcripts takes and gives."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..analysis.alignment import Lattice, Transcript, first_reading
from ..data.tables import COLUMNS, read_text
from ..support.errors import EnsembleError
from ..support.text import join_lines


class TimedText(NamedTuple):
    """A word or a cue, with its seconds in the recording."""

    texts: tuple[str, ...]  # several if it has alternatives
    start: float
    end: float
    confidence: float | None = None


@dataclass(slots=True)
class Entry:
    """One utterance of a file, and the line where it starts."""

    line: int
    id: str | None  # None where only its place tells
    text: str
    columns: Mapping[str, str] = field(default_factory=dict)
    lattice: Lattice | None = None  # if it has alternatives
    timed: Sequence[TimedText] = ()
    channel: tuple[str, str] | None = None  # its recording and its channel there, in NIST's timed formats
    span: tuple[float, float] | None = None  # of an STM's segment
    aliases: Sequence[str] = ()  # of its recording, from the record of a transcribed folder. They outrank its id

    @classmethod
    def of_lattice(cls, line: int, name: str | None, lattice: Lattice) -> "Entry":
        """Make the entry of these places."""
        return cls(line, name, first_reading(lattice), lattice=lattice if any(t[1:] for t in lattice) else None)

    @classmethod
    def of_timed(cls, line: int, name: str | None, timed: Sequence[TimedText]) -> "Entry":
        """Make the entry of these words or cues."""
        entry = cls.of_lattice(line, name, tuple(part.texts for part in timed))
        entry.text, entry.timed = join_lines(part.texts[0] for part in timed), timed
        return entry

    @property
    def transcript(self) -> Transcript:
        return self.lattice or self.text

    @property
    def audio(self) -> str:
        return first_of(self.columns, COLUMNS["audio"]) or ""


@dataclass(frozen=True)
class Source:
    """A file's lines, for a reader to parse."""

    path: Path
    lines: list[str]
    holds_references: bool
    column: str | None = None  # of the text, if the user named it

    def filled(self) -> Iterator[tuple[int, str]]:
        """Yield the numbered lines that are neither blank nor comments, which NIST's files have."""
        return ((at, line) for at, line in enumerate(self.lines, 1) if line.strip() and not line.startswith(";;"))

    def refuse(self, line: int, reason: str) -> EnsembleError:
        """Make the error for a fault on one line."""
        return EnsembleError(f"{self.path}, line {line}: {reason}")


def open_source(path: Path, holds_references: bool, column: str | None = None) -> Source:
    """Reads a text file's lines, or a Word document's paragraphs."""
    if path.suffix.lower() == ".docx":
        return Source(path, _paragraphs_of(path), holds_references, column)
    text = read_text(path)
    lines = text.rstrip("\x1a").replace("\r\n", "\n").split("\n" if "\n" in text else "\r")
    return Source(path, lines if lines[-1].strip() else lines[:-1], holds_references, column)


def _paragraphs_of(path: Path) -> list[str]:
    """As with its tracked changes accepted. A row of a table is one line, with tabs between its cells."""
    import docx

    try:
        body = docx.Document(str(path)).element.body
    except Exception as error:  # those of the archive, of XML and of python-docx
        raise EnsembleError(f"{path} is not a Word document that can be read: {error}") from None
    lines = []
    for block in body.xpath("./w:p | ./w:tbl/w:tr"):
        paragraphs = block.xpath("descendant-or-self::w:p")
        runs = (paragraph.xpath(".//w:r[not(ancestor::w:del or ancestor::w:moveFrom)]") for paragraph in paragraphs)
        lines += "\t".join("".join(run.text for run in some) for some in runs).splitlines() or [""]
    return lines


@dataclass(frozen=True)
class Transcripts:
    """The utterances of one file or folder, and the format that it was read in."""

    path: Path
    format: str
    entries: list[Entry]
    files: list[Path]  # that were read
    column: str | None = None
    is_named: bool = False  # whether the user gave the format

    @property
    def has_ids(self) -> bool:
        return self.entries[0].id is not None


def first_of(row: Mapping[str, str], names: tuple[str, ...]) -> str | None:
    """The cell of the first of these columns that the row has."""
    return next((row[name] for name in names if name in row), None)
