"""NeMo's manifests: JSON lines with `audio_filepath`, `text`, `duration` and any `offset`."""

import math
from collections.abc import Iterator
from pathlib import Path

from ...support.errors import EnsembleError
from ..locations import join_location
from ..manifest import Utterance
from ..tables import as_cells, json_objects, read_text
from .records import as_utterance, find_audio, reading_record


def find_subsets(source: Path) -> dict[str, Iterator[Utterance]]:
    """A subset for the file, or for each JSON file in the folder."""
    paths = sorted([*source.glob("*.json"), *source.glob("*.jsonl")]) if source.is_dir() else [source]
    if not paths:
        raise EnsembleError(f"{source} has no NeMo manifests, which are named *.json or *.jsonl.")
    return {path.stem: _read_manifest(path) for path in paths}


def _read_manifest(path: Path) -> Iterator[Utterance]:
    for line, record in json_objects(read_text(path), path):
        origin, cells = f"{path}, line {line}", as_cells(record)
        with reading_record(origin):
            file = cells.get("audio_filename") or cells["audio_filepath"]
            start = float(cells.get("offset") or 0)
            span = start, start + (float(cells.get("duration") or 0) or math.inf)
            if "text" not in cells and "text_filepath" in cells:
                cells["text"] = read_text(path.parent / cells.pop("text_filepath"))
            elif "text" not in cells and "normalized_text" in cells:
                cells["text"] = cells.pop("normalized_text")
            name = join_location(file, span) if start else file
            utterance = as_utterance(name, join_location(find_audio(file, path), span), cells, origin)
        yield utterance
