"""One transcript for each recording, in a folder that remembers which it has, so that a stopped run resumes."""

import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import require_format
from ..files import append_note, read_notes, require_writable, write_file

FORMAT_VERSION = 1
JOURNAL = ".transcribed.jsonl"


def distinct_names(files: Sequence[str], known: dict[str, str] | None = None) -> dict[str, str]:
    """Each file's stem, or as much more of its path as tells it apart. `known` has the names that real paths keep."""
    names = dict(known or {})
    taken = {name.casefold() for name in names.values()}
    for file in files:
        if (real := os.path.realpath(file)) not in names:
            names[real] = next(name for name in _names_for(Path(file).absolute()) if name.casefold() not in taken)
            taken.add(names[real].casefold())
    return {file: names[os.path.realpath(file)] for file in files}


class OutputFolder:
    """`settings` is anything that changes when the transcripts would."""

    def __init__(self, folder: Path, suffix: str, settings: str, files: Sequence[str]) -> None:
        self._folder, self._suffix, self._settings = folder, suffix, settings
        require_writable(folder / JOURNAL)
        notes = list(read_notes(folder / JOURNAL))
        for note in notes:
            require_format(note.get("format"), FORMAT_VERSION, str(folder / JOURNAL))
        self._stamps = {(note["source"], note["suffix"]): note["stamp"] for note in notes}
        self.names = distinct_names(files, {note["source"]: note["name"] for note in notes})

    def path_of(self, file: str) -> Path:
        return self._folder / f"{self.names[file]}{self._suffix}"

    def has(self, file: str) -> bool:
        return (
            self._stamps.get((os.path.realpath(file), self._suffix)) == self._stamp(file)
            and self.path_of(file).is_file()
        )

    def is_ours(self, file: str) -> bool:
        return (os.path.realpath(file), self._suffix) in self._stamps or not self.path_of(file).exists()

    def write(self, file: str, text: str) -> None:
        """The name is claimed first, so that a kill in between leaves no file that seems to be someone else's."""
        note = {
            "format": FORMAT_VERSION,
            "source": os.path.realpath(file),
            "name": self.names[file],
            "suffix": self._suffix,
        }
        append_note(self._folder / JOURNAL, note | {"stamp": None})
        write_file(self.path_of(file), text)
        append_note(self._folder / JOURNAL, note | {"stamp": self._stamp(file)})

    def _stamp(self, file: str) -> str:
        with suppress(OSError):
            stat = Path(file).stat()
            return f"{self._settings} {stat.st_size} {stat.st_mtime_ns}"
        return ""


def _names_for(path: Path) -> Iterator[str]:
    yield from (path.stem, f"{path.parent.name}-{path.stem}", path.name)
    yield from (f"{path.stem}-{number}" for number in itertools.count(2))
