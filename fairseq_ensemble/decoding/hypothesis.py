"""What a search finds."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ..selection import ScoredText


@dataclass
class Hypothesis:
    tokens: Tensor  # ending in </s>
    score: float  # their natural log-probability, after the length penalty
    token_scores: Tensor
    attention: Tensor | None = None  # [source, tokens]
    alignment: Any = None  # as fairseq prints it
    scored: ScoredText | None = None  # with each member's score, if that was asked for


Hypotheses = list[list[Hypothesis]]  # for each sentence, the best first
