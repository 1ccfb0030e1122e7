"""Lining systems' transcripts up with the references: by id, or by place where a file has none."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from ..analysis.references import SPEAKER, References
from ..data.locations import audio_roots, locate_audio
from ..data.tables import COLUMNS
from ..errors import EnsembleError
from .formats import first_of
from .reading import Transcripts, ambiguous, read_transcripts

_NAMED = 5


def as_references(file: Transcripts, speakers: str | None) -> References:
    """Turn a file's entries into a test set. `speakers` is a file of `id speaker` lines."""
    entries, roots = file.entries, audio_roots(file.path, "clips")  # Common Voice's folder
    ids = [entry.id or str(row) for row, entry in enumerate(entries, 1)]
    names = dict.fromkeys(name for entry in entries for name in entry.columns)
    others = [name for name in names if name not in (*COLUMNS["audio"], *COLUMNS["speaker"])]
    columns = {SPEAKER: [first_of(entry.columns, COLUMNS["speaker"]) or "" for entry in entries]}
    columns |= {name: [entry.columns.get(name, "") for entry in entries] for name in others}
    if speakers is not None:
        listed = read_transcripts(speakers if speakers.startswith("lines:") else f"kaldi:{speakers}")
        named = texts_by_row(file, listed)[0]
        if missing := [name for row, name in enumerate(ids) if not named.get(row)]:
            raise EnsembleError(f"{listed.path} names no speaker for {list_of(missing)}.")
        columns[SPEAKER] = [named[row] for row in range(len(ids))]
    audio = [entry.audio for entry in entries]
    for row, location in enumerate(audio):
        with suppress(EnsembleError):  # the report then has no player for it
            audio[row] = location and locate_audio(location, [*roots, Path()])
    return References(ids, [entry.text for entry in entries], columns, audio)


def texts_by_row(references: Transcripts, file: Transcripts) -> tuple[dict[int, str], list[str]]:
    """Match a file's texts to the references' rows, and list the ids that the references lack.

    An audio file's path, less its folders and suffix, counts as its id.
    """
    if not file.has_ids:
        return _by_place(references, file), []
    if not references.has_ids:
        raise EnsembleError(
            f"{file.path} has ids, such as '{file.entries[0].id}', and {references.path} has none, so they cannot be "
            f"joined. Give the references ids. If these are plain words, name the file as lines:{file.path}."
        )
    rows = {entry.id: row for row, entry in enumerate(references.entries)}
    if any(entry.id not in rows for entry in file.entries):
        aliases = {
            (alias, row)
            for row, entry in enumerate(references.entries)
            for name in filter(None, (entry.id, entry.audio))
            for alias in _aliases(name)
        }
        counts = Counter(alias for alias, _ in aliases)
        rows = {alias: row for alias, row in aliases if counts[alias] == 1} | rows
    texts, extra = {}, []
    owners: dict[int, str] = {}
    for entry in file.entries:
        name = entry.id or ""
        found = rows[name] if name in rows else next((rows[alias] for alias in _aliases(name) if alias in rows), None)
        if found is None:
            extra.append(name)
        elif found in texts:
            raise EnsembleError(f"{file.path}, line {entry.line}: '{name}' and '{owners[found]}' are one utterance.")
        else:
            texts[found], owners[found] = entry.text, name
    return texts, extra


def _aliases(name: str) -> list[str]:
    """A suffix is dropped only if it starts with a letter, since ids such as talk.1 are common."""
    path = PureWindowsPath(name)
    return [name, path.name, path.stem if path.suffix[1:2].isalpha() else path.name]


def _by_place(references: Transcripts, file: Transcripts) -> dict[int, str]:
    texts, count = [entry.text for entry in file.entries], len(references.entries)
    while len(texts) > count and not texts[-1]:
        texts.pop()
    if len(texts) != count:
        raise EnsembleError(
            f"{file.path} has {len(texts)} lines with no ids, and {references.path} has {count} utterances. Give one "
            f"line for each, with an empty line for an empty output. If it has ids, name it as kaldi:{file.path}."
        )
    if file.format == references.format == "lines":
        written, true = ([word for entry in f.entries for word in entry.text.split()[:1]] for f in (file, references))
        if written != true and len(set(written)) == count and set(written) == set(true):
            raise ambiguous(references.path, true[0])
    return dict(enumerate(texts))


def list_of(ids: Sequence[str]) -> str:
    """Quote the first few ids for a message, and count the rest."""
    named = ", ".join(f"'{name}'" for name in ids[:_NAMED])
    return f"{named} and {len(ids) - _NAMED} more" if len(ids) > _NAMED else named
