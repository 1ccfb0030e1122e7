"""Each member's log-probability of whole texts, for n-best lists and selectors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..combiners.base import LOG_ZERO
from ..members import Group
from ..members.lexicon import Lexicon
from .encoded import Encoded
from .fusion import Fusion, reader_of_language_model
from .reference import score_together

Texts = Sequence[Sequence[Tensor]]  # for each sentence; in the leader's tokens, and ending in </s>


@torch.no_grad()
def member_scores(encoded: Encoded, members: Sequence[int], leader: Lexicon, texts: Texts) -> list[list[list[float]]]:
    """By sentence, text and member. A member runs once along all the texts."""
    selected = encoded.select(members)
    dense = [position for position, member in enumerate(selected.members) if member.lexicon is leader]
    by_text = score_together(selected.select(dense).start, texts)
    scores = {
        position: [[float(own[place].clamp_min(LOG_ZERO).sum()) for own in by_sentence] for by_sentence in by_text]
        for place, position in enumerate(dense)
    }
    for position in set(range(len(members))) - set(dense):
        scores[position] = selected.reader(position, leader).score_texts(_as_text(texts, leader))
    by_sentence = zip(*(scores[position] for position in range(len(members))), strict=True)
    return [list(map(list, zip(*own, strict=True))) for own in by_sentence]


@torch.no_grad()
def language_model_scores(group: Group, leader: Lexicon, lengths: Tensor, texts: Texts) -> list[list[float]]:
    if (reader := reader_of_language_model(group, leader, lengths)) is not None:
        return reader.score_texts(_as_text(texts, leader))
    by_text = score_together(lambda beam: _Alone(group, leader, lengths, beam), texts)
    return [[float(own.sum()) for own in by_sentence] for by_sentence in by_text]


class _Alone:
    """A language model with the leader's tokens, as a decoder."""

    def __init__(self, group: Group, leader: Lexicon, lengths: Tensor, beam: int) -> None:
        self._fusion = Fusion(group, leader, lengths, beam, candidates=0)
        self.finish = self._fusion.finish

    def step(self, tokens: Tensor) -> Tensor:
        return self._fusion.step(tokens, tokens.new_empty(0))

    def reorder(self, rows: Tensor) -> None:
        self._fusion.reorder(rows, None)


def _as_text(texts: Texts, leader: Lexicon) -> list[list[str]]:
    return [[leader.text_of(tokens.tolist()) for tokens in own] for own in texts]
