"""Lhotse's manifests: cuts, or supervisions beside their recordings. Each supervision becomes an utterance."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...support.errors import EnsembleError
from ..locations import Span, file_of, join_location
from ..manifest import Utterance
from ..tables import as_cells, json_objects, read_text
from .commands import file_and_channel
from .records import as_utterance, find_audio, reading_record

_Record = dict[str, Any]
_KIND = re.compile(r"[_.-]?(?:cuts|supervisions)[_.-]?")


def find_subsets(source: Path) -> dict[str, Iterator[Utterance]]:
    """A subset for the file, or for each of the folder's cuts, or else its supervisions. ami_cuts_dev is `dev`."""
    if source.is_dir():
        paths = sorted(source.glob("*cuts*.json*")) or sorted(source.glob("*supervisions*.json*"))
    else:
        paths = [source if "cuts" in source.name else _sibling(source, "recordings", "supervisions")]
    if not paths:
        raise EnsembleError(f"{source} has no Lhotse manifests, such as cuts_dev.jsonl.gz or supervisions_dev.jsonl.")
    by_name: dict[str, Path] = {}
    for path in paths:
        parts = _KIND.split(path.name.partition(".json")[0], maxsplit=1)
        name = parts[-1] or parts[0] or path.parent.name
        if by_name.setdefault(name, path) != path:
            raise EnsembleError(f"{by_name[name]} and {path} would both be the subset {name}. Rename one, or give one.")
    return {name: _read_manifest(path) for name, path in by_name.items()}


def _sibling(path: Path, kind: str, other_kind: str) -> Path:
    return path.with_name(path.name.replace(kind, other_kind))


def _read_manifest(path: Path) -> Iterator[Utterance]:
    recordings, seen = {}, set()
    if (recordings_path := _sibling(path, "supervisions", "recordings")) != path and "cuts" not in path.name:
        recordings = {
            str(item.get("id")): item for _, item in json_objects(read_text(recordings_path), recordings_path)
        }
    for line, record in json_objects(read_text(path), path):
        origin = f"{path}, line {line}"
        with reading_record(origin):
            if "recording_id" not in record:
                rows = _rows_of_cut(record, path, origin)
            elif record["recording_id"] in recordings:
                rows = [_row(record, recordings[record["recording_id"]], 0, path, origin)]
            else:
                raise EnsembleError(f"no manifest of recordings beside it has '{record['recording_id']}'.")
        for row in rows:
            # A supervision is repeated in every cut that it overlaps.
            if (key := (row.id, row.text, file_of(row.audio))) not in seen:
                seen.add(key)
                yield row


def _rows_of_cut(cut: _Record, path: Path, origin: str) -> list[Utterance]:
    if "recording" not in cut:
        raise EnsembleError(
            f"this {cut.get('type', 'record')} has no single recording. Give cuts from before they were mixed or "
            "padded, with their recordings, or write their audio with Lhotse's save_audios."
        )
    whole = {"id": cut["id"], "start": 0, "duration": cut["duration"], "channel": cut["channel"]}
    return [_row(part, cut["recording"], cut["start"], path, origin) for part in cut.get("supervisions") or [whole]]


def _row(supervision: _Record, recording: _Record, offset: float, path: Path, origin: str) -> Utterance:
    start = round(float(offset) + float(supervision["start"]), 6)  # or it could be a hair below 0
    span = start, start + float(supervision["duration"])
    location = _location(recording, span, supervision.get("channel", 0), path)
    fields = {key: value for key, value in supervision.items() if key not in ("recording_id", "channel")}
    return as_utterance(supervision["id"], location, as_cells((supervision.get("custom") or {}) | fields), origin)


def _location(recording: _Record, span: Span, channel_ids: int | list[int], path: Path) -> str:
    if changes := [change["name"] for change in recording.get("transforms") or () if change["name"] != "Resample"]:
        raise EnsembleError(f"its recording has the transform {changes[0]}. Give the manifest from before that.")
    wanted = sorted(channel_ids) if isinstance(channel_ids, list) else [channel_ids]
    source = next((item for item in recording["sources"] if set(wanted) <= set(item["channels"])), None)
    if source is None or 1 < len(wanted) < len(source["channels"]):
        raise EnsembleError(f"the channels {wanted} are neither one channel of its recording, nor all of one file's.")
    if source["type"] not in ("file", "command"):
        raise EnsembleError(f"its recording's source is of the type '{source['type']}'. Save the audio as files.")
    file, channel = file_and_channel(source["source"]) if source["type"] == "command" else (source["source"], None)
    if len(wanted) < len(source["channels"]):
        channel = source["channels"].index(wanted[0]) + 1
    return join_location(find_audio(file, path), span, channel)
