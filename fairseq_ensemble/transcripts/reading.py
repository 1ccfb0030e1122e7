"""Opening a file of transcripts. Its contents decide its format, unless it is named as FORMAT:FILE."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from ..analysis.normalizers import composed
from ..support.errors import EnsembleError
from .entries import Entry, Source, Transcripts, open_source
from .folders import SUFFIXES, TranscriptFiles
from .formats import LOG_LINE, OF_ONE_RECORDING, READERS, structured_format
from .layout import has_layout
from .nist import TRN_LINE
from .one_recording import as_one_entry
from .records import TEXT_COLUMNS

MOST_WORDS = 20_000
LIKE_AN_ID = re.compile(r"[\d_/]|\.\w")
_MOST, _NEARLY_ALL = 0.5, 0.9
_TOO_MANY_TO_BE_CHANCE = 30  # sentences that all start with different words


def read_transcripts(
    given: str, holds_references: bool = False, known_ids: Collection[str] = (), is_speech: bool = True
) -> Transcripts:
    """Read a folder or `[FORMAT:]FILE[:COLUMN]`. The references' `known_ids` help to tell `id text` from lines.

    Only a transcript of speech can have speakers' labels and times. In a translation they are text.
    """
    form, _, name = given.partition(":")
    if form not in READERS or Path(given).exists():
        form, name = "", given
    file, _, column = name.rpartition(":")
    path, column = (Path(file), column) if Path(file).is_file() and not Path(name).exists() else (Path(name), "")
    if path.is_dir() and not form:
        return _read_folder(path)
    source = open_source(path, holds_references, column.strip().lower().replace(" ", "_") or None)
    is_named, form = bool(form), form or _recognize(source, known_ids, is_speech)
    if column and form not in ("table", "jsonl", "whisper"):
        raise EnsembleError(f"{path} is read as {form}, so it has no column '{column}'.")
    if not (entries := list(READERS[form](source))):
        raise EnsembleError(f"{path} holds no {'references' if holds_references else 'transcripts'}.")
    if form in OF_ONE_RECORDING:
        entries[0].id = path.stem
    return Transcripts(path, form, _checked(source, entries), [path], column or None, is_named)


def as_one_recording(file: Transcripts, name: str | None) -> Transcripts:
    """A file whose lines or channels are all one recording's."""
    whole = replace(as_one_entry(file.entries), id=name)
    return replace(file, entries=_checked(Source(file.path, [], False), [whole]))


def _read_folder(folder: Path) -> Transcripts:
    found = TranscriptFiles(folder)
    if not found.files:
        raise EnsembleError(f"{folder} holds no file that ends in {', '.join(SUFFIXES)}.")
    paths, entries = [], []
    for path, entry in map(found.read, sorted(found.files)):
        paths.append(path)
        entries += _checked(Source(path, [], False), [entry])
    return Transcripts(folder, "folder", entries, sorted(paths))


def _checked(source: Source, entries: list[Entry]) -> list[Entry]:
    firsts: dict[str, Entry] = {}
    for entry in entries:
        if len(words := entry.text.split()) > MOST_WORDS:
            reason = f"{len(words)} words are over the limit of {MOST_WORDS}. Split the utterance."
            raise source.refuse(entry.line, reason)
        entry.text = " ".join(words)
        if entry.id == "" or (entry.id is None) != (entries[0].id is None):
            raise source.refuse(entry.line, "either every utterance has an id or none has.")
        if entry.id is not None:
            entry.id = composed(entry.id.strip())
            if (first := firsts.setdefault(entry.id, entry)) is not entry:
                raise source.refuse(entry.line, f"the id '{entry.id}' is repeated from line {first.line}. Keep one.")
    return entries


def _recognize(source: Source, known_ids: Collection[str], is_speech: bool) -> str:
    lines, suffix = [line for _, line in source.filled()], source.path.suffix.lower()

    def share(fits: Callable[[str], object]) -> float:
        return sum(map(bool, map(fits, lines))) / len(lines)

    if any(map(LOG_LINE.fullmatch, lines)):
        return "fairseq"
    has_header = source.column or any(_is_header(line, is_first=not at) for at, line in enumerate(lines[:5]))
    if (form := structured_format(source)) and not (has_header and form in ("ctm", "stm")):
        return form
    if not lines:
        return "lines"
    if has_header:
        return "table"
    if suffix == ".trn":
        return "trn"
    starts_with_ids = share(lambda line: composed(line.split()[0]) in known_ids) > _MOST
    if suffix in (".docx", ".sbv") or (is_speech and not starts_with_ids and has_layout(lines)):
        return "transcript"
    if share(TRN_LINE.fullmatch) > _MOST:
        return "trn"
    if suffix == ".csv" or share(lambda line: line.strip().count("\t") > 1) > _MOST:
        raise EnsembleError(
            f"{source.path} has no header with columns named id and text, and is in no other format that is read. "
            f"If its text is in another column, give it as {source.path}:COLUMN."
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
    like_ids = sum(bool(LIKE_AN_ID.search(word)) for word in first_words) / count
    if sum(word in known_ids for word in first_words) > _MOST * count:
        return "kaldi"
    if count == 1 and not re.match(r"[^\W\d]", first_words[0]):  # a transcript that starts with a number or an amount
        return "lines"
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
