"""Opening a file of transcripts. Its contents decide its format, unless it is named as FORMAT:FILE."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from ..analysis.normalizers import composed
from ..support.errors import EnsembleError
from .entries import Entry, Source, Transcripts, open_source
from .folders import SUFFIXES, TranscriptFiles
from .formats import OF_ONE_RECORDING, READERS, detect_format
from .one_recording import as_one_entry

_MAX_WORDS = 20_000  # in one utterance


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
    is_format_given = bool(form)
    form = form or detect_format(source, known_ids, is_speech)
    if column and form not in ("table", "jsonl", "whisper"):
        raise EnsembleError(f"{path} is read as {form}, so it has no column '{column}'.")
    if not (entries := list(READERS[form](source))):
        raise EnsembleError(f"{path} holds no {'references' if holds_references else 'transcripts'}.")
    if form in OF_ONE_RECORDING:
        entries[0].id = path.stem
    return Transcripts(path, form, _checked(source, entries), [path], column or None, is_format_given)


def as_one_recording(file: Transcripts, name: str | None) -> Transcripts:
    """A file whose lines or channels are all one recording's."""
    whole = replace(as_one_entry(file.entries), id=name)
    return replace(file, entries=_checked(Source(file.path, [], False), [whole]))


def _read_folder(folder: Path) -> Transcripts:
    transcripts = TranscriptFiles(folder)
    if not transcripts.files:
        raise EnsembleError(f"{folder} holds no file that ends in {', '.join(SUFFIXES)}.")
    paths, entries = [], []
    for path, entry in map(transcripts.read, sorted(transcripts.files)):
        paths.append(path)
        entries += _checked(Source(path, [], False), [entry])
    return Transcripts(folder, "folder", entries, sorted(paths))


def _checked(source: Source, entries: list[Entry]) -> list[Entry]:
    """Normalise the entries' spaces and ids in place, and refuse missing or repeated ids."""
    by_id: dict[str, Entry] = {}
    for entry in entries:
        if len(words := entry.text.split()) > _MAX_WORDS:
            reason = f"{len(words)} words are over the limit of {_MAX_WORDS}. Split the utterance."
            raise source.error(entry.line, reason)
        entry.text = " ".join(words)
        if entry.id == "" or (entry.id is None) != (entries[0].id is None):
            raise source.error(entry.line, "either every utterance has an id or none has.")
        if entry.id is not None:
            entry.id = composed(entry.id.strip())
            if (first := by_id.setdefault(entry.id, entry)) is not entry:
                raise source.error(entry.line, f"the id '{entry.id}' is repeated from line {first.line}. Keep one.")
    return entries
