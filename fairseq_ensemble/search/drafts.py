"""Drafts: what each member writes alone, by greedy search."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from ..combiners import Context
from ..data.vocabulary import BLANK, EOS, PAD
from ..members.capabilities import BestPath, TokenFrames
from ..members.member import model_indices
from ..support.text import has_letters
from .encoded import Encoded, EncodedPart
from .hypothesis import Draft

_TOP_K = 8  # tokens over which a step's entropy is computed
_TAIL_NATS = 3.0  # stands for the entropy among all the other tokens
_MAX_TOKENS_PER_SOURCE = {"speech": 0.3, "text": 3.0, "binarized": 3.0}
_MIN_TOKEN_LIMIT = 10


def drafts_of(encoded: Encoded, position: int, prefixes: Tensor | None = None) -> list[Draft]:
    """One member's draft of each sentence, which starts with any row of `prefixes`. It is made once for a batch."""
    if (key := (position, prefixes is not None)) not in encoded.drafts:
        encoded.drafts[key] = _draft(encoded.select([position]), prefixes)
    return encoded.drafts[key]


def best_paths_of(part: EncodedPart) -> list[list[BestPath]] | None:
    """By member and sentence, the greedy texts of frame-synchronous models. None for any others."""
    capabilities = part.capabilities
    if capabilities.start or part.ctc is None:
        paths = capabilities.best_paths() if capabilities.best_paths else []
        return [paths] if paths else None
    by_member, lengths = part.ctc  # each sentence's last frame holds </s>
    return [
        [_collapse(frames[: length - 1], member.word_break) for frames, length in zip(probs, lengths, strict=True)]
        for member, probs in zip(part.members, by_member, strict=True)
    ]


def _collapse(probs: Tensor, word_break: int | None) -> BestPath:
    """CTC's greedy decoding of [frames, vocabulary]. A token's probability is its peak over its frames."""
    peaks, frame_tokens = (values.tolist() for values in probs.max(1))
    tokens, spans = [], []
    for token, run in groupby(range(len(probs)), frame_tokens.__getitem__):
        if token != BLANK:
            frames = list(run)
            tokens.append(token)
            spans.append((frames[0], frames[-1] + 1))
    while tokens and tokens[-1] == word_break:  # the prefix scorer counts it as part of the end
        del tokens[-1], spans[-1]
    log_probs = [math.log(max(peaks[start:stop])) for start, stop in spans]
    return BestPath(tokens, log_probs, TokenFrames(np.reshape(spans, (-1, 2)), len(probs)))


def context_of(encoded: Encoded, positions: Sequence[int]) -> Context:
    """For each of these members and each sentence: its draft's entropy, and its distance from the other drafts."""
    device = encoded.sources.lengths.device
    if len(positions) == 1:
        return Context(*torch.zeros(2, 1, len(encoded.sources), device=device))
    entropies, disagreements, models = [], [], model_indices(encoded.select(positions).members)
    for drafts in zip(*(drafts_of(encoded, position) for position in positions), strict=True):
        entropies.append([draft.entropy_per_character for draft in drafts])
        disagreements.append(disagreement_among([draft.letters for draft in drafts], models))
    return Context(torch.tensor(entropies, device=device).T, torch.tensor(disagreements, device=device).T)


def disagreement_among(texts: Sequence[str], models: Sequence[int]) -> list[float]:
    """Each text's mean edit distance from the other models', from 0 to 1. Views of a lone model are compared."""
    owners = np.array(models if len(set(models)) > 1 else range(len(texts)))
    weights = (owners[:, None] != owners) / np.bincount(owners)[owners]
    distances = process.cdist(texts, texts, scorer=Levenshtein.normalized_distance, dtype=np.float64)
    return ((weights * distances).sum(1) / weights.sum(1).clip(1)).tolist()


@torch.no_grad()
def _draft(encoded: Encoded, forced: Tensor | None) -> list[Draft]:
    """A lone member's greedy search. A best path is taken as it is, and stepped along only for its scores."""
    sources, (member,) = encoded.sources, encoded.members
    best_paths = best_paths_of(encoded.parts[0]) if forced is None else None
    if best_paths:
        starts = [[*path.tokens, EOS] for path in best_paths[0]]
        limits = list(map(len, starts))
        decoder = encoded.start(texts=list(map(sources.lengths.new_tensor, starts)))
    else:
        starts = [[]] * len(sources) if forced is None else [row[row != PAD].tolist() for row in forced]
        longest = (member.limits.target or 10**6) - 1
        limits = (_MAX_TOKENS_PER_SOURCE[sources.kind] * sources.lengths).clamp(_MIN_TOKEN_LIMIT, longest).tolist()
        decoder = encoded.start()
    outputs: list[list[int]] = [[] for _ in limits]
    scores: list[list[float]] = [[] for _ in limits]
    entropies, live = [0.0] * len(sources), list(range(len(sources)))
    prefixes = sources.lengths.new_full((len(sources), 1), EOS)
    while live:
        log_probs = decoder.step(prefixes)[0].index_fill(1, prefixes.new_tensor([PAD]), -math.inf)
        top = log_probs.topk(min(_TOP_K, log_probs.size(1)))
        top_probs, top_tokens = top.values.exp().tolist(), top.indices.tolist()
        step, unfinished = prefixes.size(1) - 1, []
        for row, sentence in enumerate(live):
            token = starts[sentence][step] if step < len(starts[sentence]) else top_tokens[row][0]
            outputs[sentence].append(token)
            scores[sentence].append(float(log_probs[row, token]))
            entropies[sentence] += _entropy(top_probs[row], [member.token_set.pieces[each] for each in top_tokens[row]])
            if token != EOS and step + 1 < limits[sentence]:
                unfinished.append(row)
        live = [live[row] for row in unfinished]
        if live:
            last_tokens = prefixes.new_tensor([outputs[sentence][-1:] for sentence in live])
            prefixes = torch.cat([prefixes[unfinished], last_tokens], 1)
            decoder.reorder(prefixes.new_tensor(unfinished))
    decoder.finish()
    drafts = []
    for output, entropy, token_scores in zip(outputs, entropies, scores, strict=True):
        tokens, is_cut = [token for token in output if token != EOS], output[-1] != EOS
        drafts.append(Draft(tokens, member.token_set.text_of(output), entropy, is_cut, token_scores[: len(tokens)]))
    return drafts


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
