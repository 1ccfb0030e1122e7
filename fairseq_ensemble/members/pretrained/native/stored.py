"""A model's safetensors files, read one tensor at a time so that float32 never has to fit in memory beside int8."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from ....errors import EnsembleError
from ...stacked.int8 import Int8Linear
from .int8_cache import Int8Cache

# A model that is saved without its head has no such prefix.
_BASE_MODEL = re.compile(r"^(model|transformer|wav2vec2|hubert)\.")


def missing_weight(member: str, name: str) -> EnsembleError:
    return EnsembleError(
        f"{member} lacks some of its weights, such as {name}, which would be random. "
        "Give a model that has been trained for this task."
    )


class StoredWeights:
    def __init__(self, member: str, files: Sequence[Path]) -> None:
        self.member, self._cache = member, Int8Cache(files)
        self._places: dict[str, tuple[Path, str]] = {}
        try:
            for path in files:
                with safe_open(path, "pt") as file:
                    self._places |= {_BASE_MODEL.sub("", key): (path, key) for key in file.offset_keys()}
        except (SafetensorError, OSError) as error:
            raise EnsembleError(f"Cannot load the weights of {member}: {error}") from error

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def __getitem__(self, name: str) -> Tensor:
        """A view of the file. It takes memory only as it is read, and only until it is dropped."""
        if name not in self:
            raise missing_weight(self.member, name)
        path, key = self._places[name]
        with safe_open(path, "pt") as file:
            return file.get_tensor(key)

    def quantized(self, name: str, read: Callable[[], tuple[Tensor, Tensor | None]]) -> Int8Linear:
        """`read` gives the weight and the bias, and is called only if they are not in the cache under `name`."""
        linear = self._cache.read(name)
        if linear is None:
            self._cache.write(name, linear := Int8Linear.of(*read()))
        return linear

    def quantize_layer(self, name: str, weight: Tensor, bias: Tensor | None) -> Int8Linear:
        """A layer that transformers has loaded. Its view of the file would keep every page that is read."""
        key = f"{_BASE_MODEL.sub('', name)}.weight"

        def read() -> tuple[Tensor, Tensor | None]:
            is_same = key in self and self[key].shape[:2] == weight.shape and self[key][0].flatten().equal(weight[0])
            return self[key].flatten(1) if is_same else weight, bias

        return self.quantized(f"layer {name}", read)
