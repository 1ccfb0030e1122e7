"""Keeping a beam of different words: of the hypotheses that say the same, only the likeliest goes on."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class _Path(NamedTuple):
    text: bytes
    key: str
    trail: dict[str, float]  # each key that it has had, with its total on reaching that


class Merger:
    """Finds the hypotheses of a beam that say the same words, so that only the likeliest goes on.

    A comma puts a hypothesis one step behind its twin, so they are compared by their totals on reaching the same words.
    `key_of` is asked at every step, and must be quick. `normalize` is asked only of finished texts.
    """

    def __init__(
        self, pieces: Sequence[bytes], rows: int, key_of: Callable[[str], str], normalize: Callable[[str], str]
    ) -> None:
        self._pieces, self._key_of, self._normalize = pieces, key_of, normalize
        self._paths = [_Path(b"", "", {"": 0.0})] * rows

    def merge(self, scores: Tensor, parents: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each sentence's candidates, [sentences, candidates] and best first, with the repeats last and at -inf."""
        beaten = list(map(self._beaten, scores.tolist(), parents.tolist(), tokens.tolist()))
        is_beaten = torch.tensor(beaten, device=scores.device)
        scores, order = scores.masked_fill(is_beaten, -math.inf).sort(dim=1, descending=True, stable=True)
        return scores, parents.gather(1, order), tokens.gather(1, order)

    def advance(self, scores: Tensor, parents: Tensor, tokens: Tensor) -> None:
        """Go on with these candidates as the new rows."""
        self._paths = list(map(self._extended, *(table.flatten().tolist() for table in (scores, parents, tokens))))

    def final_key(self, tokens: Tensor) -> str:
        """What tells a finished hypothesis from the others."""
        text = b"".join(self._pieces[token] for token in tokens.tolist()).decode(errors="ignore")
        return self._normalize(" ".join(text.split()))

    def _extended(self, score: float, parent: int, token: int) -> _Path:
        path = self._paths[parent]
        text = path.text + self._pieces[token]
        key = self._key_of(text.decode(errors="backslashreplace"))
        return _Path(text, key, path.trail if key in path.trail else path.trail | {key: score})

    def _beaten(self, scores: list[float], parents: list[int], tokens: list[int]) -> list[bool]:
        live = [index for index, score in enumerate(scores) if score > -math.inf]
        paths = {index: self._extended(scores[index], parents[index], tokens[index]) for index in live}
        beaten = [False] * len(scores)
        for index, path in paths.items():
            is_new = path.trail is not self._paths[parents[index]].trail
            for other, rival in paths.items():
                is_contest = is_new and other != index and not (beaten[index] or beaten[other])
                if is_contest and path.key in rival.trail:
                    beaten[other if scores[index] >= rival.trail[path.key] else index] = True
        return beaten
