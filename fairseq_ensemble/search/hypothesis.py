"""What decoding produces: a member's draft, and a search's hypothesis with its alignment to the source."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from statistics import fmean
from typing import NamedTuple

import torch
from fairseq import utils
from torch import Tensor

from ..data.vocabulary import EOS, PAD, UNK
from ..selection import ScoredText
from ..text import words_only
from .decision import Decision
from .sources import Sources

# Every draft starts with these, so that a member which hears nothing does not seem sure.
_PRIOR_NATS, _PRIOR_LETTERS = 0.2, 2


class Draft(NamedTuple):
    """What one member writes alone."""

    tokens: list[int]  # in the member's lexicon, without </s>
    text: str
    entropy: float  # of its choices between words, and not of case or punctuation
    is_cut: bool = False  # it reached the limit of drafts
    log_probs: Sequence[float] = ()  # of each token

    @property
    def letters(self) -> str:
        """The text without case, punctuation or spaces."""
        return words_only(self.text).replace(" ", "")

    @property
    def entropy_per_character(self) -> float:
        """The entropy over the text's length. Spaces count, or short words would seem as unsure as long nonsense."""
        return (self.entropy + _PRIOR_NATS) / (len(words_only(self.text)) + _PRIOR_LETTERS)


class Verdict(NamedTuple):
    """How consensus search came to one word."""

    key: str  # the word without case or punctuation
    decision: float | None  # the combiner's log-probability of its alternative; None if it was not in dispute
    draft_log_probs: tuple[float, ...]  # in each draft that has it
    agreement: float  # the share of the drafts that do

    @property
    def log_prob(self) -> float:
        return (self.decision or 0.0) + fmean(self.draft_log_probs)


@dataclass
class Hypothesis:
    """One finished output of a search."""

    tokens: Tensor  # ending in </s>
    score: float  # their natural log-probability, after the length penalty
    token_scores: Tensor
    attention: Tensor | None = None  # [source, tokens]
    alignment: Sequence[object] | None = None  # as fairseq prints it
    scored: ScoredText | None = None  # with each member's score, if that was asked for
    verdicts: Sequence[Verdict] | None = None  # on each word, from consensus search
    decisions: Sequence[Decision] = ()  # on disputes and on terms


Hypotheses = list[list[Hypothesis]]  # for each sentence, the best first


def verdicts_on(words: Sequence[str], found: Hypothesis) -> list[Verdict]:
    """The verdict on each word as it is printed. One that was respelled takes that on the word in its place."""
    known, verdicts = found.verdicts or (), []
    matcher = SequenceMatcher(None, list(map(words_only, words)), [verdict.key for verdict in known], autojunk=False)
    for _, start, end, first, last in matcher.get_opcodes():
        verdicts += [known[max(0, min(first + offset, last - 1))] for offset in range(end - start)]
    return verdicts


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


def align(hypothesis: Hypothesis, sources: Sources, row: int, style: str) -> Sequence[object]:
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
