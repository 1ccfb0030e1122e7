"""Parakeet's FastConformer encoder (Rekesh et al., 2023), under a CTC head or a transducer."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from ....runtime.conformer import ConformerLayer, RelativeAttention
from ....runtime.layers import Projection
from ....runtime.operations import Fused
from ...member import Group, Member
from .conformer import ConformerEncoder, StoredConformer, distances_within
from .model import StoredModel

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

_KEPT_FRAMES_STEP = 64
_CPU_FRAMES_AT_ONCE = 16  # so that the first convolution's output stays in the cache


class StoredParakeet(StoredConformer):
    """A Parakeet whose weights are still on disk."""

    model_types = ("parakeet_ctc", "parakeet_rnnt", "parakeet_tdt")

    @classmethod
    def why_unsupported(cls, config: "PreTrainedConfig") -> str | None:
        encoder = config.encoder_config
        if (encoder.subsampling_conv_kernel_size, encoder.subsampling_conv_stride) != (3, 2):
            return "its subsampling convolutions are not of size 3 and stride 2"
        if (activation := getattr(encoder, "subsampler_hidden_act", "relu")) != "relu":
            return f"its subsampler_hidden_act is {activation}"
        return super().why_unsupported(config)

    def stack(self, members: Sequence[Member], use_graphs: bool) -> Group:
        head = "ctc_head" if self.config.model_type == "parakeet_ctc" else "encoder_projector"
        return self.spec.group_of(members[0], _FastConformer(self, head))


class _FastConformer(ConformerEncoder):
    def __init__(self, model: StoredModel, head: str) -> None:
        super().__init__(model)
        config, params, self.subsampling = self.config, self.params, self.config.subsampling_factor
        later = [(3 * stage - 1, 3 * stage) for stage in range(1, int(math.log2(self.subsampling)))]
        self._first = self._convolution(0)
        self._later = [
            (self._convolution(depthwise), params.float_linear(f"encoder.subsampling.layers.{pointwise}"))
            for depthwise, pointwise in later
        ]
        scale = math.sqrt(config.hidden_size) if config.scale_input else 1.0
        self._input = params.linear("encoder.subsampling.linear").scaled(scale)
        self._layers = [self._layer(f"encoder.layers.{index}") for index in range(config.num_hidden_layers)]
        self._head = params.float_linear(head)

    def _convolution(self, index: int) -> tuple[Tensor, Tensor]:
        path = f"encoder.subsampling.layers.{index}"
        return self.params.tensor(f"{path}.weight")[0], self.params.tensor(f"{path}.bias")[0]

    def _layer(self, path: str) -> ConformerLayer:
        biases = torch.cat([self.params.tensor(f"{path}.self_attn.bias_{name}") for name in "uv"])[:, :, None]
        projection = self.params.linear(f"{path}.self_attn.relative_k_proj", has_outliers=False)
        distances = _DistanceKeys(projection, self.config, self.like)
        return self.layer(path, RelativeAttention(*self.attention_weights(path), distances, biases), "pointwise_conv")

    def run(self, recordings: Sequence[Tensor]) -> Sequence[Tensor]:
        subsampled = list(map(self._subsample, recordings))
        x, lengths = self._input(torch.cat(subsampled)[None]), list(map(len, subsampled))
        for layer in self._layers:
            x, lengths = layer(x, lengths)
        return self._head(x)[0].split(lengths)

    def _subsample(self, features: Tensor) -> Tensor:
        """Works in blocks. Each begins one output frame early, since that frame sees the block's padding."""
        step, blocks = self.subsampling * _CPU_FRAMES_AT_ONCE if features.is_cpu else len(features), []
        for start in range(0, len(features), step):
            early = min(1, start)
            blocks.append(self._subsample_block(features[start - early * self.subsampling : start + step])[early:])
        return torch.cat(blocks)

    def _subsample_block(self, features: Tensor) -> Tensor:
        x = conv2d(features[None, :, :, None].permute(0, 3, 1, 2), *self._first, stride=2, padding=1).relu_()
        for depthwise, pointwise in self._later:
            x = conv2d(x, *depthwise, stride=2, padding=1, groups=x.size(1)).permute(0, 2, 3, 1)
            x = pointwise(x.flatten(1, 2), Fused(relu=True)).view(x.shape).permute(0, 3, 1, 2)
        return x[0].transpose(0, 1).flatten(1)


class _DistanceKeys:
    """A layer's projection of each distance's sinusoids. It is kept, for the longest recording so far."""

    def __init__(self, projection: Projection, config: "PreTrainedConfig", like: Tensor) -> None:
        self._projection, self._width, self._heads = projection, config.hidden_size, config.num_attention_heads
        self._keys = like.new_empty(self._heads, 0, 0)

    def __call__(self, frames: int) -> Tensor:
        if 2 * frames - 1 > self._keys.size(1):
            self._keys = self._project(frames + -frames % _KEPT_FRAMES_STEP)
        return distances_within(self._keys, frames)

    def _project(self, frames: int) -> Tensor:
        frequencies = 1 / 10_000 ** (torch.arange(0, self._width, 2) / self._width)
        angles = torch.arange(frames - 1, -frames, -1)[:, None] * frequencies
        sinusoids = torch.stack([angles.sin(), angles.cos()], 2).flatten(1).to(self._keys)
        return self._projection(sinusoids[None])[0].unflatten(1, (self._heads, -1)).transpose(0, 1).contiguous()
