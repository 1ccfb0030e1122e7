"""Hugging Face's AudioFolder: recordings, and a metadata.csv or metadata.jsonl that lists them by `file_name`."""

import re
from pathlib import Path

from ...support.errors import EnsembleError
from ..locations import locate_audio
from ..manifest import Utterance
from ..tables import as_cells, json_objects, read_table, read_text
from .records import as_utterance, reading_record

_METADATA = ("metadata.csv", "metadata.jsonl")
_SPLIT = re.compile(r"(?<![a-z])(train(ing)?|val(id(ation)?)?|dev|test(ing)?|eval(uation)?)(?![a-z])")


def find_subsets(source: Path) -> dict[str, list[Utterance]]:
    """A row's subset is the first folder below `source` that is named as a split, or else its metadata's folder."""
    paths = sorted(path for depth in ("", "*/", "*/*/") for name in _METADATA for path in source.glob(depth + name))
    subsets: dict[str, list[Utterance]] = {}
    for path in paths:
        if path.suffix == ".csv":
            rows = read_table(path, ["file_name", "audio_file_name"], ",;\t")
        else:
            rows = ((line, as_cells(record)) for line, record in json_objects(read_text(path), path))
        for line, cells in rows:
            origin = f"{path}, line {line}"
            with reading_record(origin):
                file = cells.pop("audio_file_name", "") or cells["file_name"]
                location = locate_audio(file, [path.parent])
            name = path.parent.relative_to(source) / file.replace("\\", "/")
            folders = () if name.is_absolute() else name.parent.parts
            subset = next(filter(_SPLIT.search, folders), path.parent.name)
            subsets.setdefault(subset, []).append(as_utterance(name.as_posix(), location, cells, origin))
    if not subsets:
        raise EnsembleError(f"{source} is not a folder with rows in a {' or '.join(_METADATA)}, or a folder of them.")
    return subsets
