"""Stacking fairseq's models. They keep views into the stacked weights, so nothing is held twice."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import torch
from fairseq.models import FairseqEncoderDecoderModel
from torch import Tensor, nn

from ...runtime.heap import release_freed_memory
from ...runtime.int8 import Int8Linear
from ...runtime.int8_modules import Int8Module, drop_unused_copies
from ...runtime.layers import Convolution, Layer, Linear, Norm, Projection
from ...runtime.weights import Parameters, Weights
from .support import encoder_layers, halvings, layer_style


def stack_weights(models: Sequence[FairseqEncoderDecoderModel], with_ctc: bool) -> Weights:
    """Stacks the weights of fairseq models of one shape, with their CTC heads if `with_ctc`."""
    for model in models:
        drop_unused_copies(model)
    params, decoder = _ModuleParameters(models), models[0].decoder
    embeddings = params.tensor("decoder.embed_tokens.weight")
    is_tied = all(model.decoder.output_projection.weight is model.decoder.embed_tokens.weight for model in models)
    is_learned = isinstance(decoder.embed_positions, nn.Embedding)
    encoder = "encoder.transformer_layers" if halvings(models[0]) else "encoder.layers"
    return Weights(
        encoder_layers=[params.whole_layer(f"{encoder}.{index}") for index in range(len(encoder_layers(models[0])))],
        encoder_norm=params.optional_norm("encoder.layer_norm"),
        ctc_head=params.linear("encoder.ctc_proj") if with_ctc else None,
        embeddings=embeddings,
        embedding_scale=decoder.embed_scale,
        embedding_norm=params.optional_norm("decoder.layernorm_embedding"),
        learned_positions=params.tensor("decoder.embed_positions.weight") if is_learned else None,
        first_position=decoder.padding_idx + 1,
        decoder_layers=[params.whole_layer(f"decoder.layers.{index}") for index in range(len(decoder.layers))],
        decoder_norm=params.optional_norm("decoder.layer_norm"),
        output=Linear(embeddings, None) if is_tied else params.linear("decoder.output_projection"),
    )


class _ModuleParameters(Parameters):
    def __init__(self, models: Sequence[FairseqEncoderDecoderModel]) -> None:
        self._models = models

    def _first(self, path: str) -> Any:
        return attrgetter(path)(self._models[0])

    def tensor(self, name: str) -> Tensor:
        return self._stack([name])

    def linear(self, *paths: str) -> Projection:
        def stacked(name: str, along: int = 0) -> Tensor:
            return self._stack([f"{path}.{name}" for path in paths], along)

        if isinstance(first := self._first(paths[0]), Int8Module):
            return Int8Linear(stacked("values"), stacked("terms", along=1), first.in_features)
        return Linear(stacked("weight"), None if first.bias is None else stacked("bias")[:, None])

    def epsilon(self, path: str) -> float:
        return self._first(path).eps

    def optional_norm(self, path: str) -> Norm | None:
        """The layer norm at `path`, or None if the models have none there."""
        return None if self._first(path) is None else self.norm(path)

    def whole_layer(self, path: str) -> Layer:
        """The Transformer layer at `path`, with its convolution if it has one."""
        release_freed_memory()
        module = self._first(path)
        layer = self.layer(path, layer_style(module), reads_source=path.startswith("decoder"))
        if getattr(module, "convolution", None) is not None:
            layer.convolution = Convolution(
                self.norm(f"{path}.convolution.layer_norm"),
                self.linear(f"{path}.convolution.gate"),
                self.tensor(f"{path}.convolution.depthwise.weight"),
                self.tensor(f"{path}.convolution.depthwise.bias"),
                self.linear(f"{path}.convolution.out_proj"),
            )
        return layer

    def _stack(self, names: list[str], along: int = 0) -> Tensor:
        """Joins each model's parameters along a dimension, stacks the models, and frees the originals."""
        parameters = [[attrgetter(name)(model) for name in names] for model in self._models]
        joined = torch.cat(parameters[0], along)
        stacked = joined.new_empty(len(parameters), *joined.shape)
        for row, originals in zip(stacked, parameters, strict=True):
            for view, parameter in zip(row.chunk(len(names), along), originals, strict=True):
                parameter.data = view.copy_(parameter.detach())
        return stacked
