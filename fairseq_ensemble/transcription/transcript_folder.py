"""One transcript for each recording, in a folder that remembers which it has, so that a stopped run resumes."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ..errors import require_format
from ..files import OutputFolder, append_note, checksum_of, read_notes

FORMAT_VERSION = 2
JOURNAL = ".transcribed.jsonl"


@dataclass(frozen=True)
class _Entry:
    """A line of the journal. Until its transcript is written, it only holds the name."""

    source: str  # relative to the folder, so that the two can move together
    name: str
    suffix: str
    size: int | None = None
    modified: int | None = None
    checksum: str | None = None  # of the recording
    settings: str | None = None  # format 1 has none that a later release can compare


def distinct_names(files: Sequence[str], known: dict[str, str] | None = None) -> dict[str, str]:
    """Each file's stem, or as much more of its path as tells it apart. `known` has the names that real paths keep."""
    names = dict(known or {})
    taken = {name.casefold() for name in names.values()}
    for file in files:
        if (real := os.path.realpath(file)) not in names:
            names[real] = next(name for name in _names_for(file) if name.casefold() not in taken)
            taken.add(names[real].casefold())
    return {file: names[os.path.realpath(file)] for file in files}


class TranscriptFolder:
    """A folder of transcripts, in which each file claims a name. A file's `settings` change when its text would."""

    def __init__(self, folder: OutputFolder, suffix: str, settings: Mapping[str, str]) -> None:
        self._folder, self._suffix, self._settings, files = folder, suffix, settings, list(settings)
        self._journal, self._root = folder.path / JOURNAL, os.path.realpath(folder.path)
        folder.check()
        with folder.locked():
            entries = list(self._read_journal())
            self._entries = {(entry.name, entry.suffix): entry for entry in entries}
            self.names = distinct_names(files, self._known_names(entries, files))
            for file, name in self.names.items():
                entry = self._entries.get((name, suffix), _Entry("", name, suffix))
                if entry.source != (source := self._source_of(file)):
                    self._record(replace(entry, source=source))

    def unfinished(self) -> list[str]:
        """The files that lack a transcript with these settings. It refuses one that may not be replaced."""
        remaining = [file for file in self.names if not self._is_finished(file)]
        self._folder.check(*map(self._name_of, remaining))
        return remaining

    def has_unknown_settings(self, file: str) -> bool:
        """Whether the journal does not say with which settings a file was transcribed."""
        return self._entries[self.names[file], self._suffix].settings is None

    def write(self, file: str, text: str) -> None:
        """Writes a file's transcript, and notes in the journal what it was made from."""
        self._folder.write({self._name_of(file): text})
        entry = _Entry(self._source_of(file), self.names[file], self._suffix)
        with suppress(OSError):
            if _is_file(file):
                status, checksum = Path(file).stat(), checksum_of(Path(file))
                entry = replace(entry, size=status.st_size, modified=status.st_mtime_ns, checksum=checksum)
        with self._folder.locked():
            self._record(replace(entry, settings=self._settings[file]))

    def _name_of(self, file: str) -> str:
        return self.names[file] + self._suffix

    def _source_of(self, file: str) -> str:
        """A pipe has other contents each time, so its name is never given again."""
        is_pipe = file == "-" or Path(file).is_fifo()
        return f"<pipe {self.names[file]}>" if is_pipe else os.path.relpath(os.path.realpath(file), self._root)

    def _is_finished(self, file: str) -> bool:
        entry, name = self._entries[self.names[file], self._suffix], self._name_of(file)
        is_kept = self._folder.is_unchanged(name) if self._folder.force else (self._folder.path / name).is_file()
        return is_kept and entry.settings in (None, self._settings[file]) and _was_made_from(entry, file)

    def _known_names(self, entries: Sequence[_Entry], files: Sequence[str]) -> dict[str, str]:
        """By real path. A recording that has moved takes its name along."""
        paths = {entry.name: os.path.normpath(Path(self._root, entry.source)) for entry in entries}
        gone: dict[str, list[_Entry]] = {}
        for entry in entries:
            if not _is_file(paths[entry.name]):
                gone.setdefault(Path(entry.source).name, []).append(entry)
        for path in sorted(set(map(os.path.realpath, files)) - set(paths.values())):
            candidates = (entry for entry in gone.get(Path(path).name, ()) if not _is_file(paths[entry.name]))
            if moved := next((entry for entry in candidates if _was_made_from(entry, path)), None):
                paths[moved.name] = path
        return {path: name for name, path in paths.items()}

    def _read_journal(self) -> Iterator[_Entry]:
        for note in read_notes(self._journal):
            require_format(note.pop("format", None), FORMAT_VERSION, str(self._journal))
            if stamp := note.pop("stamp", None):  # format 1
                note["size"], note["modified"] = map(int, stamp.split()[1:])
            yield _Entry(**note)

    def _record(self, entry: _Entry) -> None:
        append_note(self._journal, {"format": FORMAT_VERSION, **asdict(entry)})
        self._entries[entry.name, entry.suffix] = entry


def _is_file(path: str) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (pathlib's raises where a folder may not be entered)


def _was_made_from(entry: _Entry, file: str) -> bool:
    """The contents are read only if the time has changed, as after `touch` or a copy."""
    with suppress(OSError):
        status = Path(file).stat()
        if status.st_size == entry.size:
            return status.st_mtime_ns == entry.modified or checksum_of(Path(file)) == entry.checksum
    return False


def _names_for(file: str) -> Iterator[str]:
    path = Path("stdin" if file == "-" else file).absolute()
    yield from (path.stem,) if file == "-" else (path.stem, f"{path.parent.name}-{path.stem}", path.name)
    yield from (f"{path.stem}-{number}" for number in itertools.count(2))
