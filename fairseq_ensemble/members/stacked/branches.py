"""One stacked member, stepped at prefixes of unequal length."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from ...runtime.decoder import attend_to_source
from ...runtime.kv_cache import KVCache
from ...runtime.layers import Layer
from ...runtime.operations import attend_once
from ...runtime.weights import Weights
from ..capabilities import BranchDecoder, join_pasts
from .head import Head


class StackedBranches(BranchDecoder):
    """Scores a follower's branching prefixes with one stacked member."""

    def __init__(
        self, weights: Weights, head: Head, source: list[KVCache], source_mask: Tensor, prompt: Tensor | None
    ) -> None:
        self._weights, self._head, self._source, self._source_mask = weights, head, source, source_mask
        self._prompt, self._as_tensor = prompt, partial(torch.tensor, device=source_mask.device)
        sentences = range(len(source_mask))
        self._prompt_pasts: list[list[Tensor]] = [[] for _ in sentences]  # of all but its last token
        for column in () if prompt is None else prompt.T[:-1]:
            entries = self._advance(sentences, column, self._prompt_pasts)[1]
            self._prompt_pasts = [[*past, entry] for past, entry in zip(self._prompt_pasts, entries, strict=True)]

    @torch.inference_mode()
    def step(
        self, sentences: Sequence[int], tokens: Sequence[int], pasts: Sequence[list[Tensor]]
    ) -> tuple[Tensor, list[Tensor]]:
        ids = self._head.model_ids(self._as_tensor(tokens))
        firsts = [row for row, past in enumerate(pasts) if not past]
        if self._prompt is not None and firsts:
            ids[firsts] = self._prompt[[sentences[row] for row in firsts], -1]
        whole = [[*self._prompt_pasts[sentence], *past] for sentence, past in zip(sentences, pasts, strict=True)]
        hidden, entries = self._advance(sentences, ids, whole)
        logits = self._weights.output(hidden)[0]
        first_logits, log_probs = logits[firsts], self._head.log_probs(logits, is_first=False)
        if firsts:
            log_probs[firsts] = self._head.log_probs(first_logits, is_first=True)
        return log_probs, entries

    @torch.inference_mode()
    def _advance(
        self, sentences: Sequence[int], ids: Tensor, pasts: Sequence[list[Tensor]]
    ) -> tuple[Tensor, list[Tensor]]:
        weights, depths, layers = self._weights, list(map(len, pasts)), self._weights.decoder_layers
        x = weights.embed(ids, weights.positions(max(depths) + 1)[:, self._as_tensor(depths)])
        # An empty slot at the end of each past takes the new position's keys and values.
        empty = x.new_zeros(1, len(layers), 2, layers[0].heads, x.size(2) // layers[0].heads)
        cache, is_real = join_pasts([[*past, empty] for past in pasts])
        present, places, width = _layout(sentences)
        for index, layer in enumerate(layers):
            x = layer.self_attention_block(x, partial(_attend_to_past, layer, cache[index], is_real))
            if layer.cross_attention is not None:
                source = self._source[index].of_sentences(self._as_tensor(present))
                mask = self._source_mask[present]
                to_source = partial(_attend_by_sentence, layer, source, mask, self._as_tensor(places), width)
                x = layer.cross_attention_block(x, to_source)
            x = layer.feed_forward_block(x)
        entries = [entry.clone() for entry in cache[:, :, :, :, -1:].permute(2, 4, 0, 1, 3, 5)]
        return x if weights.decoder_norm is None else weights.decoder_norm(x), entries


def _layout(sentences: Sequence[int]) -> tuple[list[int], list[int], int]:
    """Lays out a sentence's prefixes as a beam, to share its keys. Returns the sentences, the rows and the beam."""
    counts = Counter(sentences)
    width = max(counts.values())
    free = {sentence: iter(range(width * index, width * (index + 1))) for index, sentence in enumerate(counts)}
    return list(counts), [next(free[sentence]) for sentence in sentences], width


def _attend_to_past(layer: Layer, cache: Tensor, is_real: Tensor, projected: Tensor) -> Tensor:
    fused = projected[0].unflatten(1, (3, layer.heads, -1))
    cache[:, :, :, -1] = fused[:, 1:].transpose(0, 1)
    mixed = attend_once(fused[:, 0, :, None], cache[0], cache[1], is_real[:, None, None])
    return mixed.flatten(1)[None]


def _attend_by_sentence(layer: Layer, source: KVCache, mask: Tensor, places: Tensor, width: int, x: Tensor) -> Tensor:
    padded = x.new_zeros(1, len(mask) * width, x.size(2)).index_copy_(1, places, x)
    return attend_to_source(layer, source, mask, None, padded)[:, places]
