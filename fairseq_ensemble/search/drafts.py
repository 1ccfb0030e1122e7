"""What each member makes of a whole input by itself, from which its reliability there is judged."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from rapidfuzz.distance import Levenshtein

from ..combiners import Context
from ..data.vocabulary import EOS, PAD
from ..text import has_letters, words_only
from .encoded import Encoded

_CHOICES = 8
_TAIL_NATS = 3.0  # stands for the entropy among all the other tokens
_MOST_TOKENS_PER_SOURCE = {"speech": 0.3, "text": 3.0, "binarized": 3.0}
_FEWEST_TOKENS = 10
# Every text starts with these, so that a member which hears nothing does not seem sure.
_PRIOR_NATS, _PRIOR_LETTERS = 0.2, 2


class Hearing(NamedTuple):
    text: str  # by greedy search
    entropy: float  # of its choices between words, and not of case or punctuation

    @property
    def letters(self) -> str:
        return words_only(self.text).replace(" ", "")

    @property
    def doubt(self) -> float:
        """Word breaks count, or a string of short words would seem as doubtful as long nonsense."""
        return (self.entropy + _PRIOR_NATS) / (len(words_only(self.text)) + _PRIOR_LETTERS)


def hearings_of(encoded: Encoded, member: int) -> list[Hearing]:
    """For each sentence. They are worked out once for a batch."""
    if member not in encoded.hearings:
        encoded.hearings[member] = _hear(encoded.select([member]))
    return encoded.hearings[member]


def context_of(encoded: Encoded, members: Sequence[int]) -> Context:
    """With one row for each sentence."""
    lengths = encoded.sources.lengths
    if len(members) == 1:
        return Context(*torch.zeros(2, 1, len(lengths), device=lengths.device))
    doubt, disagreement = [], []
    for heard in zip(*(hearings_of(encoded, member) for member in members), strict=True):
        texts = [own.letters for own in heard]
        doubt.append([own.doubt for own in heard])
        distances = ([Levenshtein.normalized_distance(own, other) for other in texts] for own in texts)
        disagreement.append([sum(own) / (len(texts) - 1) for own in distances])
    return Context(*(torch.tensor(own, device=lengths.device).T for own in (doubt, disagreement)))


def _hear(encoded: Encoded) -> list[Hearing]:
    decoder, sources, (member,) = encoded.start(), encoded.sources, encoded.members
    pieces, most = member.lexicon.pieces, (member.limits.target or 10**6) - 1
    limits = (
        (_MOST_TOKENS_PER_SOURCE[sources.kind] * sources.lengths).clamp_min(_FEWEST_TOKENS).clamp_max(most).tolist()
    )
    texts, entropies, live = [b""] * len(sources), [0.0] * len(sources), list(range(len(sources)))
    prefixes = sources.lengths.new_full((len(sources), 1), EOS)
    while live:
        log_probs = decoder.step(prefixes)[0].index_fill(1, prefixes.new_tensor([PAD]), -math.inf)
        top, tokens = log_probs.topk(min(_CHOICES, log_probs.size(1)))
        going_on = []
        for row, (sentence, probs, own) in enumerate(zip(live, top.exp().tolist(), tokens.tolist(), strict=True)):
            texts[sentence] += pieces[own[0]]
            entropies[sentence] += _entropy(probs, [pieces[token] for token in own])
            if own[0] != EOS and prefixes.size(1) < limits[sentence]:
                going_on.append(row)
        prefixes = torch.cat([prefixes, tokens[:, :1]], 1)[going_on]
        live = [live[row] for row in going_on]
        if live:
            decoder.reorder(prefixes.new_tensor(going_on))
    decoder.finish()
    return [
        Hearing(" ".join(own.decode(errors="ignore").split()), nats) for own, nats in zip(texts, entropies, strict=True)
    ]


def _entropy(probs: list[float], pieces: list[bytes]) -> float:
    """Tokens that differ only in case are one choice, and punctuation is none."""
    keys = [piece.strip().lower() if has_letters(piece) or not piece.strip() else None for piece in pieces]
    if keys[0] is None:
        return 0.0
    choices: dict[bytes | None, float] = defaultdict(float)
    for key, prob in zip(keys, probs, strict=True):
        choices[key] += prob
    choices[None] = max(0.0, 1 - sum(probs))
    total = sum(choices.values())
    among = -sum(prob * math.log(prob / total) for prob in choices.values() if prob > 0)
    return (among + _TAIL_NATS * choices[None]) / total
