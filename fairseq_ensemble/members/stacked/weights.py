"""The members' weights, stacked along a first dimension. The members keep views into them, so nothing is held twice."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from operator import attrgetter
from typing import Any, TypeVar

import torch
from fairseq.modules import SinusoidalPositionalEmbedding
from fairseq.modules.transformer_layer import TransformerDecoderLayerBase
from torch import Tensor, nn

from .heap import release_freed_memory
from .layers import Convolution, CrossAttention, Layer, Linear, Norm
from .support import encoder_layers, layer_style

Stacked = TypeVar("Stacked")


@dataclass
class Weights:
    encoder_layers: list[Layer]
    encoder_norm: Norm | None
    ctc_head: Linear | None
    embeddings: Tensor  # [members, vocabulary, width]
    embedding_scale: float
    embedding_norm: Norm | None
    learned_positions: Tensor | None
    pad: int
    decoder_layers: list[Layer]
    decoder_norm: Norm | None
    output: Linear

    def positions(self, steps: int) -> Tensor:
        """The decoder's position embeddings, [members or 1, steps, width]. fairseq counts from the pad index."""
        first = self.pad + 1
        if self.learned_positions is None:
            table = SinusoidalPositionalEmbedding.get_embedding(first + steps, self.embeddings.size(2), self.pad)
            return table[None, first:].to(self.embeddings)
        return self.learned_positions[:, (first + torch.arange(steps)).clamp_max(self.learned_positions.size(1) - 1)]


def of_members(stacked: Stacked, members: slice) -> Stacked:
    """The same structure, with views of some members' weights."""
    value: Any = stacked
    if isinstance(value, Tensor):
        value = value[members]
    elif isinstance(value, list):
        value = [of_members(item, members) for item in value]
    elif is_dataclass(value) and not isinstance(value, type):
        value = replace(value, **{f.name: of_members(getattr(value, f.name), members) for f in fields(value)})
    return value


def stack_weights(models: Sequence[Any], with_ctc: bool) -> Weights:
    for model in models:
        _drop_unused_copies(model)
    decoder = models[0].decoder
    embeddings = _stack(models, "decoder.embed_tokens.weight")
    is_tied = all(model.decoder.output_projection.weight is model.decoder.embed_tokens.weight for model in models)
    is_learned = isinstance(decoder.embed_positions, nn.Embedding)
    return Weights(
        encoder_layers=[_layer(layers) for layers in zip(*map(encoder_layers, models), strict=True)],
        encoder_norm=_optional_norm(models, "encoder.layer_norm"),
        ctc_head=_linear(models, "encoder.ctc_proj") if with_ctc else None,
        embeddings=embeddings,
        embedding_scale=decoder.embed_scale,
        embedding_norm=_optional_norm(models, "decoder.layernorm_embedding"),
        learned_positions=_stack(models, "decoder.embed_positions.weight") if is_learned else None,
        pad=decoder.padding_idx,
        decoder_layers=[_layer(layers) for layers in zip(*(model.decoder.layers for model in models), strict=True)],
        decoder_norm=_optional_norm(models, "decoder.layer_norm"),
        output=Linear(embeddings if is_tied else _stack(models, "decoder.output_projection.weight"), None),
    )


def _drop_unused_copies(model: Any) -> None:
    """fairseq 0.12.2 keeps a copy of each encoder weight, for a fast path that no longer runs."""
    for layer in encoder_layers(model):
        for name, copy in layer.named_parameters(recurse=False):
            if name.endswith(("_weight", "_bias")):
                copy.data = copy.new_zeros(()).expand_as(copy)
    release_freed_memory()


def _layer(layers: Sequence[Any]) -> Layer:
    release_freed_memory()
    convolution = cross_attention = None
    if getattr(layers[0], "convolution", None) is not None:
        convolution = Convolution(
            _norm(layers, "convolution.layer_norm"),
            _linear(layers, "convolution.gate"),
            _stack(layers, "convolution.depthwise.weight"),
            _stack(layers, "convolution.depthwise.bias"),
            _linear(layers, "convolution.out_proj"),
        )
    if isinstance(layers[0], TransformerDecoderLayerBase):
        cross_attention = CrossAttention(
            _norm(layers, "encoder_attn_layer_norm"),
            _linear(layers, "encoder_attn.q_proj"),
            _linear(layers, "encoder_attn.k_proj", "encoder_attn.v_proj"),
            _linear(layers, "encoder_attn.out_proj"),
        )
    return Layer(
        layers[0].self_attn.num_heads,
        *layer_style(layers[0]),
        attention_norm=_norm(layers, "self_attn_layer_norm"),
        query_key_value=_linear(layers, "self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
        attention_output=_linear(layers, "self_attn.out_proj"),
        feed_forward_norm=_norm(layers, "final_layer_norm"),
        expand=_linear(layers, "fc1"),
        contract=_linear(layers, "fc2"),
        convolution=convolution,
        cross_attention=cross_attention,
    )


def _linear(owners: Sequence[Any], *paths: str) -> Linear:
    """One projection, or several fused into one."""
    weight, bias = (_stack(owners, *(f"{path}.{name}" for path in paths)) for name in ("weight", "bias"))
    return Linear(weight, bias[:, None])


def _norm(owners: Sequence[Any], path: str) -> Norm:
    gain, bias = (_stack(owners, f"{path}.{name}")[:, None] for name in ("weight", "bias"))
    return Norm(gain, bias, attrgetter(path)(owners[0]).eps)


def _optional_norm(owners: Sequence[Any], path: str) -> Norm | None:
    return None if attrgetter(path)(owners[0]) is None else _norm(owners, path)


def _stack(owners: Sequence[Any], *paths: str) -> Tensor:
    """Join each owner's parameters along their first dimension, stack the owners, and free the originals."""
    parameters = [[attrgetter(path)(owner) for path in paths] for owner in owners]
    first = parameters[0][0]
    stacked = first.new_empty(len(owners), len(paths) * len(first), *first.shape[1:])
    for row, own in zip(stacked, parameters, strict=True):
        for view, parameter in zip(row.chunk(len(paths)), own, strict=True):
            parameter.data = view.copy_(parameter.detach())
    return stacked
