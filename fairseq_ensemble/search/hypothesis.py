"""What a search finds, and its alignment to the source."""

from dataclasses import dataclass
from typing import Any

import torch
from fairseq import utils
from torch import Tensor

from ..data.vocabulary import EOS, PAD, UNK
from ..selection import ScoredText
from .sources import Sources


@dataclass
class Hypothesis:
    tokens: Tensor  # ending in </s>
    score: float  # their natural log-probability, after the length penalty
    token_scores: Tensor
    attention: Tensor | None = None  # [source, tokens]
    alignment: Any = None  # as fairseq prints it
    scored: ScoredText | None = None  # with each member's score, if that was asked for


Hypotheses = list[list[Hypothesis]]  # for each sentence, the best first


def spread_over_source(attention: Tensor, source_length: int) -> Tensor:
    """Share attention over subsampled positions [..., positions] among the input frames that each one covers."""
    positions = attention.size(-1)
    if positions == source_length:
        return attention
    frames = torch.arange(source_length, device=attention.device)
    stride = next((2**halvings for halvings in range(8) if -(-source_length // 2**halvings) == positions), None)
    if stride is None:
        return attention[..., frames * positions // source_length] * (positions / source_length)
    return attention[..., frames // stride] / stride


def align(hypothesis: Hypothesis, sources: Sources, row: int, style: str) -> Any:
    """What fairseq prints on an `A-` line. Speech is aligned to 10 ms frames."""
    assert hypothesis.attention is not None
    attention, length = hypothesis.attention.T.cpu(), int(sources.lengths[row])
    if sources.tokens is not None:
        source = sources.tokens[row].cpu()
    else:
        attention = attention[:, :length] / attention[:, :length].sum(1, keepdim=True).clamp_min(1e-10)
        source = torch.full((length,), UNK)
    extract = utils.extract_soft_alignment if style == "soft" else utils.extract_hard_alignment
    return extract(attention, source, hypothesis.tokens.cpu(), PAD, EOS)
