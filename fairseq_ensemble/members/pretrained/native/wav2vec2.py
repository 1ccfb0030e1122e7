"""wav2vec 2.0 and HuBERT, with a CTC head."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import conv1d

from ....runtime.layers import Linear, Norm, Projection, run_layers
from ....runtime.machine import with_float64
from ....runtime.operations import windows
from ....runtime.weights import LayerNames, LayerStyle
from ...member import Group, Member
from . import ACTIVATIONS, StoredModel, StoredParameters

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

_NAMES = LayerNames(
    attention_norm="layer_norm",
    query_key_value=("attention.q_proj", "attention.k_proj", "attention.v_proj"),
    attention_output="attention.out_proj",
    expand="feed_forward.intermediate_dense",
    contract="feed_forward.output_dense",
)
_CONVOLUTION_EPSILON = 1e-5
_CPU_FRAMES_AT_ONCE = 50  # so that the first convolutions' outputs stay in the cache


class StoredWav2Vec2(StoredModel):
    """A wav2vec 2.0 or HuBERT whose weights are still on disk. With no decoder, sharing a stack would save nothing."""

    model_types = ("wav2vec2", "hubert")
    activation_settings = ("hidden_act", "feat_extract_activation")
    unsupported_settings = ("add_adapter", "adapter_attn_dim", "conv_pos_batch_norm")

    def stack(self, members: Sequence[Member], use_graphs: bool) -> Group:
        return self.spec.group_of(members[0], partial(map, _Wav2Vec2Network(self)))


class _Wav2Vec2Network:
    def __init__(self, model: StoredModel) -> None:
        config, params = model.config, StoredParameters([model], model.config.layer_norm_eps)
        self._config, self._output = config, params.float_linear("lm_head")
        self._feature_encoder = _FeatureEncoder(config, StoredParameters([model], _CONVOLUTION_EPSILON))
        has_norm = getattr(config, "feat_proj_layer_norm", True)
        self._feature_norm = params.norm("feature_projection.layer_norm") if has_norm else None
        self._projection = params.float_linear("feature_projection.projection")
        path = "encoder.pos_conv_embed.conv"
        is_old = f"{path}.weight_g" in params
        names = ("weight_g", "weight_v") if is_old else (f"parametrizations.weight.original{i}" for i in (0, 1))
        length, direction = (params.tensor(f"{path}.{name}")[0] for name in names)
        self._position_kernel = direction.mul_(length / direction.float().norm(dim=(0, 1), keepdim=True))
        self._position_bias = params.tensor(f"{path}.bias")[0]
        activation = ACTIVATIONS[config.hidden_act]
        style = LayerStyle(config.num_attention_heads, config.do_stable_layer_norm, activation, _NAMES)
        self._layers = [params.layer(f"encoder.layers.{index}", style) for index in range(config.num_hidden_layers)]
        self._norm = params.norm("encoder.layer_norm")

    def __call__(self, samples: Tensor) -> Tensor:
        """The logits, [frames, vocabulary]."""
        config, x = self._config, self._feature_encoder(samples)
        x = self._projection(x if self._feature_norm is None else self._feature_norm(x))
        padding, groups = config.num_conv_pos_embeddings // 2, config.num_conv_pos_embedding_groups
        positions = conv1d(x.mT, self._position_kernel, self._position_bias, padding=padding, groups=groups)
        x = x + ACTIVATIONS[config.feat_extract_activation](positions).mT[:, : x.size(1)]
        if config.do_stable_layer_norm:
            return self._output(run_layers(self._layers, self._norm, x[None])[0])[0]
        return self._output(run_layers(self._layers, None, self._norm(x)[None])[0])[0]


class _FeatureEncoder:
    """The convolutions, from samples to [1, frames, width]."""

    def __init__(self, config: "PreTrainedConfig", params: StoredParameters) -> None:
        self._windows = list(zip(config.conv_kernel, config.conv_stride, strict=True))
        self._activation = ACTIVATIONS[config.feat_extract_activation]
        paths = [f"feature_extractor.conv_layers.{index}" for index in range(len(self._windows))]
        self._first = params.float_linear(f"{paths[0]}.conv")
        self._later = [params.linear(f"{path}.conv") for path in paths[1:]]
        is_over_time = config.feat_extract_norm == "group"
        self._norm_over_time = params.norm(f"{paths[0]}.layer_norm") if is_over_time else None
        self._norms = [None if is_over_time else params.norm(f"{path}.layer_norm") for path in paths]
        self._hop, self._receptive_field = math.prod(config.conv_stride), 1
        for size, stride in reversed(self._windows):
            self._receptive_field = (self._receptive_field - 1) * stride + size

    def __call__(self, samples: Tensor) -> Tensor:
        first = self._first if self._norm_over_time is None else self._normalized_first(samples, self._norm_over_time)
        samples, frames = samples.to(first.weight.dtype), (len(samples) - self._receptive_field) // self._hop + 1
        at_once = _CPU_FRAMES_AT_ONCE if samples.is_cpu else frames
        length = (at_once - 1) * self._hop + self._receptive_field
        starts = range(0, frames * self._hop, at_once * self._hop)
        return torch.cat([self._run([first, *self._later], samples[start : start + length]) for start in starts], 1)

    def _run(self, layers: list[Projection], samples: Tensor) -> Tensor:
        x = samples[None, :, None]
        for layer, window, norm in zip(layers, self._windows, self._norms, strict=True):
            x = layer(windows(x, *window).contiguous())
            x = self._activation(x if norm is None else norm(x))
        return x

    def _normalized_first(self, samples: Tensor, norm: Norm) -> Linear:
        """The first layer with its norm over time folded in: its outputs' moments follow from its inputs'."""
        samples, weight, gain, bias = (
            tensor.to(with_float64(samples.device)).double()
            for tensor in (samples, self._first.weight[0], norm.gain[0, 0], norm.bias)
        )
        inputs = samples.unfold(0, *self._windows[0])
        variance = (weight @ inputs.T.cov(correction=0) * weight).sum(1)
        scaled = weight * (gain / (variance + norm.epsilon).sqrt())[:, None]
        return Linear(scaled[None].to(norm.gain), (bias - scaled @ inputs.mean(0)).to(norm.gain))
