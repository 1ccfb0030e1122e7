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
    """`key_of` is asked at every step, so it must be quick. `normalize` is asked only of finished texts.

    A comma puts a hypothesis one step behind its twin. So they are compared by their totals on reaching the same words.
    """

    def __init__(
        self, pieces: Sequence[bytes], rows: int, key_of: Callable[[str], str], normalize: Callable[[str], str]
    ) -> None:
        self._pieces, self._key_of, self._normalize = pieces, key_of, normalize
        self._paths = [_Path(b"", "", {"": 0.0})] * rows

    def merge(self, scores: Tensor, parents: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each sentence's candidates, [sentences, candidates] and best first, with the repeats last and at -inf."""
        beaten = [self._beaten(*own) for own in zip(scores.tolist(), parents.tolist(), tokens.tolist(), strict=True)]
        is_beaten = torch.tensor(beaten, device=scores.device)
        scores, order = scores.masked_fill(is_beaten, -math.inf).sort(dim=1, descending=True, stable=True)
        return scores, parents.gather(1, order), tokens.gather(1, order)

    def advance(self, scores: Tensor, parents: Tensor, tokens: Tensor) -> None:
        """Go on with these candidates as the new rows."""
        chosen = zip(*(own.flatten().tolist() for own in (scores, parents, tokens)), strict=True)
        self._paths = [self._extended(*own) for own in chosen]

    def final_key(self, tokens: Tensor) -> str:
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
                if other == index or beaten[index] or beaten[other]:
                    continue
                if is_new and path.key in rival.trail:
                    beaten[other if scores[index] >= rival.trail[path.key] else index] = True
        return beaten
