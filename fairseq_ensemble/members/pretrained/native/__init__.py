"""Hugging Face models on the stacked engine, whose weights are read straight from their safetensors files."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.nn import functional

from ....runtime.int8 import Int8Cache, Int8Linear
from ....runtime.layers import AdaptableLinear, Linear, Projection
from ....runtime.weights import Parameters
from ....support.errors import EnsembleError
from ...stacked import LazyStackedModel

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

# A model that is saved without its head has no such prefix.
_BASE_MODEL = re.compile(r"^(model|transformer|wav2vec2|hubert)\.")
# Embeddings, and the output matrices that a config may tie to them.
_TIED = {"wte.weight": "lm_head.weight", "decoder.embed_tokens.weight": "proj_out.weight"}
_MOST_NUMBERS_KEPT = 2**14  # opening the file again for each norm and bias would take most of the loading
_TANH_GELU = partial(torch.ops.aten.gelu_.default, approximate="tanh")
# These all work in place.
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": torch.ops.aten.gelu_.default,
    "gelu_new": _TANH_GELU,
    "gelu_pytorch_tanh": _TANH_GELU,
    "relu": torch.relu_,
    "silu": partial(functional.silu, inplace=True),
}


def missing_weight(member: str, name: str) -> EnsembleError:
    """The error for a member whose files lack the weight `name`."""
    return EnsembleError(
        f"{member} lacks some of its weights, such as {name}, which would be random. "
        "Give a model that has been trained for this task."
    )


class StoredWeights:
    """The tensors in one member's safetensors files, by name, and their cached int8 forms."""

    def __init__(self, member: str, files: Sequence[Path]) -> None:
        self.member, self._cache = member, Int8Cache(files)
        self._locations: dict[str, tuple[Path, str]] = {}
        self._small: dict[str, Tensor] = {}
        try:
            for path in files:
                with safe_open(path, "pt") as file:
                    for key in file.offset_keys():
                        self._locations[name := _BASE_MODEL.sub("", key)] = path, key
                        if (tensor := file.get_tensor(key)).numel() <= _MOST_NUMBERS_KEPT:
                            self._small[name] = tensor.clone()
        except (SafetensorError, OSError) as error:
            raise EnsembleError(f"Cannot load the weights of {member}: {error}") from error

    def __contains__(self, name: str) -> bool:
        return name in self._locations

    def __getitem__(self, name: str) -> Tensor:
        """A large one is a view of the file. It takes memory only as it is read, and only until it is dropped."""
        if name not in self:
            raise missing_weight(self.member, name)
        if name in self._small:
            return self._small[name]
        path, key = self._locations[name]
        with safe_open(path, "pt") as file:
            return file.get_tensor(key)

    def quantized(
        self, name: str, read: Callable[[], tuple[Tensor, Tensor | None]], has_outliers: bool = False
    ) -> Int8Linear:
        """The int8 layer cached under `name`. `read` gives its weight and bias, and is called only on a miss."""
        linear = self._cache.read(name)
        if linear is None:
            linear = Int8Linear.of(*read(), has_outliers)
            self._cache.write(name, linear)
        return linear

    def quantize_layer(self, name: str, weight: Tensor, bias: Tensor | None) -> Int8Linear:
        """Quantises a loaded layer from a fresh view of the file, as transformers' would keep every page read."""
        key = f"{_BASE_MODEL.sub('', name)}.weight"

        def read() -> tuple[Tensor, Tensor | None]:
            is_same = key in self and self[key].shape[:2] == weight.shape and self[key][0].flatten().equal(weight[0])
            return self[key].flatten(1) if is_same else weight, bias

        return self.quantized(f"layer {name}", read)


