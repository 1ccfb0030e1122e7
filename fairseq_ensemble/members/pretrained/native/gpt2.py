"""GPT-2 on the stacked engine."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch import Tensor

from ....runtime.weights import LayerNames, LayerStyle, Weights
from ...capabilities import EncodedGroup
from ...member import Group, Member
from ...stacked import Stack, StackEncoded
from . import ACTIVATIONS, StoredModel, StoredParameters

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

_NAMES = LayerNames("ln_1", ("attn.c_attn",), "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")


class StoredGpt2(StoredModel):
    """A GPT-2 whose weights are still on disk."""

    model_types = ("gpt2",)
    activation_settings = ("activation_function",)
    unsupported_settings = ("scale_attn_by_inverse_layer_idx", "add_cross_attention")

    @classmethod
    def why_unsupported(cls, config: "PreTrainedConfig") -> str | None:
        return super().why_unsupported(config) if config.scale_attn_weights else "it does not scale its attention"

    def stack(self, members: Sequence[Member], use_graphs: bool) -> Group:
        config = self.config
        params = StoredParameters([self], config.layer_norm_epsilon, is_transposed=True)
        style = LayerStyle(config.n_head, True, ACTIVATIONS[config.activation_function], _NAMES)
        embeddings, output = params.vocabulary("wte", "lm_head", config.tie_word_embeddings)
        layers = [params.layer(f"h.{index}", style) for index in range(config.n_layer)]
        weights = Weights(embeddings, params.tensor("wpe.weight"), layers, params.norm("ln_f"), output)
        return _Gpt2Stack(members, weights, use_graphs, self.spec.build_token_map(self.placement.device))


class _Gpt2Stack(Stack):
    def encode(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> EncodedGroup:
        model, like = self.members[0].model, self.weights.like_activations
        states = like.new_zeros(1, len(lengths), 0, like.size(2))
        mask = like.new_zeros(len(lengths), 1, 0)
        return StackEncoded(self, range(1), states, mask, lengths.new_full((len(lengths), 1), model.spec.start))
