"""What each member writes alone, by greedy search."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import count, groupby
from operator import itemgetter

import numpy as np
import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from ..combiners import Context
from ..data.vocabulary import BLANK, EOS, PAD
from ..members.capabilities import BestPath, TokenFrames
from ..support.text import has_letters
from .encoded import Encoded, EncodedPart
from .hypothesis import Draft

_CHOICES = 8
_TAIL_NATS = 3.0  # stands for the entropy among all the other tokens
_MOST_TOKENS_PER_SOURCE = {"speech": 0.3, "text": 3.0, "binarized": 3.0}
_FEWEST_TOKENS = 10


def drafts_of(encoded: Encoded, position: int, prefixes: Tensor | None = None) -> list[Draft]:
    """One member's draft of each sentence, which starts with any row of `prefixes`. It is made once for a batch."""
    if (key := (position, prefixes is not None)) not in encoded.drafts:
        encoded.drafts[key] = _draft(encoded.select([position]), prefixes)
    return encoded.drafts[key]


def best_paths_of(part: EncodedPart) -> list[list[BestPath]] | None:
    """By member and sentence, the greedy texts of models that write frame by frame. None for any others."""
    capabilities = part.capabilities
    if capabilities.start or part.ctc is None:
        paths = capabilities.best_paths() if capabilities.best_paths else []
        return [paths] if paths else None
    probs, lengths = part.ctc
    return [
        [_collapse(frames[: length - 1], member.word_break) for frames, length in zip(some, lengths, strict=True)]
        for member, some in zip(part.members, probs, strict=True)
    ]


def _collapse(probs: Tensor, word_break: int | None) -> BestPath:
    best = probs.max(1)
    runs = groupby(zip(best.indices.tolist(), best.values.tolist(), count()), itemgetter(0))
    kept = [list(run) for token, run in runs if token != BLANK]
    while kept and kept[-1][0][0] == word_break:  # the prefix scorer counts it as part of the end
        kept.pop()
    log_probs = [math.log(max(prob for _, prob, _ in run)) for run in kept]
    spans = np.reshape([(run[0][2], run[-1][2] + 1) for run in kept], (-1, 2))
    return BestPath([run[0][0] for run in kept], log_probs, TokenFrames(spans, len(probs)))


def context_of(encoded: Encoded, positions: Sequence[int]) -> Context:
    """How unsure each of these members is of its draft, and how far that is from the others', for each sentence."""
    lengths = encoded.sources.lengths
    if len(positions) == 1:
        return Context(*torch.zeros(2, 1, len(lengths), device=lengths.device))
    entropies, disagreements = [], []
    for drafts in zip(*(drafts_of(encoded, position) for position in positions), strict=True):
        entropies.append([draft.entropy_per_character for draft in drafts])
        disagreements.append(disagreement_among([draft.letters for draft in drafts]))
    return Context(*(torch.tensor(table, device=lengths.device).T for table in (entropies, disagreements)))


def disagreement_among(texts: Sequence[str]) -> list[float]:
    """Each text's mean distance from the others, from 0 to 1."""
    others = max(1, len(texts) - 1)
    return [sum(Levenshtein.normalized_distance(text, other) for other in texts) / others for text in texts]


@torch.no_grad()
def _draft(encoded: Encoded, forced: Tensor | None) -> list[Draft]:
    sources, (member,) = encoded.sources, encoded.members
    found = best_paths_of(encoded.parts[0]) if forced is None else None
    paths = [[*path.tokens, EOS] for path in found[0]] if found else []
    decoder = encoded.start(texts=list(map(sources.lengths.new_tensor, paths)) if paths else None)
    pieces, most = member.token_set.pieces, (member.limits.target or 10**6) - 1
    limits = (_MOST_TOKENS_PER_SOURCE[sources.kind] * sources.lengths).clamp(_FEWEST_TOKENS, most).tolist()
    limits = list(map(len, paths)) or limits
    starts = (paths or [[] for _ in limits]) if forced is None else [row[row != PAD].tolist() for row in forced]
    written: list[list[int]] = [[] for _ in limits]
    scores: list[list[float]] = [[] for _ in limits]
    entropies, live = [0.0] * len(sources), list(range(len(sources)))
    prefixes = sources.lengths.new_full((len(sources), 1), EOS)
    while live:
        log_probs = decoder.step(prefixes)[0].index_fill(1, prefixes.new_tensor([PAD]), -math.inf)
        top, tokens = log_probs.topk(min(_CHOICES, log_probs.size(1)))
        step, going_on = prefixes.size(1) - 1, []
        for row, (sentence, probs, choices) in enumerate(zip(live, top.exp().tolist(), tokens.tolist(), strict=True)):
            written[sentence].append(starts[sentence][step] if step < len(starts[sentence]) else choices[0])
            scores[sentence].append(float(log_probs[row, written[sentence][-1]]))
            entropies[sentence] += _entropy(probs, [pieces[token] for token in choices])
            if written[sentence][-1] != EOS and step + 1 < limits[sentence]:
                going_on.append(row)
        live = [live[row] for row in going_on]
        if live:
            prefixes = torch.cat([prefixes[going_on], prefixes.new_tensor([written[at][-1:] for at in live])], 1)
            decoder.reorder(prefixes.new_tensor(going_on))
    decoder.finish()
    are_cut = [tokens[-1] != EOS for tokens in written]
    without_end = [[token for token in tokens if token != EOS] for tokens in written]
    scores = [some[: len(tokens)] for some, tokens in zip(scores, without_end, strict=True)]
    return list(map(Draft, without_end, map(member.token_set.text_of, written), entropies, are_cut, scores))


def _entropy(probs: list[float], pieces: list[bytes]) -> float:
    """The entropy of one step's choice. Tokens that differ only in case are one choice, and punctuation is none."""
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
