"""Quantised matrices, kept between runs."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from ..caches import cache_entry, remove_other_versions
from ..errors import EnsembleError
from ..files import digest, replacing
from .int8 import Int8Linear, method

FORMAT = 4
FEWEST_WEIGHTS = 2**18  # a smaller matrix is rounded as quickly as it is read


class Int8Cache:
    """A folder for the latest state of a model's files, with a file for each matrix."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._paths = [path.resolve() for path in files]
        self._stamps = [(path.stat().st_size, path.stat().st_mtime_ns) for path in files]

    @cached_property
    def _folder(self) -> Path | None:
        folder = cache_entry(f"int8-v{FORMAT}-{digest(self._paths, method().sums_pairs)}", digest(self._stamps))
        if folder is not None:
            remove_other_versions(folder)
        return folder

    def read(self, name: str) -> Int8Linear | None:
        """The matrix stored under `name`, or None if it is missing or damaged."""
        if self._folder is None:
            return None
        with (
            suppress(OSError, SafetensorError, KeyError, ValueError),
            safe_open(self._folder / digest(name), "pt") as file,
        ):
            values, terms = (file.get_tensor(key).clone() for key in ("values", "terms"))  # so that rows are aligned
            linear = Int8Linear(values, terms, *(int(file.metadata()[key]) for key in ("inputs", "parts")))
            return linear if file.metadata()["checksum"] == _checksum(linear) else None
        return None

    def write(self, name: str, linear: Int8Linear) -> None:
        """Store a matrix under `name`, unless it is small. A failure to write is ignored."""
        if self._folder is not None and linear.values.numel() >= FEWEST_WEIGHTS:
            metadata = {"inputs": str(linear.inputs), "parts": str(linear.parts), "checksum": _checksum(linear)}
            with suppress(EnsembleError, SafetensorError), replacing(self._folder / digest(name)) as scratch:
                save_file({"values": linear.values, "terms": linear.terms}, scratch, metadata)


def _checksum(linear: Int8Linear) -> str:
    """A plain sum finds zeros and flipped bits in the values, in a fifth of the time of a CRC."""
    sums = int(linear.values.view(torch.int64).sum()), zlib.crc32(linear.terms.numpy().data)
    return " ".join(map(str, (linear.inputs, linear.parts, *sums)))
