"""int8 for any torch model, by replacing its linear layers in place."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.utils._pytree import tree_map_only

from .heap import release_freed_memory
from .int8 import Int8Linear
from .operations import windows

# (a layer's name, its weight [outputs, inputs], its bias) -> the same in int8
Quantizer = Callable[[str, Tensor, Tensor | None], Int8Linear]
_NARROWEST = 16  # raw features and small heads gain nothing
# Classes are named and not imported, because fairseq is optional.
_SUBSAMPLERS = {
    "fairseq.models.speech_to_text.s2t_transformer.Conv1dSubsampler",
    "fairseq.models.speech_to_text.modules.convolution.Conv1dSubsampler",  # its home on fairseq's main branch
    __name__.partition(".")[0] + ".models.asr_transformer.Subsampler",
}
_FAIRSEQ_ENCODER_LAYERS = {"fairseq.modules.transformer_layer.TransformerEncoderLayerBase"}


class _FloatView(Tensor):
    """An int8 layer's `weight`, for code that reads it. Its type and shape cost nothing, and any use converts it."""

    linear: Int8Linear
    __torch_function__: Any = torch._C._disabled_torch_function_impl

    @classmethod
    def of(cls, linear: Int8Linear) -> Tensor:
        view = Tensor._make_wrapper_subclass(cls, (linear.outputs, linear.inputs), dtype=torch.float32)
        view.linear = linear
        return view

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, function: Callable[..., object], types: object, arguments: tuple = (), options: dict | None = None
    ) -> object:
        arguments, options = tree_map_only(cls, lambda view: view.linear.dequantized()[0], (arguments, options or {}))
        return function(*arguments, **options)


class Int8Module(nn.Module):
    """An int8 linear layer, or with `is_convolution` a convolution that is one frame wide."""

    def __init__(self, linear: Int8Linear, has_bias: bool, is_convolution: bool) -> None:
        super().__init__()
        self.in_features, self.out_features = linear.inputs, linear.outputs
        self.values = nn.Parameter(linear.values[0], requires_grad=False)
        self.terms = nn.Parameter(linear.terms[0], requires_grad=False)
        self._has_bias, self._is_convolution = has_bias, is_convolution

    @property
    def _linear(self) -> Int8Linear:
        return Int8Linear(self.values[None], self.terms[None], self.in_features)

    @property
    def weight(self) -> Tensor:
        return _FloatView.of(self._linear)

    @property
    def bias(self) -> Tensor | None:
        return self.terms[2] if self._has_bias else None

    def forward(self, x: Tensor) -> Tensor:
        x = x.mT if self._is_convolution else x
        out = self._linear(x.reshape(1, -1, x.size(-1))).view(*x.shape[:-1], self.out_features)
        return out.mT if self._is_convolution else out


class _Int8Convolution(nn.Module):
    """A linear layer over windows of frames."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.linear = Int8Module(Int8Linear.of(layer.weight.mT.flatten(1), layer.bias), layer.bias is not None, False)
        (self._size,), (self._stride,), (self._padding,) = layer.kernel_size, layer.stride, layer.padding

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(windows(pad(x.mT, (0, 0, self._padding, self._padding)), self._size, self._stride)).mT


def quantize_linear_layers(model: nn.Module, quantizer: Quantizer | None = None) -> None:
    """Replace the model's linear layers and later subsampling convolutions with int8 ones, in place."""
    drop_unused_copies(model)
    for subsampler in _instances_of(_SUBSAMPLERS, model):
        for index in range(1, len(subsampler.conv_layers)):  # the first reads raw features
            subsampler.conv_layers[index] = _Int8Convolution(subsampler.conv_layers[index])
    for name in [name for name, _ in model.named_modules(remove_duplicate=False)]:
        layer: Any = model.get_submodule(name)
        weight = _matrix_of(layer)
        if weight is not None and min(weight.shape) >= _NARROWEST:
            linear = quantizer(name, weight, layer.bias) if quantizer else Int8Linear.of(weight, layer.bias)
            quantized = Int8Module(linear, layer.bias is not None, type(layer) is nn.Conv1d)
            quantized._forward_hooks = layer._forward_hooks  # which add an adapter's updates
            model.set_submodule(name, quantized)
    release_freed_memory()


def _instances_of(class_names: set[str], model: nn.Module) -> list[Any]:
    """The model's modules whose class, or one of its bases, has one of these qualified names."""
    return [
        module
        for module in model.modules()
        if any(f"{base.__module__}.{base.__name__}" in class_names for base in type(module).__mro__)
    ]


def _matrix_of(layer: nn.Module) -> Tensor | None:
    """A layer's [outputs, inputs], if it has one. By exact class, since a subclass or a hook may compute anything."""
    if layer._forward_pre_hooks:
        return None
    if type(layer) is nn.Conv1d and (layer.kernel_size, layer.stride, layer.groups) == ((1,), (1,), 1):
        return layer.weight[:, :, 0] if layer.padding == (0,) else None
    return layer.weight if type(layer) is nn.Linear else None


def drop_unused_copies(model: nn.Module) -> None:
    """Free the copy of each encoder weight that fairseq 0.12.2 keeps, for a fast path that no longer runs."""
    for layer in _instances_of(_FAIRSEQ_ENCODER_LAYERS, model):
        for name, copy in layer.named_parameters(recurse=False):
            if name.endswith(("_weight", "_bias")):
                copy.data = copy.new_zeros(()).expand_as(copy)
    release_freed_memory()
