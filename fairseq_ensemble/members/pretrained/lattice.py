"""A transducer's (RNN-T or TDT) predictor and joint network, and the prefix probabilities that they give.

A path runs over (frame t, tokens so far u), and alpha(t, u) sums the paths that reach a cell. Then

    P(prefix + k) = sum over t of alpha(t, u) * P(k | t, u)

so one pass of the joint network gives every next token. That pass keeps to the frames that hold the probability.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...runtime.layers import Linear, Projection
from ...runtime.machine import adapt_threads

# A search leaves out the frames that are this far behind a prefix's likeliest.
MARGIN_NATS = 16.0
# Of the joint network, in one call. That is twelve frames of Parakeet's, which cost little more than one.
_BLOCK_MULTIPLICATIONS = 2**26
_FEWEST_FRAMES = 2
_TINY = np.finfo(np.float64).tiny

_ReadLayer = Callable[[], tuple[Tensor, Tensor]]  # gives a weight and its bias


class TransducerNetworks:
    """The predictor and the joint network. Their outputs are float32. An RNN-T has no `durations`."""

    def __init__(
        self,
        read: Callable[[str], Tensor],
        layers: int,
        activation: Callable[[Tensor], Tensor],
        blank: int,
        durations: Sequence[int],
        quantized: Callable[[str, _ReadLayer, bool], Projection] | None = None,
    ) -> None:
        """`read` gives a weight by its name in transformers, and `layers` counts the LSTM's.

        With `quantized`, which is `StoredWeights.quantized`, the matrices are int8.
        """

        def layer(path: str) -> tuple[Tensor, Tensor]:
            return read(f"{path}.weight"), read(f"{path}.bias")

        def gates(index: int) -> tuple[Tensor, Tensor]:
            weights = [read(f"decoder.lstm.weight_{part}_l{index}") for part in ("ih", "hh")]
            biases = [read(f"decoder.lstm.bias_{part}_l{index}") for part in ("ih", "hh")]
            return torch.cat(weights, 1), torch.add(*biases)

        def projection(name: str, read_layer: _ReadLayer) -> Projection:
            if quantized:
                return quantized(name, read_layer, True)
            weight, bias = read_layer()
            return Linear(weight[None].contiguous(), bias[None, None])

        self._embeddings, self._activation = read("decoder.embedding.weight"), activation
        self._gates = [projection(f"decoder.lstm.{index}", partial(gates, index)) for index in range(layers)]
        # The head's outputs are the tokens, and then the durations.
        self._projection, self._head = (
            projection(path, partial(layer, path)) for path in ("decoder.decoder_projector", "joint.head")
        )
        self.head_weight, self._head_bias = layer("joint.head")
        self.blank, self.durations, self.vocabulary_size = blank, durations, self._head.outputs - len(durations)

    def predict(self, ids: Sequence[int], states: Tensor | None) -> tuple[Tensor, Tensor]:
        """The predictor's output [rows, width] after one more token, and its new states [rows, layers, 2, width]."""
        adapt_threads()
        x = self._embeddings[list(ids)]
        states = x.new_zeros(len(x), len(self._gates), 2, x.size(1)) if states is None else states
        after = torch.empty_like(states)
        for layer, gates in enumerate(self._gates):
            i, f, g, o = gates(torch.cat([x, states[:, layer, 0]], 1)[None])[0].chunk(4, 1)  # as in `nn.LSTM`
            after[:, layer, 1] = cell = f.sigmoid() * states[:, layer, 1] + i.sigmoid() * g.tanh()
            after[:, layer, 0] = x = o.sigmoid() * cell.tanh()
        return self._projection(x[None])[0], after

    def join(self, frames: Tensor, predictions: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of the tokens and of the durations, each [rows, their number]."""
        logits = self._head(self._activation(frames + predictions)[None])[0]
        return logits[:, : self.vocabulary_size], logits[:, self.vocabulary_size :]

    def logit_of(self, token: int, frames: Tensor, prediction: Tensor) -> Tensor:
        """One token's logit at each frame, never in int8. It only shares out the probability that `join` gave."""
        return self._activation(frames + prediction) @ self.head_weight[token] + self._head_bias[token]


@dataclass(eq=False)
class Prefix:
    """Some tokens of one recording, and the frames at which the next can come.

    `alpha` is relative to the prefix's own probability, and has an entry for each frame that an arc can land on.
    """

    frames: Tensor  # the recording's, [frames, width]
    alpha: np.ndarray
    log_prob: float = 0.0  # that the output starts with this prefix
    floor: float | None = None  # cells under this log-probability are left out; by default those past the margin
    emissions: dict[int, tuple[float, int]] = field(default_factory=dict)  # its last token's: frame -> share, duration
    end_prob: float = 0.0  # that nothing follows
    # Set by `Lattice`. For each frame that it ran: its softmax's log-normaliser, and the durations' probabilities.
    cells: dict[int, tuple[float, list[float]]] = field(default_factory=dict)
    prediction: Tensor = field(init=False)
    state: Tensor = field(init=False)

    @property
    def pruned_log_prob(self) -> float:
        """The log-probability of the pruned paths: those that reached a frame which was not run."""
        mass = np.delete(self.alpha[: len(self.frames)], list(self.cells)).sum()
        return self.log_prob + math.log(max(mass, _TINY))


class Lattice:
    """Extends prefixes token by token. Whole texts get the probability that transformers' loss gives them."""

    def __init__(self, networks: TransducerNetworks) -> None:
        self._networks = networks
        self._token_durations = networks.durations or (0,)
        self._blank_durations = networks.durations or (1,)
        self._block = max(_FEWEST_FRAMES, _BLOCK_MULTIPLICATIONS // networks.head_weight.numel())

    def start(self, recordings: Sequence[Tensor], floors: Sequence[float | None]) -> tuple[list[Prefix], Tensor]:
        """Each recording's empty prefix, and what `extend` gives of the next token."""
        prefixes = [
            Prefix(frames, self._zero_alpha(frames), floor=floor)
            for frames, floor in zip(recordings, floors, strict=True)
        ]
        for prefix in prefixes:
            prefix.alpha[0] = 1
        return prefixes, self._expand(prefixes, [self._networks.blank] * len(prefixes), None)

    def extend(self, parents: Sequence[Prefix], ids: Sequence[int]) -> tuple[list[Prefix], Tensor]:
        """Each prefix with one more token, and the next token's probabilities, [prefixes, vocabulary] in float64.

        The blank's entry is the end of the text. A TDT's rows sum to less than 1, as some of its paths miss the end.
        """
        prefixes = list(map(self._emit, parents, ids))
        return prefixes, self._expand(prefixes, ids, torch.stack([parent.state for parent in parents]))

    def _zero_alpha(self, frames: Tensor) -> np.ndarray:
        return np.zeros(len(frames) + max(self._blank_durations))

    def _emit(self, parent: Prefix, token: int) -> Prefix:
        times = list(parent.cells)
        normalizers, durations = map(np.array, zip(*parent.cells.values(), strict=True))
        logits = self._networks.logit_of(token, parent.frames[times], parent.prediction).cpu().numpy()
        emitted = np.maximum(parent.alpha[times] * np.exp(logits - normalizers), _TINY)
        shares, alpha = emitted / emitted.sum(), self._zero_alpha(parent.frames)
        np.add.at(alpha, np.add.outer(times, self._token_durations), shares[:, None] * durations)
        likeliest = np.take(self._token_durations, durations.argmax(1))
        emissions = dict(zip(times, zip(shares.tolist(), likeliest.tolist(), strict=True), strict=True))
        return Prefix(parent.frames, alpha, parent.log_prob + math.log(emitted.sum()), parent.floor, emissions)

    def _expand(self, prefixes: list[Prefix], ids: Sequence[int], states: Tensor | None) -> Tensor:
        networks = self._networks
        predictions, states = networks.predict(ids, states)
        for prefix, prediction, state in zip(prefixes, predictions, states, strict=True):
            prefix.prediction, prefix.state = prediction.clone(), state.clone()
        next_probs = predictions.new_zeros(len(prefixes), networks.vocabulary_size, dtype=torch.float64)
        thresholds = list(map(_threshold, prefixes))
        while blocks := self._next_blocks(prefixes, thresholds):
            rows = [row for row, times in blocks.items() for _ in times]
            frames = torch.cat([prefixes[row].frames[times.start : times.stop] for row, times in blocks.items()])
            logits, duration_logits = networks.join(frames, predictions[rows])
            probs = logits.softmax(1, dtype=torch.float64)
            normalizers = logits.amax(1) - probs.amax(1).log()
            durations = duration_logits.double().softmax(1).tolist() if networks.durations else [[1.0]] * len(rows)
            cells = [(prefixes[row], time) for row, times in blocks.items() for time in times]
            blank_probs = probs[:, networks.blank].tolist()
            alphas = list(map(self._follow_blanks, cells, blank_probs, normalizers.tolist(), durations))
            sizes = list(map(len, blocks.values()))
            weights_by_row = probs.new_tensor(alphas).split(sizes)
            for row, by_frame, weights in zip(blocks, probs.split(sizes), weights_by_row, strict=True):
                next_probs[row].addmv_(by_frame.T, weights)
        next_probs[:, networks.blank] = next_probs.new_tensor([prefix.end_prob for prefix in prefixes])
        return next_probs.clamp_min_(float(_TINY))

    def _next_blocks(self, prefixes: list[Prefix], thresholds: list[float]) -> dict[int, range]:
        """For each prefix that has a live frame still to run, a block of frames from there."""
        blocks, fewest = {}, max(_FEWEST_FRAMES, self._block // len(prefixes))
        for row, (prefix, threshold) in enumerate(zip(prefixes, thresholds, strict=True)):
            done, count = next(reversed(prefix.cells), -1) + 1, len(prefix.frames)
            if done < count <= self._block:  # leaving some out would save nothing
                blocks[row] = range(count)
            elif len(live := np.flatnonzero(prefix.alpha[done:count] >= threshold)):
                blocks[row] = range(done + live[0], min(count, done + max(live[0] + fewest, live[-1] + 1)))
        return blocks

    def _follow_blanks(self, cell: tuple[Prefix, int], blank: float, log_sum: float, durations: list[float]) -> float:
        """Follows the blank arcs out of one cell, and returns its alpha."""
        prefix, time = cell
        prefix.cells[time], alpha = (log_sum, durations), float(prefix.alpha[time])
        for step, share in zip(self._blank_durations, durations, strict=True):
            if time + step == len(prefix.frames):  # only a blank that lands on the end closes a path
                prefix.end_prob += alpha * blank * share
            elif step:
                prefix.alpha[time + step] += alpha * blank * share
        return alpha


def _threshold(prefix: Prefix) -> float:
    """The least alpha of a frame that is run. The likeliest frame always is."""
    peak = float(prefix.alpha[: len(prefix.frames)].max())
    if prefix.floor is None:
        return peak * math.exp(-MARGIN_NATS)
    return min(peak, math.exp(min(0.0, prefix.floor - prefix.log_prob)))
