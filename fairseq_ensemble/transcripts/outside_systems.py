"""The outside systems that `--propose` names: a file of their transcripts, or a user's function."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from ..analysis.normalizers import composed
from ..features import Audio
from ..search.consensus.outside import OutsideSystem, OutsideText
from ..search.sources import Origin
from ..support.errors import EnsembleError
from ..support.naming import name_members
from ..support.registry import UsersFunction
from ..support.text import join_lines
from .entries import Entry, TimedText
from .formats import OF_ONE_RECORDING
from .joining import index_by_alias, look_up, quote_ids
from .one_recording import as_one_entry
from .reading import read_transcripts

_MARGIN_SECONDS = 2.0  # around a chunk, because other systems' times are rough


def open_outside_systems(given: Sequence[str | Callable]) -> list[OutsideSystem]:
    """Reads the files, and imports the functions."""
    systems: list[OutsideSystem] = []
    for entry in given:
        if callable(entry) or entry.rpartition(":")[0].endswith(".py"):
            systems.append(TranscribingFunction(UsersFunction.of(entry)))
        elif entry.endswith(".py"):
            raise EnsembleError(f"--propose {entry} names no function. Give it as {entry}:function.")
        else:
            systems.append(TranscriptFile(entry))
    for system, name in zip(systems, name_members([system.name for system in systems]) if given else (), strict=True):
        system.name = name
    return systems


class TranscribingFunction:
    """Calls `function(samples, sample_rate)` on each row or chunk."""

    def __init__(self, function: UsersFunction) -> None:
        self._function, self.name, self.files = function, function.name, function.files
        self.fingerprint: object = function.name, function.code

    def require(self, origins: Sequence[Origin]) -> None:
        """It can be asked about any audio."""

    def text_for(self, audio: Audio, origin: Origin) -> OutsideText:
        text = self._function.call(audio.samples.numpy().copy(), audio.sample_rate)
        if not isinstance(text, str):
            raise EnsembleError(f"{self.name} must return a text, not {type(text).__name__}, for {origin.name}.")
        return OutsideText(text)


class TranscriptFile:
    """Joins a file's transcripts to rows by id, by the recording's name, or where it has no ids by their order."""

    def __init__(self, given: str) -> None:
        self._given = given
        self._read(known_ids=())
        self.name, self.files = self._file.column or str(self._file.path), list[Path](self._file.files)
        self.fingerprint: object = [(entry.id, entry.text, entry.timed, entry.span) for entry in self._file.entries]
        self._by_order: dict[str, Entry] = {}  # by the origin's name

    def _read(self, known_ids: Collection[str]) -> None:
        self._file = read_transcripts(self._given, known_ids=known_ids)
        by_id = {entry.id: entry for entry in self._file.entries if entry.id}
        # NIST's formats have an entry for each channel or segment, and a chunk may need any of its recording's.
        parts: dict[str, list[Entry]] = {}
        for entry in self._file.entries:
            timed = replace(entry, timed=[TimedText((entry.text,), *entry.span)]) if entry.span else entry
            for name in (entry.channel[0], "-".join(entry.channel)) if entry.channel else ():
                parts.setdefault(name, []).append(timed)
        by_id |= {name: as_one_entry(entries) for name, entries in parts.items()}
        self._entries = list(by_id.values())
        self._indices = index_by_alias((name, entry.audio, *entry.aliases) for name, entry in by_id.items())
        self._indices |= {name: index for index, name in enumerate(by_id)}

    def require(self, origins: Sequence[Origin]) -> None:
        if not (self._file.has_ids or self._by_order):  # ids that look like words are told by the rows' own
            self._read([origin.name for origin in origins])
        file, missing = self._file, [origin.name for origin in origins if self._find(origin) is None]
        # Texts that no name ties to their audio are given out once, or they would pass for any later audio's too.
        if missing and not self._by_order and (not file.has_ids or file.format in OF_ONE_RECORDING):
            entries = [as_one_entry(file.entries)] if len(origins) == 1 else file.entries
            if len(entries) == len(origins):
                self._by_order = {origin.name: entry for origin, entry in zip(origins, entries, strict=True)}
                return
        if missing and not file.has_ids:
            raise EnsembleError(
                f"{file.path} has {len(file.entries)} lines with no ids, and none is for {quote_ids(missing)}. Give a "
                f"line for each utterance of one subset, or give ids. If it has ids, name it as kaldi:{file.path}."
            )
        if missing:
            raise EnsembleError(
                f"{file.path} has no transcript for {quote_ids(missing)}. Its first id is '{file.entries[0].id}'. "
                "Give each one a text, which may be empty."
            )
        owners: dict[int, str] = {}
        for origin in origins:
            if (owner := owners.setdefault(id(self._find(origin)), origin.file)) != origin.file:
                raise EnsembleError(f"{file.path} has one transcript for {owner} and {origin.file}. Give each its own.")

    def text_for(self, audio: Audio, origin: Origin) -> OutsideText:
        if not origin.name:
            raise EnsembleError("fairseq-interactive has no ids to join a file by. Give --propose a function.")
        if (entry := self._find(origin)) is None:
            raise EnsembleError(f"{self._file.path} has no transcript for '{origin.name}'.")
        if not origin.is_part or (origin.is_row and entry is not self._of_recording(origin)):
            return OutsideText(entry.text)
        if not entry.timed:
            return OutsideText("", before=entry.text)
        return _around(entry, origin.start, origin.start + len(audio.samples) / audio.sample_rate)

    def _find(self, origin: Origin) -> Entry | None:
        if origin.name in self._by_order:
            return self._by_order[origin.name]
        index = self._indices.get(composed(origin.name)) if origin.is_row else None
        return self._of_recording(origin) if index is None else self._entries[index]

    def _of_recording(self, origin: Origin) -> Entry | None:
        """The entry of the origin's channel, or else the one that has the longest end of its path."""
        path = PureWindowsPath(composed(origin.file))
        labels = (origin.channel, chr(ord("A") + origin.channel - 1)) if origin.channel else ()
        names = [f"{path.stem}-{label}" for label in labels]
        ends = ["/".join(path.parts[start:]) for start in range(len(path.parts))]
        names += [origin.file, *(name for end in ends for name in (end, end.removesuffix(path.suffix)))]
        index = next((self._indices[name] for name in names if name in self._indices), None)
        index = look_up(str(path), self._indices) if index is None else index
        return None if index is None else self._entries[index]


def _around(entry: Entry, start: float, end: float) -> OutsideText:
    """The words that a timed entry has in a span, and those near it."""
    near = [cue for cue in entry.timed if cue.end > start - _MARGIN_SECONDS and cue.start < end + _MARGIN_SECONDS]
    before, inside, after = list[str](), list[str](), list[str]()
    for word in (word for cue in near for word in cue.words()):
        middle = (word.start + word.end) / 2
        (after if after or middle > end else inside if inside or middle >= start else before).append(word.texts[0])
    return OutsideText(join_lines(inside), join_lines(before), join_lines(after))
