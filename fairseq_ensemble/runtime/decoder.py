"""The stacked decoder, step by step or along given texts.

A sentence's beams share one copy of the cross-attention keys. They also share one self-attention cache, in which step
t writes slots t * beam onwards. It is never reordered: each beam masks the slots that are not its ancestors.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from .kv_cache import KVCache
from .layers import Layer
from .operations import attend_once
from .weights import Weights

FIRST_CAPACITY = 16


@dataclass
class State:
    """Everything that a step reads and writes. It holds no Python numbers that change, so a step can be replayed."""

    source: list[KVCache]  # for each layer
    source_mask: Tensor  # [sentences, 1, positions], added to the scores
    cache: list[KVCache]
    ancestry: Tensor  # [sentences, beam, slots], 0 or -inf
    positions: Tensor  # [members or 1, steps, width]
    step: Tensor  # [1]

    @classmethod
    def start(cls, weights: Weights, source: list[KVCache], source_mask: Tensor, beam: int, steps: int) -> "State":
        """The state before the first step, with room for `steps` steps."""
        members, _, width = weights.embeddings.shape
        sentences, slots = len(source_mask), steps * beam
        cache = [
            KVCache(source_mask.new_zeros(2, members, sentences, layer.heads, slots, width // layer.heads))
            for layer in weights.decoder_layers
        ]
        ancestry = source_mask.new_full((sentences, beam, slots), -torch.inf)
        step = torch.zeros(1, dtype=torch.long, device=ancestry.device)
        return cls(list(source), source_mask, cache, ancestry, weights.positions(steps), step)

    @property
    def capacity(self) -> int:
        return self.positions.size(1)

    def double_capacity(self, weights: Weights) -> None:
        """Make room for twice as many steps."""
        slots = self.ancestry.size(2)
        for index, cache in enumerate(self.cache):
            self.cache[index] = KVCache(pad(cache.compact(), (0, 0, 0, slots)))
        self.ancestry = pad(self.ancestry, (0, slots), value=-torch.inf)
        self.positions = weights.positions(2 * self.capacity)

    def keep(self, sentences: Tensor) -> None:
        """Keep only these sentences, in this order."""
        for caches in (self.source, self.cache):
            for index, cache in enumerate(caches):
                caches[index] = cache.of_sentences(sentences)
        self.source_mask, self.ancestry = self.source_mask[sentences], self.ancestry[sentences]


def project_source(weights: Weights, states: Tensor) -> list[KVCache]:
    """Each decoder layer's keys and values for encoder states [members, sentences, positions, width]."""
    attentions = [(layer.cross_attention, layer.heads) for layer in weights.decoder_layers]
    return [KVCache.projected(cross.key_value, states, heads) for cross, heads in attentions if cross is not None]


@torch.inference_mode()
def run_step(
    weights: Weights, state: State, tokens: Tensor, steps: int, attention: bool
) -> tuple[Tensor, Tensor | None]:
    """Advance by the latest `tokens` [rows], reading the first `steps` steps of the cache.

    Returns the last hidden states [members, rows, width], and the attention if it is asked for.
    """
    beam = state.ancestry.size(1)
    slots = state.step * beam + torch.arange(beam, device=tokens.device)
    state.ancestry.scatter_(2, slots[None, :, None].expand(len(state.ancestry), -1, -1), 0)
    x = weights.embed(tokens, state.positions.index_select(1, state.step))
    attended: list[Tensor] = []
    for index, layer in enumerate(weights.decoder_layers):
        to_past = partial(_attend_to_past, layer, state.cache[index], slots, state.ancestry, steps * beam)
        x = layer.self_attention_block(x, to_past)
        if layer.cross_attention is not None:
            heads = (weights.aligning_heads or {len(weights.decoder_layers) - 1: list(range(layer.heads))}).get(index)
            record = (attended, heads) if attention and heads else None
            to_source = partial(attend_to_source, layer, state.source[index], state.source_mask, record)
            x = layer.cross_attention_block(x, to_source)
        x = layer.feed_forward_block(x)
    state.step += 1
    hidden = x if weights.decoder_norm is None else weights.decoder_norm(x)
    return hidden, torch.cat(attended, 2).mean(2).flatten(1, 2) if attended else None


def _attend_to_past(layer: Layer, cache: KVCache, slots: Tensor, ancestry: Tensor, used: int, fused: Tensor) -> Tensor:
    cache.write(slots, fused.view(fused.size(0), *ancestry.shape[:2], 3, layer.heads, -1))
    return cache.attend(fused, ancestry, used)


