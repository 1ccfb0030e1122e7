"""The members' weights, stacked along a first dimension, and how a Transformer's are found by name."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from .layers import CrossAttention, Layer, Norm, Projection

Stacked = TypeVar("Stacked")


@dataclass
class Weights:
    """The weights of a group of Transformers of one shape, stacked by member."""

    embeddings: Tensor  # [members, vocabulary, width]
    learned_positions: Tensor | None
    decoder_layers: list[Layer]
    decoder_norm: Norm | None
    output: Projection
    encoder_layers: list[Layer] = field(default_factory=list)
    encoder_norm: Norm | None = None
    ctc_head: Projection | None = None
    embedding_scale: float = 1.0
    embedding_norm: Norm | None = None
    first_position: int = 0  # fairseq counts from after the pad index
    alignment_heads: dict[int, list[int]] | None = None  # cross-attention heads by layer; by default the last layer's

    @property
    def like_activations(self) -> Tensor:
        """A tensor with the activations' type and device. The embeddings can be stored more narrowly."""
        return self.decoder_layers[0].attention_norm.gain

    def positions(self, steps: int) -> Tensor:
        """The decoder's position embeddings, [members or 1, steps, width]."""
        indices, learned = self.first_position + torch.arange(steps), self.learned_positions
        if learned is None:
            return sinusoidal_positions(indices, self.embeddings.size(2))[None].to(self.like_activations)
        return learned[:, indices.clamp_max(learned.size(1) - 1)]

    def embed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """The decoder's input for `tokens` and their position embeddings, [members, rows, width]."""
        x = positions.add(self.embeddings[:, tokens], alpha=self.embedding_scale)
        return x if self.embedding_norm is None else self.embedding_norm(x)

    def embed_at(self, tokens: Tensor, steps: list[int]) -> Tensor:
        """As `embed`, for tokens that are each at a step of their own."""
        return self.embed(tokens, self.positions(max(steps) + 1)[:, tokens.new_tensor(steps)])


def sinusoidal_positions(indices: Tensor, width: int) -> Tensor:
    """Position embeddings [indices, width], laid out as fairseq's models expect: the sines, then the cosines."""
    bands = width // 2
    frequencies = (torch.arange(bands).float() * (-math.log(10_000) / (bands - 1))).exp()  # from 1 down to 1 / 10,000
    angles = indices[:, None] * frequencies
    return pad(torch.cat([angles.sin(), angles.cos()], 1), (0, width % 2))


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


class LayerNames(NamedTuple):
    """What an architecture calls the parts of a layer. The defaults are fairseq's, which Whisper has too."""

    attention_norm: str = "self_attn_layer_norm"
    query_key_value: tuple[str, ...] = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
    attention_output: str = "self_attn.out_proj"
    feed_forward_norm: str = "final_layer_norm"
    expand: str = "fc1"
    contract: str = "fc2"


class LayerStyle(NamedTuple):
    """The settings of a layer that cannot be read from its weights."""

    heads: int
    is_pre_norm: bool
    activation: Callable[[Tensor], Tensor]
    names: LayerNames = LayerNames()


class Parameters(ABC):
    """Gives the parameters that several members have under one name, stacked."""

    @abstractmethod
    def tensor(self, name: str) -> Tensor:
        """The parameter of this name, with the members along a new first dimension."""

    @abstractmethod
    def linear(self, *paths: str) -> Projection:
        """The projection at a path, or those at several paths fused into one."""

    @abstractmethod
    def epsilon(self, path: str) -> float:
        """The epsilon of the layer norm at `path`."""

    def norm(self, path: str) -> Norm:
        """The layer norm at `path`."""
        return Norm(self.tensor(f"{path}.weight")[:, None], self.tensor(f"{path}.bias")[:, None], self.epsilon(path))

    def layer(self, path: str, style: LayerStyle, reads_source: bool = False) -> Layer:
        """The Transformer layer at `path`, with cross-attention if it `reads_source`."""
        names, cross_attention = style.names, None
        if reads_source:
            cross_attention = CrossAttention(
                self.norm(f"{path}.encoder_attn_layer_norm"),
                self.linear(f"{path}.encoder_attn.q_proj"),
                self.linear(f"{path}.encoder_attn.k_proj", f"{path}.encoder_attn.v_proj"),
                self.linear(f"{path}.encoder_attn.out_proj"),
            )
        return Layer(
            style.heads,
            style.is_pre_norm,
            style.activation,
            attention_norm=self.norm(f"{path}.{names.attention_norm}"),
            query_key_value=self.linear(*(f"{path}.{name}" for name in names.query_key_value)),
            attention_output=self.linear(f"{path}.{names.attention_output}"),
            feed_forward_norm=self.norm(f"{path}.{names.feed_forward_norm}"),
            expand=self.linear(f"{path}.{names.expand}"),
            contract=self.linear(f"{path}.{names.contract}"),
            cross_attention=cross_attention,
        )
