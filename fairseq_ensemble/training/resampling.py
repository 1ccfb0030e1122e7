"""Training sets that differ between members: bagging (Breiman, 1996) and AdaBoost (after Drucker, 1997)."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from ..data.tables import read_text
from ..support.errors import EnsembleError, require_format

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Boosting:
    """AdaBoost's state after some rounds. docs/formats.md describes its file."""

    member_weights: list[float]
    utterance_weights: dict[str, float]  # by id; they sum to 1
    finished: bool = False

    @classmethod
    def start(cls, ids: Sequence[str]) -> "Boosting":
        """The state before the first round, in which all utterances weigh the same."""
        return cls([], dict.fromkeys(ids, 1 / len(ids)))

    @classmethod
    def read(cls, path: Path) -> "Boosting":
        """Reads a file that `fairseq-ensemble boost` wrote."""
        text = read_text(path)
        try:
            stored = json.loads(text)
            require_format(stored.pop("format"), FORMAT_VERSION, str(path))
            state = cls(**stored)
            if not all(0 <= weight < math.inf for weight in (*state.member_weights, *state.utterance_weights.values())):
                raise EnsembleError(f"{path} is damaged: a weight is negative or not finite. Run that round again.")
            return state
        except (json.JSONDecodeError, KeyError, TypeError, AttributeError):
            raise EnsembleError(f"{path} is cut short, or is not a file from `fairseq-ensemble boost`.") from None

    def as_json(self) -> str:
        """The text of its file."""
        return json.dumps({"format": FORMAT_VERSION, **asdict(self)}, ensure_ascii=False)

    def weights_of(self, ids: Sequence[str]) -> np.ndarray:
        """The utterances' weights, in the order of these ids."""
        if set(ids) != self.utterance_weights.keys():
            raise EnsembleError("The boosting weights were computed on another training set: their ids differ.")
        weights = np.array([self.utterance_weights[name] for name in ids])
        return weights / weights.sum()

    def after_round(self, ids: Sequence[str], losses: np.ndarray) -> tuple["Boosting", float]:
        """The next state, and the member's weighted error. `losses` are its error rates, which are clipped to 1."""
        weights, losses = self.weights_of(ids), losses.clip(0, 1)
        error = float(weights @ losses)
        if error >= 0.5:  # no better than chance on the hard utterances: it is left out
            return Boosting([*self.member_weights, 0.0], self.utterance_weights, finished=True), error
        if error == 0:  # its weight is infinite
            return Boosting([0.0] * len(self.member_weights) + [1.0], self.utterance_weights, finished=True), error
        odds = error / (1 - error)
        weights = weights * odds ** (1 - losses)
        next_weights = dict(zip(ids, (weights / weights.sum()).tolist(), strict=True))
        return Boosting([*self.member_weights, -math.log(odds)], next_weights), error


def draw_rows(size: int, seed: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Draws `size` rows of as many, with replacement, and sorts them."""
    return np.sort(np.random.default_rng(seed).choice(size, size, p=weights))
