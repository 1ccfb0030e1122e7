"""A folder with a transcript for each recording. A journal has their sources and settings, so a stopped run resumes."""

import itertools
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePosixPath

from ..data.locations import file_of
from ..support.errors import require_format
from ..support.files import OutputFolder, append_to_journal, checksum_of, digest, read_journal
from ..support.paths import folded, path_from

FORMAT_VERSION = 3
JOURNAL = ".transcribed.jsonl"
_LONGEST_NAME_BYTES = 250  # which leaves room for a suffix
_UNFINISHED = ""  # in place of the settings, until the transcript is whole


@dataclass(frozen=True)
class Record:
    """A line of the journal: the audio that a name stands for, and the settings of its file in one format."""

    name: str
    suffix: str
    source: str  # the recording's path from the folder that was searched, or only its name
    location: str = ""  # a digest of where it is, since the journal may be shared with the transcripts
    checksum: str | None = None  # of the recording. A pipe has none
    part: str = ""  # its track and channel, if they were chosen
    settings: str | None = None  # format 1 has none that a later release can compare
    size: int | None = None  # with `modified`, all that format 1 knows of the recording
    modified: int | None = None

    @property
    def aliases(self) -> list[str]:
        """What other folders may call the recording: its checksum, and then shorter and shorter endings of its path."""
        folders = [part for part in PurePosixPath(self.source).with_suffix("").parts if part not in ("..", "/")]
        paths = ("/".join(folders[start:]) for start in range(len(folders)))
        return [*([self.checksum + self.part] if self.checksum else []), *paths]


def recorded_transcripts(folder: Path) -> dict[str, Record]:
    """What the folder's journal says of each transcript, by name."""
    return {record.name: record for record in _read_journal(folder)}


def distinct_names(files: Collection[str], taken: Collection[str] = (), part: str = "") -> dict[str, str]:
    """Each file's stem, or as much more of its path as tells it from the others and from the `taken` names."""
    names, used = {}, set(map(folded, taken))
    for file in dict.fromkeys(files):
        names[file] = next(name for name in _names_for(file, part) if folded(name) not in used)
        used.add(folded(names[file]))
    return names


