"""What the Conformer encoders of Parakeet and Granite share: reading their layers, and packing recordings."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from torch import Tensor

from ....runtime.conformer import ConformerLayer, FeedForward, RelativeAttention
from ....runtime.heap import release_freed_memory
from ....runtime.layers import Convolution, Norm, Projection
from .model import StoredModel, StoredParameters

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