def attend_to_source(
    layer: Layer, source: KVCache, mask: Tensor, record: tuple[list[Tensor], list[int]] | None, query: Tensor
) -> Tensor:
    """Cross-attention for `query`. `record` is a list to append attention weights to, and the heads to take."""
    if record is not None:
        by_head = query.view(len(query), len(mask), -1, layer.heads, query.size(2) // layer.heads).transpose(2, 3)
        attended, heads = record
        keys = replace(source, stored=source.stored[:1, :, :, heads]).keys()[:, :, :, : mask.size(2)]
        scores = by_head[:, :, heads] @ keys.mT * by_head.size(4) ** -0.5 + mask[:, None]
        attended.append(scores.softmax(4, dtype=torch.float32))
    return source.attend(query, mask, mask.size(2))


class Steps(ABC):
    """The decoder's layers in one search."""

    @abstractmethod
    def advance(self, tokens: Tensor) -> tuple[Tensor, Tensor | None]:
        """Advance by the latest `tokens` [rows], and return what `run_step` does."""

    @abstractmethod
    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        """Continue from these `rows` of the last step. `sentences` are those that remain, if some have finished."""


class ExactSteps(Steps):
    """Steps at the exact shapes of the search."""

    def __init__(
        self, weights: Weights, source: list[KVCache], source_mask: Tensor, beam: int, attention: bool = False
    ) -> None:
        self._weights, self._attention, self._taken = weights, attention, 0
        self._state = State.start(weights, source, source_mask, beam, FIRST_CAPACITY)

    def advance(self, tokens: Tensor) -> tuple[Tensor, Tensor | None]:
        self._taken += 1
        if self._taken > self._state.capacity:
            self._state.double_capacity(self._weights)
        return run_step(self._weights, self._state, tokens, self._taken, self._attention)

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        ancestry = self._state.ancestry
        if sentences is not None:
            self._state.keep(sentences)
        self._state.ancestry = ancestry.flatten(0, 1)[rows].view(-1, *ancestry.shape[1:])


_MOST_SLOTS = 4096  # padded tokens in one pass


class TokenTree:
    """One sentence's texts. Those that start alike share their first nodes, which are then run once."""

    def __init__(self, sentence: int, texts: Sequence[Sequence[int]]) -> None:
        self.sentence = sentence
        nodes: dict[tuple[int, int], int] = {}  # by parent and token
        self.depths: list[int] = []
        self.paths: list[list[int]] = []
        for text in texts:
            path = [-1]
            for depth, token in enumerate(text):
                path.append(nodes.setdefault((path[-1], token), len(nodes)))
                self.depths += [depth] * (len(nodes) - len(self.depths))
            self.paths.append(path[1:])
        self.tokens = [token for _, token in nodes]

    def visibility(self, size: int) -> Tensor:
        """[size, size]: whether a node may attend to another, which is itself or an ancestor."""
        visible = torch.eye(size, dtype=torch.bool)
        for path in map(torch.tensor, self.paths):
            visible[path[:, None], path] = path[:, None] >= path
        return visible


@torch.inference_mode()
def run_texts(
    weights: Weights, source: list[KVCache], source_mask: Tensor, trees: Sequence[TokenTree], attention: bool = False
) -> Iterator[Tensor]:
    """Yields, for each text in turn, its last hidden states [members, tokens, width].

    With `attention` it yields the attention to the source instead, [members, tokens, positions].
    """
    at_once = max(1, _MOST_SLOTS // max((len(tree.tokens) for tree in trees), default=1))
    for start in range(0, len(trees), at_once):
        some = trees[start : start + at_once]
        by_node = _run_trees(weights, source, source_mask, some, attention)
        for tree, outputs in zip(some, by_node.split([len(tree.tokens) for tree in some], 1), strict=True):
            yield from (outputs[:, path] for path in tree.paths)


def _run_trees(
    weights: Weights, source: list[KVCache], source_mask: Tensor, trees: Sequence[TokenTree], attention: bool
) -> Tensor:
    """The linear layers see only real nodes. For attention, each sentence's are padded to one size."""
    as_tensor, size = partial(torch.tensor, device=source_mask.device), max(len(tree.tokens) for tree in trees)
    slots = as_tensor([size * row + node for row, tree in enumerate(trees) for node in range(len(tree.tokens))])
    sentences, depths = as_tensor([tree.sentence for tree in trees]), [depth for tree in trees for depth in tree.depths]
    visible = torch.stack([tree.visibility(size) for tree in trees]).to(source_mask.device)

    def padded(x: Tensor) -> Tensor:
        return x.new_zeros(len(x), len(trees) * size, x.size(2)).index_copy_(1, slots, x)

    def to_ancestors(layer: Layer, projected: Tensor) -> Tensor:
        members = len(projected)
        query, key, value = (
            padded(projected).view(members * len(trees), size, 3, layer.heads, -1).permute(2, 0, 3, 1, 4)
        )
        mixed = attend_once(query, key, value, visible.repeat(members, 1, 1)[:, None])
        return mixed.transpose(1, 2).reshape(members, len(trees) * size, -1)[:, slots]

    def to_source(index: int, layer: Layer, query: Tensor) -> Tensor:
        heads = aligning_heads.get(index) if attention else None
        record = (attended, heads) if heads else None
        keys = source[index].of_sentences(sentences)
        return attend_to_source(layer, keys, source_mask[sentences], record, padded(query))[:, slots]

    attended: list[Tensor] = []
    last = len(weights.decoder_layers) - 1
    aligning_heads = weights.aligning_heads or {last: list(range(weights.decoder_layers[last].heads))}
    tokens = as_tensor([token for tree in trees for token in tree.tokens])
    x = weights.embed(tokens, weights.positions(max(depths) + 1)[:, as_tensor(depths)])
    for index, layer in enumerate(weights.decoder_layers):
        x = layer.self_attention_block(x, partial(to_ancestors, layer))
        if layer.cross_attention is not None:
            x = layer.cross_attention_block(x, partial(to_source, index, layer))
        x = layer.feed_forward_block(x)
    if attention:
        return torch.cat(attended, 2).mean(2).flatten(1, 2)[:, slots]
    return x if weights.decoder_norm is None else weights.decoder_norm(x)
