"""A transducer's predictor and joint network, on our linear layers."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ...runtime.layers import Linear
from ...runtime.threads import adapt_threads

_KINDS = ("weight", "bias")


class Networks:
    """Both networks in float32, which sums over many paths need. An RNN-T has no `durations`."""

    def __init__(
        self,
        read: Callable[[str], Tensor],
        layers: int,
        activation: Callable[[Tensor], Tensor],
        blank: int,
        durations: Sequence[int],
    ) -> None:
        """`read` gives a weight by its name in transformers, and `layers` counts the LSTM's."""

        def linear(path: str) -> Linear:
            return Linear(read(f"{path}.weight")[None].contiguous(), read(f"{path}.bias")[None, None])

        def gates(layer: int) -> Linear:
            weights, biases = ([read(f"decoder.lstm.{kind}_{of}_l{layer}") for of in ("ih", "hh")] for kind in _KINDS)
            return Linear(torch.cat(weights, 1)[None], torch.add(*biases)[None, None])

        self._embeddings, self._gates = read("decoder.embedding.weight"), list(map(gates, range(layers)))
        self._projection, self._activation = linear("decoder.decoder_projector"), activation
        self.head = linear("joint.head")  # its outputs are the tokens, and then the durations
        self.blank, self.durations, self.vocabulary_size = blank, durations, self.head.outputs - len(durations)

    def predict(self, ids: Sequence[int], states: Tensor | None) -> tuple[Tensor, Tensor]:
        """The predictor's output [rows, width] after one more token, and its new states [rows, layers, 2, width]."""
        adapt_threads()
        x = self._embeddings[list(ids)]
        states = x.new_zeros(len(x), len(self._gates), 2, x.size(1)) if states is None else states
        after = torch.empty_like(states)
        for layer, gates in enumerate(self._gates):
            entering, forgetting, new, leaving = gates(torch.cat([x, states[:, layer, 0]], 1)[None])[0].chunk(4, 1)
            after[:, layer, 1] = cell = forgetting.sigmoid() * states[:, layer, 1] + entering.sigmoid() * new.tanh()
            after[:, layer, 0] = x = leaving.sigmoid() * cell.tanh()
        return self._projection(x[None])[0], after

    def join(self, frames: Tensor, predictions: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of the tokens and of the durations, each [rows, their number]."""
        logits = self.head(self._activation(frames + predictions)[None])[0]
        return logits[:, : self.vocabulary_size], logits[:, self.vocabulary_size :]

    def logit_of(self, token: int, frames: Tensor, prediction: Tensor) -> Tensor:
        """One token's logit at each frame."""
        assert self.head.bias is not None
        return self._activation(frames + prediction) @ self.head.weight[0, token] + self.head.bias[0, 0, token]