class StoredModel(LazyStackedModel):
    """A Hugging Face model that the stacked engine runs from its files. Each architecture is a subclass."""

    model_types: ClassVar[tuple[str, ...]]
    activation_settings: ClassVar[tuple[str, ...]] = ()
    unsupported_settings: ClassVar[tuple[str, ...]] = ()
    is_int8 = False

    def __init__(self, spec: Any, stored: StoredWeights, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(device, dtype)
        self.spec, self.config, self.stored = spec, spec.config, stored
        # As in transformers, two stored matrices that differ are both used, whatever the config says.
        pairs = (pair for pair in _TIED.items() if all(name in stored for name in pair))
        if any(not stored[embedding].equal(stored[output]) for embedding, output in pairs):
            self.config.tie_word_embeddings = False

    @classmethod
    def why_unsupported(cls, config: "PreTrainedConfig") -> str | None:
        """Why the stacked engine cannot run a model with this config, or None if it can."""
        for name in cls.activation_settings:
            if getattr(config, name) not in ACTIVATIONS:
                return f"its {name} is {getattr(config, name)}"
        return next((f"it uses {name}" for name in cls.unsupported_settings if getattr(config, name, None)), None)


class StoredParameters(Parameters):
    """Reads and stacks the parameters of several stored models. `is_transposed` is for GPT-2's matrices."""

    def __init__(self, models: Sequence[StoredModel], epsilon: float, is_transposed: bool = False) -> None:
        self._stored, self._placement = [model.stored for model in models], models[0].placement
        self._is_int8 = models[0].is_int8
        self._adapted = {_BASE_MODEL.sub("", layer): layer for model in models for layer in model.spec.adapted_layers}
        self._epsilon, self._is_transposed = epsilon, is_transposed

    def __contains__(self, name: str) -> bool:
        return name in self._stored[0]

    def tensor(self, name: str) -> Tensor:
        return self._stack(lambda stored: stored[name])

    def epsilon(self, path: str) -> float:
        return self._epsilon

    def linear(self, *paths: str, has_outliers: bool = True) -> Projection:
        projection = self._projection(paths, self._is_transposed, has_outliers)
        if self._adapted.keys().isdisjoint(paths):
            return projection
        return AdaptableLinear(projection, tuple(self._adapted.get(path, path) for path in paths))

    def float_linear(self, path: str) -> Linear:
        """A projection that stays in floating point, being too small to gain from int8 or too sensitive."""
        return self._in_float(partial(_weight_and_bias, paths=[path], is_transposed=False))

    def vocabulary(self, path: str, output_path: str, is_tied: bool) -> tuple[Tensor, Projection]:
        """The embeddings, and the output layer. Either name may hold a tied matrix."""
        path = output_path if is_tied and f"{path}.weight" not in self else path
        is_lookup_only = self._is_int8 and len(self._stored) == 1  # then only the rows in use leave the disk
        embeddings = self._stored[0][f"{path}.weight"][None] if is_lookup_only else self.tensor(f"{path}.weight")
        if is_tied and not self._is_int8:
            return embeddings, Linear(embeddings, None)
        return embeddings, self._projection([path if is_tied else output_path], is_transposed=False)

    def _projection(self, paths: Sequence[str], is_transposed: bool, has_outliers: bool = False) -> Linear | Int8Linear:
        read = partial(_weight_and_bias, paths=paths, is_transposed=is_transposed)
        if not self._is_int8:
            return self._in_float(read)
        layers = [stored.quantized(" ".join(paths), partial(read, stored), has_outliers) for stored in self._stored]
        if len(layers) == 1:
            return layers[0]
        values, terms = torch.cat([layer.values for layer in layers]), torch.cat([layer.terms for layer in layers])
        return replace(layers[0], values=values, terms=terms)

    def _in_float(self, read: Callable[[StoredWeights], tuple[Tensor, Tensor]]) -> Linear:
        pairs = {stored: read(stored) for stored in self._stored}
        weight, bias = self._stack(lambda stored: pairs[stored][0]), self._stack(lambda stored: pairs[stored][1])
        return Linear(weight, bias[:, None])

    def _stack(self, read: Callable[[StoredWeights], Tensor]) -> Tensor:
        stacked = self._placement.new_empty(len(self._stored), *read(self._stored[0]).shape)
        for row, stored in zip(stacked, self._stored, strict=True):
            if (tensor := read(stored)).shape != row.shape:
                raise EnsembleError(f"The weights of {stored.member} do not have the sizes that its config gives.")
            row.copy_(tensor)
        return stacked


def _weight_and_bias(stored: StoredWeights, paths: Sequence[str], is_transposed: bool) -> tuple[Tensor, Tensor]:
    """Layers' joined weights [outputs, inputs] and biases. A convolution's inputs are a window, frame after frame."""
    weights, biases = [], []
    for path in paths:
        weight = stored[f"{path}.weight"]
        weights.append(weight.mT if is_transposed else weight.movedim(1, -1).flatten(1))
        biases.append(stored[f"{path}.bias"] if f"{path}.bias" in stored else weight.new_zeros(len(weights[-1])))
    return weights[0] if len(weights) == 1 else torch.cat(weights), torch.cat(biases)
