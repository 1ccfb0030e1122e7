"""Conformer models on the stacked engine: Parakeet's FastConformer (Rekesh et al., 2023), and Granite Speech 5."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from ....runtime.conformer import ConformerLayer, FeedForward, RelativeAttention
from ....runtime.heap import release_freed_memory
from ....runtime.kv_cache import can_pack_heads
from ....runtime.layers import Convolution, Projection
from ....runtime.operations import Fused
from ...member import Group, Member
from . import StoredModel, StoredParameters

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

_EPSILON = 1e-5  # of the layer norms and the batch norms
# Output frames in one pass on a CPU. These repay the reading of the weights, and more would only fill the caches.
_CPU_FRAMES_AT_ONCE = 500
_CPU_SUBSAMPLED_FRAMES = 16  # at once, so that the first convolution's output stays in the cache
_DISTANCE_KEYS_MULTIPLE = 64  # frames; rounding up spares recomputing them for each slightly longer recording


def _distances_within(keys: Tensor, frames: int) -> Tensor:
    """Of the keys for each distance, [heads, distances, width], those that occur among so many frames."""
    middle = keys.size(1) // 2
    return keys[:, middle + 1 - frames : middle + frames]


class StoredConformer(StoredModel):
    """A model with a Conformer encoder, whose weights are still on disk."""

    @classmethod
    def why_unsupported(cls, config: "PreTrainedConfig") -> str | None:
        encoder = config.encoder_config
        if encoder.hidden_act != "silu":
            return f"its hidden_act is {encoder.hidden_act}"
        if encoder.num_key_value_heads != encoder.num_attention_heads:
            return "its heads share keys"
        return None if encoder.conv_kernel_size % 2 else "its convolutions have an even size"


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


class StoredGranite(StoredConformer):
    """A Granite CTC model whose weights are still on disk."""

    model_types = ("granite_speech5_ctc",)

    def stack(self, members: Sequence[Member], use_graphs: bool) -> Group:
        return self.spec.group_of(members[0], _GraniteConformer(self))


class ConformerEncoder(ABC):
    """Gives each recording's output, [frames, outputs], for its features [frames, bins]."""

    subsampling: int

    def __init__(self, model: StoredModel) -> None:
        self.config, self.params = model.config.encoder_config, StoredParameters([model], _EPSILON)
        self._stored, self.like, self._kernels = model.stored, model.placement, None
        head_width = getattr(self.config, "head_dim", self.config.hidden_size // self.config.num_attention_heads)
        if model.is_int8 and can_pack_heads(head_width):
            from ....runtime import conformer_kernels

            self._kernels = conformer_kernels

    @abstractmethod
    def run(self, recordings: Sequence[Tensor]) -> Sequence[Tensor]:
        """Encodes some recordings in one pass."""

    def __call__(self, recordings: Sequence[Tensor]) -> Iterator[Tensor]:
        batch: list[Tensor] = []
        for features in recordings:
            frames = sum(map(len, [*batch, features])) / self.subsampling
            if batch and features.is_cpu and frames > _CPU_FRAMES_AT_ONCE:
                yield from self._run_batch(batch)
                batch = []
            batch.append(features.to(self.like.dtype))
        if batch:
            yield from self._run_batch(batch)

    def _run_batch(self, batch: Sequence[Tensor]) -> Sequence[Tensor]:
        """Memory peaks during a pass, so what earlier work has freed is first given back to the system."""
        if batch[0].is_cpu:
            release_freed_memory()
        return self.run(batch)

    def read_layer(self, path: str, pointwise: str, subsamples: bool = False, **attention: Any) -> ConformerLayer:
        """`pointwise` names the convolution's linear layers, and `attention` is the rest of `RelativeAttention`."""
        params = self.params
        self_attention = RelativeAttention(
            params.norm(f"{path}.norm_self_att"),
            params.linear(*(f"{path}.self_attn.{part}_proj" for part in "qkv")),
            params.linear(f"{path}.self_attn.o_proj"),
            self.config.num_attention_heads,
            kernels=self._kernels,
            **attention,
        )
        first, second = (
            FeedForward(
                params.norm(f"{path}.norm_feed_forward{number}"),
                params.linear(f"{path}.feed_forward{number}.linear1"),
                params.linear(f"{path}.feed_forward{number}.linear2").scaled(0.5),
            )
            for number in (1, 2)
        )
        gate, output = (params.linear(f"{path}.conv.{pointwise}{number}") for number in (1, 2))
        convolution = Convolution(params.norm(f"{path}.norm_conv"), gate, *self._depthwise(f"{path}.conv"), output)
        norm = params.norm(f"{path}.norm_out")
        return ConformerLayer(first, self_attention, convolution, second, norm, subsamples, self._kernels)

    def _depthwise(self, path: str) -> tuple[Tensor, Tensor]:
        """The depthwise convolution's kernel and bias, with the batch norm after it folded in."""
        stored, names = self._stored, ("weight", "bias", "running_mean", "running_var")
        gain, shift, mean, variance = (stored[f"{path}.norm.{name}"].float() for name in names)
        bias = stored[f"{path}.depthwise_conv.bias"].float() if f"{path}.depthwise_conv.bias" in stored else 0
        scale = gain / (variance + _EPSILON).sqrt()
        kernel = stored[f"{path}.depthwise_conv.weight"].float() * scale[:, None, None]
        return kernel[None, :, None].to(self.like), ((bias - mean) * scale + shift)[None].to(self.like)


class _FastConformer(ConformerEncoder):
    def __init__(self, model: StoredModel, head: str) -> None:
        super().__init__(model)
        config, params, self.subsampling = self.config, self.params, self.config.subsampling_factor
        later = [(3 * stage - 1, 3 * stage) for stage in range(1, int(math.log2(self.subsampling)))]
        self._first = self._convolution(0)
        self._later = [
            (self._convolution(depthwise), params.linear(f"encoder.subsampling.layers.{pointwise}"))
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
        keys = _DistanceKeys(projection, self.config, self.like, torch.bfloat16 if self._kernels else self.like.dtype)
        return self.read_layer(path, "pointwise_conv", distance_keys=keys, biases=biases)

    def run(self, recordings: Sequence[Tensor]) -> Sequence[Tensor]:
        subsampled = list(map(self._subsample, recordings))
        x, lengths = self._input(torch.cat(subsampled)[None]), list(map(len, subsampled))
        for layer in self._layers:
            x, lengths = layer(x, lengths)
        return self._head(x)[0].split(lengths)

    def _subsample(self, features: Tensor) -> Tensor:
        """Works in blocks. Each begins one output frame early, since that frame sees the block's padding."""
        step, blocks = self.subsampling * _CPU_SUBSAMPLED_FRAMES if features.is_cpu else len(features), []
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

    def __init__(self, projection: Projection, config: "PreTrainedConfig", like: Tensor, dtype: torch.dtype) -> None:
        self._projection, self._width, self._heads = projection, config.hidden_size, config.num_attention_heads
        self._like, self._keys = like, like.new_empty(self._heads, 0, 0, dtype=dtype)

    def __call__(self, frames: int) -> Tensor:
        if 2 * frames - 1 > self._keys.size(1):
            self._keys = self._project(frames + -frames % _DISTANCE_KEYS_MULTIPLE).to(self._keys)
        return _distances_within(self._keys, frames)

    def _project(self, frames: int) -> Tensor:
        frequencies = 1 / 10_000 ** (torch.arange(0, self._width, 2) / self._width)
        angles = torch.arange(frames - 1, -frames, -1)[:, None] * frequencies
        sinusoids = torch.stack([angles.sin(), angles.cos()], 2).flatten(1).to(self._like)
        return self._projection(sinusoids[None])[0].unflatten(1, (self._heads, -1)).transpose(0, 1).contiguous()


class _GraniteConformer(ConformerEncoder):
    def __init__(self, model: StoredModel) -> None:
        super().__init__(model)
        params = self.params
        self._input = params.float_linear("encoder.input_linear")
        self._layers = list(map(self._layer, range(self.config.num_hidden_layers)))
        self.subsampling = 2 ** sum(layer.subsamples for layer in self._layers)
        # Either name may hold a tied matrix.
        self._middle_head = params.linear("encoder.out" if "encoder.out.weight" in params else "ctc_head")
        self._from_posteriors = params.linear("encoder.out_mid", has_outliers=False)  # its input is nearly one-hot
        self._head = self._middle_head if model.config.tie_word_embeddings else params.linear("ctc_head")

    def _layer(self, index: int) -> ConformerLayer:
        config, path = self.config, f"encoder.layers.{index}"
        keys = partial(_distances_within, self.params.tensor(f"{path}.self_attn.rel_pos_emb.weight").flip(1))
        subsamples = index in config.subsample_layers
        return self.read_layer(path, "pointwise_lin", subsamples, distance_keys=keys, window=config.context_size)

    def run(self, recordings: Sequence[Tensor]) -> Sequence[Tensor]:
        x, lengths = self._input(torch.cat(list(recordings))[None]), list(map(len, recordings))
        for depth, layer in enumerate(self._layers, 1):
            x, lengths = layer(x, lengths)
            if depth == len(self._layers) // 2:
                x = self._self_condition(x)
        return self._head(x)[0].split(lengths)

    def _self_condition(self, x: Tensor) -> Tensor:
        """Self-conditioned CTC: adds a projection of the middle layer's own CTC posteriors."""
        logits = self._middle_head(x)
        return self._from_posteriors(torch.softmax(logits, 2, out=logits), Fused(residual=x))
