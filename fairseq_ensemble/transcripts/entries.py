"""A file's lines, which the reader of a format takes, and the utterances that it gives."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..analysis.alignment import Lattice, TextOrLattice, first_reading, nearest_indices
from ..data.tables import COLUMNS, read_text
from ..support.errors import EnsembleError
from ..support.text import join_lines, split_words, words_only


class TimedText(NamedTuple):
    """A word or a cue, with its seconds in the recording."""

    texts: tuple[str, ...]  # several if it has alternatives
    start: float
    end: float
    confidence: float | None = None

    def words(self) -> Iterator["TimedText"]:
        """The words of its first text, which share its time evenly."""
        inside = split_words(self.texts[0])
        seconds = (self.end - self.start) / max(1, len(inside))
        for index, word in enumerate(inside):
            yield TimedText((word,), self.start + index * seconds, self.start + (index + 1) * seconds, self.confidence)


@dataclass(slots=True)
class Entry:
    """One utterance of a file, and the line where it starts."""

    line: int
    id: str | None  # None if rows are matched by their order
    text: str
    columns: Mapping[str, str] = field(default_factory=dict)
    lattice: Lattice | None = None  # if it has alternatives
    timed: Sequence[TimedText] = ()
    channel: tuple[str, str] | None = None  # its recording and its channel there, in NIST's timed formats
    span: tuple[float, float] | None = None  # of an STM's segment
    aliases: Sequence[str] = ()  # of its recording, from a transcribed folder's journal. They are tried before its id

    @classmethod
    def of_lattice(cls, line: int, name: str | None, lattice: Lattice) -> "Entry":
        """Make an entry that keeps the lattice only if it has alternatives."""
        has_alternatives = any(len(texts) > 1 for texts in lattice)
        return cls(line, name, first_reading(lattice), lattice=lattice if has_alternatives else None)

    @classmethod
    def of_timed(cls, line: int, name: str | None, timed: Sequence[TimedText]) -> "Entry":
        """Make the entry of these words or cues."""
        entry = cls.of_lattice(line, name, tuple(part.texts for part in timed))
        entry.text, entry.timed = join_lines(part.texts[0] for part in timed), timed
        return entry

    @property
    def transcript(self) -> TextOrLattice:
        return self.lattice or self.text

    @property
    def audio(self) -> str:
        return first_of(self.columns, COLUMNS["audio"]) or ""

    def time_words(self, words: Sequence[str]) -> list[TimedText]:
        """The nearest of its timed words to each of these, or nothing if it has no times. A cue is shared evenly."""
        timed = [word for cue in self.timed for word in cue.words()]
        if not timed:
            return []
        keys = [words_only(word.texts[0]) for word in timed]
        return [timed[index] for index in nearest_indices(list(map(words_only, words)), keys)]


@dataclass(frozen=True)
class Source:
    """A file's lines, for a reader to parse."""

    path: Path
    lines: list[str]
    holds_references: bool
    column: str | None = None  # of the text, if the user named it

    def content_lines(self) -> Iterator[tuple[int, str]]:
        """Yield the numbered lines that are neither blank nor comments, which NIST's files have."""
        return ((n, line) for n, line in enumerate(self.lines, 1) if line.strip() and not line.startswith(";;"))

    def error(self, line: int, reason: str) -> EnsembleError:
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
    """A Word document's lines, with tracked changes accepted. A table's row is one line, with tabs."""
    import docx

    try:
        body = docx.Document(str(path)).element.body
    except Exception as error:  # those of the archive, of XML and of python-docx
        raise EnsembleError(f"{path} is not a Word document that can be read: {error}") from None
    lines = []
    for block in body.xpath("./w:p | ./w:tbl/w:tr"):
        paragraphs = block.xpath("descendant-or-self::w:p")
        runs = (paragraph.xpath(".//w:r[not(ancestor::w:del or ancestor::w:moveFrom)]") for paragraph in paragraphs)
        lines += "\t".join("".join(run.text for run in paragraph_runs) for paragraph_runs in runs).splitlines() or [""]
    return lines


@dataclass(frozen=True)
class Transcripts:
    """The utterances of one file or folder, and the format that it was read in."""

    path: Path
    format: str
    entries: list[Entry]
    files: list[Path]  # that were read
    column: str | None = None
    is_format_given: bool = False  # by the user, rather than detected

    @property
    def has_ids(self) -> bool:
        return self.entries[0].id is not None


def first_of(row: Mapping[str, str], names: tuple[str, ...]) -> str | None:
    """The cell of the first of these columns that the row has."""
    return next((row[name] for name in names if name in row), None)
