"""Opening a file of transcripts. Its contents decide its format, unless it is named as FORMAT:FILE."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from ..analysis.normalizers import composed
from ..data.tables import read_text
from ..errors import EnsembleError
from .formats import CTM_LINE, LOG_LINE, READERS, TEXT_COLUMNS, TRN_LINE, Entry, Source

MOST_WORDS = 20_000
_LIKE_AN_ID = re.compile(r"[\d_/]|\.\w")
_MOST, _NEARLY_ALL = 0.5, 0.9
_TOO_MANY_TO_BE_CHANCE = 30  # sentences that all start with different words


@dataclass(frozen=True)
class Transcripts:
    """The utterances of one file, and the format that it was read in."""

    path: Path
    format: str
    entries: list[Entry]

    @property
    def has_ids(self) -> bool:
        return self.entries[0].id is not None


def read_transcripts(given: str, holds_references: bool = False, known_ids: Collection[str] = ()) -> Transcripts:
    """Read `FILE` or `FORMAT:FILE`. `known_ids`, the references', help to tell `id text` from plain lines."""
    form, _, name = given.partition(":")
    if form not in READERS or Path(given).exists():
        form, name = "", given
    text = read_text(path := Path(name))
    if "\0" in text:
        raise EnsembleError(f"{path} is not a text file, or is UTF-16 without its mark. Save it as UTF-8.")
    lines = text.rstrip("\x1a").replace("\r\n", "\n").split("\n" if "\n" in text else "\r")
    source = Source(path, lines if lines[-1].strip() else lines[:-1], holds_references)
    form = form or _recognize(source, known_ids)
    if not (entries := list(READERS[form](source))):
        raise EnsembleError(f"{path} holds no {'references' if holds_references else 'transcripts'}.")
    first_lines: dict[str, int] = {}
    for entry in entries:
        if len(words := entry.text.split()) > MOST_WORDS:
            reason = f"{len(words)} words are over the limit of {MOST_WORDS}. Split the utterance."
            raise source.refuse(entry.line, reason)
        entry.text = " ".join(words)
        if entry.id == "" or (entry.id is None) != (entries[0].id is None):
            raise source.refuse(entry.line, "either every utterance has an id or none has.")
        if entry.id is not None:
            entry.id = composed(entry.id.strip())
            if (first := first_lines.setdefault(entry.id, entry.line)) != entry.line:
                raise source.refuse(entry.line, f"the id '{entry.id}' is repeated from line {first}. Keep one.")
    return Transcripts(path, form, entries)


def _recognize(source: Source, known_ids: Collection[str]) -> str:
    lines, suffix = [line for _, line in source.filled()], source.path.suffix.lower()

    def share(fits: Callable[[str], object]) -> float:
        return sum(map(bool, map(fits, lines))) / len(lines)

    if not lines:
        return "lines"
    if any(map(LOG_LINE.fullmatch, lines)):
        return "fairseq"
    if re.match(r'\s*(\[\s*)?\{\s*"', "".join(lines[:3])):
        return "jsonl"
    if any(_is_header(line, is_first=not at) for at, line in enumerate(lines[:5])):
        return "table"
    if suffix == ".ctm" or share(lambda line: CTM_LINE.fullmatch(line) and "." in line.split()[2]) > _MOST:
        return "ctm"
    if suffix == ".trn" or share(TRN_LINE.fullmatch) > _MOST:
        return "trn"
    if suffix in (".csv", ".stm", ".srt", ".vtt") or share(lambda line: line.strip().count("\t") > 1) > _MOST:
        raise EnsembleError(
            f"{source.path} has no header with columns named id and text, and is in no other format that is read."
        )
    if all("\t" in line for line in lines):
        return "kaldi"
    return _ids_or_plain(source, [composed(line.split()[0]) for line in lines], known_ids)


def _is_header(line: str, is_first: bool) -> bool:
    names = [name.strip(' "').lower() for name in re.split("[\t,;]", line)]
    is_short = all(len(name.split()) <= 3 for name in names)
    return is_short and any(name in TEXT_COLUMNS for name in names) and (is_first or "id" in names) and len(names) > 1


def _ids_or_plain(source: Source, first_words: list[str], known_ids: Collection[str]) -> str:
    count, distinct = len(first_words), len(set(first_words))
    like_ids = sum(bool(_LIKE_AN_ID.search(word)) for word in first_words) / count
    if sum(word in known_ids for word in first_words) > _MOST * count:
        return "kaldi"
    if like_ids >= _NEARLY_ALL and distinct >= _NEARLY_ALL * count:
        return "kaldi"
    if (like_ids > _MOST and distinct > _MOST * count) or distinct == count >= _TOO_MANY_TO_BE_CHANCE:
        raise ambiguous(source.path, first_words[0])
    return "lines"


def ambiguous(path: Path, first_word: str) -> EnsembleError:
    """Make the error for a file whose lines may or may not start with ids."""
    return EnsembleError(
        f"It is unclear whether the lines of {path} start with ids or with words: the first starts with "
        f"'{first_word}'. Name the file as kaldi:{path} for ids, or as lines:{path} for plain text."
    )
