"""The Conformer encoders: Parakeet's FastConformer (Rekesh et al., 2023), and Granite Speech 5's."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from ....runtime.conformer import ConformerLayer, FeedForward, RelativeAttention
from ....runtime.heap import release_freed_memory
from ....runtime.layers import Convolution, Norm, Projection
from ....runtime.operations import Fused
from ...member import Group, Member
from . import StoredModel, StoredParameters

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

_EPSILON = 1e-5  # of the layer norms and the batch norms
# Output frames in one pass on a CPU. These repay the reading of the weights, and more would only fill the caches.
_CPU_FRAMES_AT_ONCE = 500


def distances_within(keys: Tensor, frames: int) -> Tensor:
    """Of the keys for each distance, [heads, distances, width], those that occur among so many frames."""
    middle = keys.size(1) // 2
    return keys[:, middle + 1 - frames : middle + frames]


class ConformerEncoder(ABC):
    """Gives each recording's output, [frames, outputs], for its features [frames, bins]."""

    subsampling: int

    def __init__(self, model: StoredModel) -> None:
        self.config, self.params = model.config.encoder_config, StoredParameters([model], _EPSILON)
        self._stored, self.like = model.stored, model.placement

    @abstractmethod
    def run(self, recordings: Sequence[Tensor]) -> Sequence[Tensor]:
        """Encodes some recordings in one pass."""

    def __call__(self, recordings: Sequence[Tensor]) -> Iterator[Tensor]:
        pack: list[Tensor] = []
        for features in recordings:
            frames = sum(map(len, [*pack, features])) / self.subsampling
            if pack and features.is_cpu and frames > _CPU_FRAMES_AT_ONCE:
                yield from self._run_in_clean_heap(pack)
                pack = []
            pack.append(features.to(self.like.dtype))
        yield from self._run_in_clean_heap(pack) if pack else ()

    def _run_in_clean_heap(self, pack: Sequence[Tensor]) -> Sequence[Tensor]:
        """A pass is where memory peaks, so what earlier work has freed must not count towards that."""
        if pack[0].is_cpu:
            release_freed_memory()
        return self.run(pack)

    def layer(self, path: str, attention: RelativeAttention, pointwise: str, halves: bool = False) -> ConformerLayer:
        """Reads the rest of a layer. `pointwise` is the name of its convolution's linear layers, less their numbers."""
        params = self.params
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
        return ConformerLayer(first, attention, convolution, second, params.norm(f"{path}.norm_out"), halves)

    def attention_weights(self, path: str) -> tuple[Norm, Projection, Projection, int]:
        """A layer's first four fields of `RelativeAttention`."""
        return (
            self.params.norm(f"{path}.norm_self_att"),
            self.params.linear(*(f"{path}.self_attn.{part}_proj" for part in "qkv")),
            self.params.linear(f"{path}.self_attn.o_proj"),
            self.config.num_attention_heads,
        )

    def _depthwise(self, path: str) -> tuple[Tensor, Tensor]:
        """The depthwise convolution's kernel and bias, with the batch norm after it folded in."""
        stored, names = self._stored, ("weight", "bias", "running_mean", "running_var")
        gain, shift, mean, variance = (stored[f"{path}.norm.{name}"].float() for name in names)
        bias = stored[f"{path}.depthwise_conv.bias"].float() if f"{path}.depthwise_conv.bias" in stored else 0
        scale = gain / (variance + _EPSILON).sqrt()
        kernel = stored[f"{path}.depthwise_conv.weight"].float() * scale[:, None, None]
        return kernel[None, :, None].to(self.like), ((bias - mean) * scale + shift)[None].to(self.like)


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


if TYPE_CHECKING:
    from transformers import PreTrainedConfig

_KEPT_FRAMES_STEP = 64
_CPU_SUBSAMPLED_FRAMES = 16  # so that the first convolution's output stays in the cache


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


class StoredGranite(StoredConformer):
    """A Granite CTC model whose weights are still on disk."""

    model_types = ("granite_speech5_ctc",)

    def stack(self, members: Sequence[Member], use_graphs: bool) -> Group:
        return self.spec.group_of(members[0], _GraniteConformer(self))


class _GraniteConformer(ConformerEncoder):
    def __init__(self, model: StoredModel) -> None:
        super().__init__(model)
        params = self.params
        self._input = params.float_linear("encoder.input_linear")
        self._layers = list(map(self._layer, range(self.config.num_hidden_layers)))
        self.subsampling = 2 ** sum(layer.halves for layer in self._layers)
        # Either name may hold a tied matrix.
        self._guess = params.linear("encoder.out" if "encoder.out.weight" in params else "ctc_head")
        self._from_guess = params.linear("encoder.out_mid", has_outliers=False)  # its input is nearly one-hot
        self._head = self._guess if model.config.tie_word_embeddings else params.linear("ctc_head")

    def _layer(self, index: int) -> ConformerLayer:
        config, path = self.config, f"encoder.layers.{index}"
        distances = partial(distances_within, self.params.tensor(f"{path}.self_attn.rel_pos_emb.weight").flip(1))
        attention = RelativeAttention(*self.attention_weights(path), distances, window=config.context_size)
        return self.layer(path, attention, "pointwise_lin", halves=index in config.subsample_layers)

    def run(self, recordings: Sequence[Tensor]) -> Sequence[Tensor]:
        x, lengths = self._input(torch.cat(list(recordings))[None]), list(map(len, recordings))
        for done, layer in enumerate(self._layers, 1):
            x, lengths = layer(x, lengths)
            if done == len(self._layers) // 2:
                x = self._with_guess(x)
        return self._head(x)[0].split(lengths)

    def _with_guess(self, x: Tensor) -> Tensor:
        logits = self._guess(x)
        return self._from_guess(torch.softmax(logits, 2, out=logits), Fused(residual=x))
