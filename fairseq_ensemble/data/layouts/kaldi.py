"""Kaldi's data folders: wav.scp, and any of segments, text and utt2spk."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from ...support.errors import EnsembleError
from ..locations import join_location
from ..manifest import Utterance, prefix_errors
from ..tables import read_text
from .commands import file_and_channel
from .records import find_audio

_SEGMENT = re.compile(r"(\S+)\s+{0}\s+{0}(?:\s+(\d+))?".format(r"(-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)"))
_Entries = dict[str, tuple[str, str]]  # by id: the rest of its line, and the file and line for messages


def find_subsets(source: Path) -> dict[str, Iterator[Utterance]]:
    """A subset for the folder, or else for each one in it that has a wav.scp."""
    lists = sorted(source.glob("wav.scp")) or sorted(source.glob("*/wav.scp"))
    if not lists:
        raise EnsembleError(f"{source} is not a Kaldi data folder, or a folder of them: it has no wav.scp.")
    return {path.parent.name: _read_folder(path.parent) for path in lists}


def _read_folder(folder: Path) -> Iterator[Utterance]:
    recordings = _read_entries(folder / "wav.scp")
    has_segments = (folder / "segments").exists()
    utterances = _read_entries(folder / "segments") if has_segments else recordings
    texts, speakers = (_read_labels(folder / name, utterances) for name in ("text", "utt2spk"))
    for name, (entry, origin) in utterances.items():
        if has_segments:
            location = _segment_location(entry, origin, recordings, folder)
        else:
            file, channel = _recording(entry, origin, folder)
            location = join_location(file, None, channel)
        yield Utterance(name, location, 0, texts.get(name), speakers.get(name, ""), origin=origin)


def _recording(entry: str, origin: str, folder: Path) -> tuple[str, int | None]:
    with prefix_errors(origin):
        file, channel = file_and_channel(entry) if entry.endswith("|") else (entry, None)
        return find_audio(file, folder / "wav.scp"), channel


def _segment_location(entry: str, origin: str, recordings: _Entries, folder: Path) -> str:
    if not (match := _SEGMENT.fullmatch(entry)):
        raise EnsembleError(f"{origin}: give an id, a recording's id, a start and an end, and any channel from 0.")
    if match[1] not in recordings:
        raise EnsembleError(f"{origin}: wav.scp has no recording '{match[1]}'.")
    file, channel = _recording(*recordings[match[1]], folder)
    start, end = float(match[2]), float(match[3])
    if channel is None and match[4]:
        channel = int(match[4]) + 1
    with prefix_errors(origin):
        return join_location(file, (start, math.inf if end == -1 else end), channel)


def _read_labels(path: Path, utterances: _Entries) -> dict[str, str]:
    """A file that, if it is there, has a line for each utterance and for no other."""
    if not path.exists():
        return {}
    labels = _read_entries(path)
    for name, (_, origin) in (utterances | labels).items():
        if name not in labels or name not in utterances:
            lack = "has no audio" if name in labels else f"is not in {path}"
            raise EnsembleError(f"{origin}: '{name}' {lack}. Kaldi's utils/fix_data_dir.sh removes such utterances.")
    return {name: label for name, (label, _) in labels.items()}


def _read_entries(path: Path) -> _Entries:
    entries: _Entries = {}
    for number, line in enumerate(re.split(r"\r\n?|\n", read_text(path)), 1):
        if fields := line.split(maxsplit=1):
            name, origin = fields[0], f"{path}, line {number}"
            if name in entries:
                raise EnsembleError(f"{origin}: the id '{name}' is already used at {entries[name][1]}.")
            entries[name] = "".join(fields[1:]).strip(), origin
    return entries
