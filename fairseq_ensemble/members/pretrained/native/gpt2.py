"""GPT-2."""

from collections.abc import Hashable, Sequence
from typing import Any

from torch import Tensor

from ....runtime.weights import LayerNames, LayerStyle, Weights
from ...capabilities import EncodedGroup
from ...member import Group, Member
from ...stacked.group import Stack, StackEncoded
from .model import ACTIVATIONS, StoredModel, StoredParameters

_NAMES = LayerNames("ln_1", ("attn.c_attn",), "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")


class StoredGpt2(StoredModel):
    model_types = ("gpt2",)
    activation_settings = ("activation_function",)
    unsupported_settings = ("scale_attn_by_inverse_layer_idx", "add_cross_attention")

    @classmethod
    def why_unsupported(cls, config: Any) -> str | None:
        return super().why_unsupported(config) if config.scale_attn_weights else "it does not scale its attention"

    def shape(self) -> Hashable:
        return id(self)  # an ensemble has one language model

    def stack(self, members: Sequence[Member], use_graphs: bool) -> Group:
        config = self.config
        own = StoredParameters([self], config.layer_norm_epsilon, is_transposed=True)
        style = LayerStyle(config.n_head, True, ACTIVATIONS[config.activation_function], _NAMES)
        embeddings, output = own.vocabulary("wte", "lm_head", config.tie_word_embeddings)
        layers = [own.layer(f"h.{index}", style) for index in range(config.n_layer)]
        weights = Weights(embeddings, own.tensor("wpe.weight"), layers, own.norm("ln_f"), output)
        return _LanguageModel(members, weights, use_graphs, self.spec.build_head(self.placement.device))


class _LanguageModel(Stack):
    def encode(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> EncodedGroup:
        model, like = self.members[0].model, self.weights.like_activations
        states = like.new_zeros(1, len(lengths), 0, like.size(2))
        mask = like.new_zeros(len(lengths), 1, 0)
        return StackEncoded(self, range(1), states, mask, lengths.new_full((len(lengths), 1), model.spec.start))
