"""The outside systems that `--propose` names: a file of their transcripts, or a user's function."""

from collections.abc import Callable, Sequence

import numpy as np

from ..analysis.normalizers import composed
from ..features import Audio
from ..search.consensus.outside import OutsideSystem, OutsideText
from ..search.sources import Origin
from ..support.errors import EnsembleError
from ..support.naming import name_members
from ..support.registry import code_of, import_function
from .entries import Entry, Transcripts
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
            systems.append(TranscribingFunction(entry if callable(entry) else import_function(entry)))
        elif entry.endswith(".py"):
            raise EnsembleError(f"--propose {entry} names no function. Give it as {entry}:function.")
        else:
            systems.append(TranscriptFile(read_transcripts(entry)))
    for system, name in zip(systems, name_members([system.name for system in systems]) if given else (), strict=True):
        system.name = name
    return systems


class TranscribingFunction:
    """Calls `function(samples, sample_rate)` on each row or chunk."""

    def __init__(self, function: Callable[[np.ndarray, int], str]) -> None:
        self._function, self.name = function, getattr(function, "__name__", type(function).__name__)
        self.fingerprint: object = self.name, code_of(function)

    def require(self, origins: Sequence[Origin]) -> None:
        """It can be asked about any audio."""

    def text_for(self, audio: Audio, origin: Origin) -> OutsideText:
        text = self._function(audio.samples.numpy().copy(), audio.sample_rate)
        if not isinstance(text, str):
            raise EnsembleError(f"{self.name} must return a text, and returned {type(text).__name__} for {origin.id}.")
        return OutsideText(text)


class TranscriptFile:
    """Joins a file's transcripts to rows by id, by the recording's name, or where it has no ids by their order."""

    def __init__(self, file: Transcripts) -> None:
        self._file, self.name = file, str(file.path)
        self.fingerprint: object = [(entry.id, entry.text, entry.timed) for entry in file.entries]
        # NIST's formats have an entry for each channel or segment, and a chunk may need any of its recording's.
        by_recording: dict[str, list[Entry]] = {}
        for entry in file.entries:
            if entry.channel:
                by_recording.setdefault(entry.channel[0], []).append(entry)
        by_id = {entry.id: entry for entry in file.entries if entry.id}
        by_id |= {name: as_one_entry(entries) for name, entries in by_recording.items()}
        self._entries = list(by_id.values())
        self._indices = index_by_alias((name, entry.audio, *entry.aliases) for name, entry in by_id.items())
        self._indices |= {name: index for index, name in enumerate(by_id)}
        self._by_order: dict[tuple[str, str], Entry] = {}

    def require(self, origins: Sequence[Origin]) -> None:
        file, missing = self._file, [origin for origin in origins if not self._find(origin)]
        is_one_recording = not file.has_ids or file.format in OF_ONE_RECORDING
        if missing and len(origins) == 1 and is_one_recording:
            self._by_order[origins[0].id, origins[0].file] = as_one_entry(file.entries)
        elif missing and not file.has_ids and len(origins) == len(file.entries):
            self._by_order |= {(one.id, one.file): entry for one, entry in zip(origins, file.entries, strict=True)}
        elif missing and not file.has_ids:
            raise EnsembleError(
                f"{file.path} has {len(file.entries)} lines with no ids, and there are {len(origins)} utterances. Give "
                f"a line for each. If it has ids, name it as kaldi:{file.path}."
            )
        elif missing:
            raise EnsembleError(
                f"{file.path} has no transcript for {quote_ids([origin.id for origin in missing])}. Its first id is "
                f"'{file.entries[0].id}'. Give each one a text, which may be empty."
            )

    def text_for(self, audio: Audio, origin: Origin) -> OutsideText:
        if (found := self._find(origin)) is None:
            raise EnsembleError(f"{self._file.path} has no transcript for '{origin.id}'.")
        entry, is_longer = found
        if not (is_longer and entry.timed):
            return OutsideText(entry.text, is_longer)
        start, end = origin.start, origin.start + len(audio.samples) / audio.sample_rate
        near = [one for one in entry.timed if one.end > start - _MARGIN_SECONDS and one.start < end + _MARGIN_SECONDS]
        return OutsideText(Entry.of_timed(0, None, near).text, is_longer)

    def _find(self, origin: Origin) -> tuple[Entry, bool] | None:
        """An utterance's entry, and whether that is of a whole recording of which the utterance is a part."""
        is_row = origin.id != origin.file  # and not a chunk, which has its recording's name
        if (entry := self._by_order.get((origin.id, origin.file))) is not None:
            return entry, origin.is_part and not is_row
        if is_row and (index := self._indices.get(composed(origin.id))) is not None:
            return self._entries[index], False
        index = look_up(composed(origin.file), self._indices)
        return None if index is None else (self._entries[index], origin.is_part)