class TranscriptFolder:
    """A folder of transcripts. A name belongs to a recording's contents, track and channel, wherever it moves.

    `sources` gives each file's path from the folder that was searched. `part` names a chosen track and channel.
    """

    def __init__(self, folder: OutputFolder, sources: Mapping[str, str], suffixes: Collection[str], part: str) -> None:
        self._folder = folder
        folder.check()
        wanted = {file: self._describe(file, source, part) for file, source in sources.items()}
        with folder.locked():
            journal = list(_read_journal(folder.path))
            self._records = {(record.name, record.suffix): record for record in journal}
            self.names = self._names_of(wanted, {record.name: record for record in journal}, part)
            changed = []
            for (file, name), suffix in itertools.product(self.names.items(), suffixes):
                earlier, record = self._records.get((name, suffix)), replace(wanted[file], name=name, suffix=suffix)
                if earlier is not None and _is_same_audio(earlier, record, file):
                    record = replace(record, settings=earlier.settings)
                if record != earlier:
                    changed.append(record)
            self._record(*changed)

    def unfinished(self, file: str, settings: Mapping[str, str]) -> list[str]:
        """The suffixes with which a file lacks a transcript that was made with that suffix's `settings`."""
        name = self.names[file]
        sizes = {suffix: _size_of(self._folder.path / (name + suffix)) for suffix in settings}
        if any(
            size in (0, 1) for size in sizes.values()
        ):  # an empty one is made again, so that its warning is repeated
            return list(settings)
        return [
            suffix
            for suffix, size in sizes.items()
            if size is None
            or self._records[name, suffix].settings not in (None, settings[suffix])
            or (self._folder.force and not self._folder.is_unchanged(name + suffix))
        ]

    def has_unknown_settings(self, file: str, suffix: str) -> bool:
        """Whether the journal does not say with which settings a file was transcribed."""
        return self._records[self.names[file], suffix].settings is None

    def write(
        self, file: str, texts: Mapping[str, str | bytes], settings: Mapping[str, str], with_sound: Collection[str]
    ) -> None:
        """Writes a file's transcripts, which are given by suffix, and then notes that they are finished."""
        name = self.names[file]
        with self._folder.locked():
            records = [self._records[name, suffix] for suffix in texts]
            # If the run is killed in between, the files must not pass for those of the earlier settings.
            self._record(*(replace(old, settings=_UNFINISHED) for old in records if old.settings != _UNFINISHED))
            contents = {name + suffix: text for suffix, text in texts.items()}
            self._folder.write(contents, sound_from={name + suffix: [file_of(file)] for suffix in with_sound})
            self._record(*(replace(record, settings=settings[record.suffix]) for record in records))

    def _describe(self, file: str, source: str, part: str) -> Record:
        record = Record("", "", source, part=part, settings=_UNFINISHED)
        with suppress(OSError):  # the error is reported when the file is read
            if file != "-" and not Path(file).is_fifo():  # a pipe has other contents each time
                record = replace(record, location=digest(path_from(self._folder.path, os.path.realpath(file))))
                record = replace(record, checksum=checksum_of(file_of(file)) if file_of(file).is_file() else None)
        return record

    def _names_of(self, wanted: Mapping[str, Record], latest: Mapping[str, Record], part: str) -> dict[str, str]:
        """A recording keeps the name that it has, and any other gets a new one."""
        by_file_name: dict[str, list[Record]] = {}
        for record in latest.values():
            by_file_name.setdefault(PurePosixPath(record.source).name, []).append(record)
        written = {name for name, suffix in self._records if _size_of(self._folder.path / (name + suffix)) is not None}
        names: dict[str, str] = {}
        claimed: set[str] = set()
        # Those that have not moved choose first, since two copies of a recording each have a transcript.
        for must_be_in_place, (file, new) in itertools.product((True, False), wanted.items()):
            for old in by_file_name.get(PurePosixPath(new.source).name, ()):
                is_in_place = bool(new.location) and (old.location, old.part) == (new.location, part)
                was_never_written = is_in_place and old.name not in written  # as after a copy that was cut short
                is_same = _is_same_audio(old, new, file) and (is_in_place or not must_be_in_place)
                if file not in names and old.name not in claimed and (is_same or was_never_written):
                    names[file] = old.name
                    claimed.add(old.name)
        names |= distinct_names([file for file in wanted if file not in names], latest, part)
        return {file: names[file] for file in wanted}

    def _record(self, *records: Record) -> None:
        append_to_journal(self._folder.path / JOURNAL, *({"format": FORMAT_VERSION, **asdict(new)} for new in records))
        self._records |= {(record.name, record.suffix): record for record in records}


def _read_journal(folder: Path) -> Iterator[Record]:
    for note in read_journal(folder / JOURNAL):
        require_format(version := note.pop("format", None), FORMAT_VERSION, str(folder / JOURNAL))
        if stamp := note.pop("stamp", None):  # format 1
            note["size"], note["modified"] = map(int, stamp.split()[1:])
        if version < 3:  # which has the whole path to the recording, and no size until its transcript is written
            note["location"] = digest(path_from(folder, folder.resolve() / note["source"]))
            note["settings"] = _UNFINISHED if note.get("size") is None else note.get("settings")
        yield Record(**note)


def _is_same_audio(old: Record, new: Record, file: str) -> bool:
    if new.checksum is None or old.part != new.part:
        return False
    if old.checksum is not None:
        return old.checksum == new.checksum
    status = file_of(file).stat()
    return (old.size, old.modified) == (status.st_size, status.st_mtime_ns)


def _size_of(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_size
    return None


def _names_for(file: str, part: str) -> Iterator[str]:
    path = file_of("stdin" if file == "-" else file).absolute()
    longer = [] if file == "-" else [f"{path.parent.name}-{path.stem}", path.name]
    names = [path.stem, *([f"{path.stem}-{part}"] if part else []), *longer]
    yield from (name for name in names if len(os.fsencode(name)) <= _LONGEST_NAME_BYTES)
    stem = os.fsencode(path.stem)[: _LONGEST_NAME_BYTES - 10].decode(errors="ignore")
    yield from (f"{stem}-{number}" for number in itertools.count(2))
