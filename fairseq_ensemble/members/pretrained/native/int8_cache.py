"""Quantised matrices, kept between runs. The cache only saves time, so a fault in it is passed over."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from ....caches import cache_folder
from ....errors import EnsembleError
from ....files import remove_abandoned_scratch, replacing
from ...stacked.int8 import Int8Linear, method

FORMAT = 1
FEWEST_WEIGHTS = 2**18  # a smaller matrix is rounded as quickly as it is read


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]


class Int8Cache:
    """A folder for each state of a model's files, with a file for each matrix."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._stamps = [(path.resolve(), path.stat().st_size, path.stat().st_mtime_ns) for path in files]

    def _path(self, name: str) -> Path:
        folder = cache_folder() / f"int8-v{FORMAT}" / _digest((self._stamps, method().largest_weight))
        return folder / f"{_digest(name)}.safetensors"

    def read(self, name: str) -> Int8Linear | None:
        with suppress(OSError, SafetensorError), safe_open(self._path(name), "pt") as file:
            values, terms = (file.get_tensor(key).clone() for key in ("values", "terms"))  # so that rows are aligned
            return Int8Linear(values, terms, int(file.metadata()["inputs"]))
        return None

    def write(self, name: str, linear: Int8Linear) -> None:
        if linear.values.numel() >= FEWEST_WEIGHTS:
            remove_abandoned_scratch(self._path(name))
            with suppress(EnsembleError, SafetensorError), replacing(self._path(name)) as scratch:
                save_file({"values": linear.values, "terms": linear.terms}, scratch, {"inputs": str(linear.inputs)})
