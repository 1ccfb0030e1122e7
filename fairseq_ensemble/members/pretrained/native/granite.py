"""Granite Speech 5's CTC model: a Conformer with attention in blocks, which reads its own guess halfway up."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from ....runtime.conformer import ConformerLayer, RelativeAttention
from ....runtime.operations import Fused
from ...member import Group, Member
from .conformer import ConformerEncoder, StoredConformer, distances_within
from .model import StoredModel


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
