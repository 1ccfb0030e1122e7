"""One stacked member, stepped at prefixes of unequal length."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ..member import BranchDecoder, join_pasts
from .decoder import attend_to_source
from .layers import Layer
from .weights import Weights


class StackedBranches(BranchDecoder):
    def __init__(self, weights: Weights, source: list[Tensor], source_mask: Tensor) -> None:
        self._weights, self._source, self._source_mask = weights, source, source_mask

    @torch.inference_mode()
    def step(
        self, sentences: Sequence[int], tokens: Sequence[int], pasts: Sequence[list[Tensor]]
    ) -> tuple[Tensor, list[Tensor]]:
        weights, as_tensor = self._weights, partial(torch.tensor, device=self._source_mask.device)
        depths = list(map(len, pasts))
        x = weights.positions(max(depths) + 1)[:, as_tensor(depths)]
        x = x.add(weights.embeddings[:, as_tensor(tokens)], alpha=weights.embedding_scale)
        if weights.embedding_norm is not None:
            x = weights.embedding_norm(x)
        # An empty slot at the end of each past takes the new position's keys and values.
        _, _, _, heads, _, head_width = self._source[0].shape
        empty = x.new_zeros(1, len(self._source), 2, heads, head_width)
        cache, is_real = join_pasts([[*past, empty] for past in pasts])
        present, places, width = _layout(sentences)
        for layer, own_cache, source in zip(weights.decoder_layers, cache, self._source, strict=True):
            assert layer.cross_attention is not None
            to_source = partial(
                _attend_by_sentence, layer, source[:, :, present], self._source_mask[present], as_tensor(places), width
            )
            x = layer.residual(x, layer.attention_norm, partial(_attend_to_past, layer, own_cache, is_real))
            x = layer.residual(x, layer.cross_attention.norm, to_source)
            x = layer.residual(x, layer.feed_forward_norm, layer.feed_forward)
        if weights.decoder_norm is not None:
            x = weights.decoder_norm(x)
        memories = [own.clone() for own in cache[:, :, :, :, -1:].permute(2, 4, 0, 1, 3, 5)]
        return weights.output(x)[0].float().log_softmax(1), memories


def _layout(sentences: Sequence[int]) -> tuple[list[int], list[int], int]:
    """A sentence's prefixes share its keys, as beams do. Returns the sentences, each prefix's row, and the beam."""
    counts = Counter(sentences)
    width = max(counts.values())
    free = {sentence: iter(range(width * index, width * (index + 1))) for index, sentence in enumerate(counts)}
    return list(counts), [next(free[sentence]) for sentence in sentences], width


def _attend_to_past(layer: Layer, cache: Tensor, is_real: Tensor, x: Tensor) -> Tensor:
    fused = layer.query_key_value(x)[0].unflatten(1, (3, layer.heads, -1))
    cache[:, :, :, -1] = fused[:, 1:].transpose(0, 1)
    mixed = scaled_dot_product_attention(fused[:, 0, :, None], cache[0], cache[1], is_real[:, None, None])
    return layer.attention_output(mixed.flatten(1)[None])


def _attend_by_sentence(layer: Layer, source: Tensor, mask: Tensor, places: Tensor, width: int, x: Tensor) -> Tensor:
    padded = x.new_zeros(1, len(mask) * width, x.size(2)).index_copy_(1, places, x)
    return attend_to_source(layer, source, mask, None, padded)[:, places]
