"""The stacked decoder, step by step or along given texts.

A sentence's beams share one copy of the cross-attention keys. They also share one self-attention cache, in which step
t writes slots t * beam onwards. It is never reordered: each beam masks the slots that are not its ancestors.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import torch
from torch import Tensor
from torch.nn.functional import pad

from .kv_cache import KVCache
from .layers import self_attention
from .weights import Weights

_FIRST_CAPACITY = 16  # steps
_MOST_SLOTS = 4096  # padded tokens in one pass of `run_texts`


@dataclass
class State:
    """Everything that a step reads and writes. It holds no Python numbers that change, so a step can be replayed."""

    source: list[KVCache]  # for each layer
    source_mask: Tensor  # [sentences, 1, positions], added to the scores
    cache: list[KVCache]  # of self-attention, for each layer
    ancestry: Tensor  # [sentences, beam, slots]: 0 at the slots of a hypothesis's own tokens, and else -inf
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
    return [KVCache.of_states(cross.key_value, states, heads) for cross, heads in attentions if cross is not None]


class PaddedRows:
    """Pads rows so that every sentence has equally many, as attention needs. `sentences` gives each row's sentence."""

    def __init__(self, sentences: Sequence[int], device: torch.device) -> None:
        counts = Counter(sentences)
        self.rows_each = max(counts.values())
        free_rows = {sentence: count(index * self.rows_each) for index, sentence in enumerate(counts)}
        self.sentences = torch.tensor(list(counts), device=device)
        self.real_rows = torch.tensor([next(free_rows[sentence]) for sentence in sentences], device=device)

    def apply(self, attend: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Run `attend` on the padded form of `x`, [members, rows, width], and drop the padding from its output."""
        padded = x.new_zeros(len(x), len(self.sentences) * self.rows_each, x.size(2)).index_copy_(1, self.real_rows, x)
        return attend(padded)[:, self.real_rows]


def run_decoder(
    weights: Weights,
    x: Tensor,
    attend_to_past: Callable[[int, Tensor], Tensor],
    source: list[KVCache],
    source_mask: Tensor,
    attention: bool = False,
    padding: PaddedRows | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Run the layers on embedded tokens. Without `padding`, each sentence has equally many rows, in order.

    `attend_to_past` is self-attention: it takes a layer's index, and its queries, keys and values side by side.
    Returns the last hidden states [members, rows, width], and with `attention` the mean cross-attention of the
    alignment heads, [members, rows with any padding, positions].
    """
    layers, attention_by_layer = weights.decoder_layers, []
    alignment_heads = weights.alignment_heads or {len(layers) - 1: list(range(layers[-1].heads))}
    mask = source_mask if padding is None else source_mask[padding.sentences]

    def attend_to_source(index: int, query: Tensor) -> Tensor:
        cache = source[index] if padding is None else source[index].of_sentences(padding.sentences)
        if attention and alignment_heads.get(index):
            attention_by_layer.append(_attention_weights(cache, mask, alignment_heads[index], query))
        return cache.attend(query, mask, mask.size(2))

    for index, layer in enumerate(layers):
        x = layer.self_attention_block(x, partial(attend_to_past, index))
        if layer.cross_attention is not None:
            to_source = partial(attend_to_source, index)
            x = layer.cross_attention_block(x, to_source if padding is None else partial(padding.apply, to_source))
        x = layer.feed_forward_block(x)
    hidden = x if weights.decoder_norm is None else weights.decoder_norm(x)
    return hidden, torch.cat(attention_by_layer, 2).mean(2).flatten(1, 2) if attention_by_layer else None


def _attention_weights(source: KVCache, mask: Tensor, heads: list[int], query: Tensor) -> Tensor:
    """Some heads' cross-attention weights, [members, sentences, heads, rows, positions], which kernels do not keep."""
    *_, all_heads, _, head_width = source.stored.shape
    by_head = query.view(len(query), len(mask), -1, all_heads, head_width).transpose(2, 3)
    keys = replace(source, stored=source.stored[:1, :, :, heads]).keys()[:, :, :, : mask.size(2)]
    scores = by_head[:, :, heads] @ keys.mT * head_width**-0.5 + mask[:, None]
    return scores.softmax(4, dtype=torch.float32)


@torch.inference_mode()
def run_step(
    weights: Weights, state: State, tokens: Tensor, steps: int, attention: bool
) -> tuple[Tensor, Tensor | None]:
    """Advance by the latest `tokens` [rows], reading `steps` steps of the cache. Returns what `run_decoder` does."""
    sentences, beam, _ = state.ancestry.shape
    slots = state.step * beam + torch.arange(beam, device=tokens.device)
    state.ancestry.scatter_(2, slots[None, :, None].expand(sentences, -1, -1), 0)

    def attend_to_past(index: int, projected: Tensor) -> Tensor:
        cache, heads = state.cache[index], weights.decoder_layers[index].heads
        cache.write(slots, projected.view(len(projected), sentences, beam, 3, heads, -1))
        return cache.attend(projected, state.ancestry, steps * beam)

    x = weights.embed(tokens, state.positions.index_select(1, state.step))
    state.step += 1
    return run_decoder(weights, x, attend_to_past, state.source, state.source_mask, attention)


class ExactSteps:
    """The decoder with one search's cache, at that search's exact shapes. `graphs.ReplayedSteps` rounds them up."""

    def __init__(
        self, weights: Weights, source: list[KVCache], source_mask: Tensor, beam: int, attention: bool = False
    ) -> None:
        self._weights, self._attention, self._step_count = weights, attention, 0
        self._state = State.start(weights, source, source_mask, beam, _FIRST_CAPACITY)

    def advance(self, tokens: Tensor) -> tuple[Tensor, Tensor | None]:
        """Advance by the latest `tokens` [rows], and return what `run_decoder` does."""
        self._step_count += 1
        if self._step_count > self._state.capacity:
            self._state.double_capacity(self._weights)
        return run_step(self._weights, self._state, tokens, self._step_count, self._attention)

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        """Continue from these `rows` of the last step. `sentences` are those that remain, if some have finished."""
        ancestry = self._state.ancestry
        if sentences is not None:
            self._state.keep(sentences)
        self._state.ancestry = ancestry.flatten(0, 1)[rows].view(-1, *ancestry.shape[1:])


class TokenTree:
    """A prefix tree of one sentence's texts, so that a shared prefix is run once. `paths` has each text's nodes."""

    def __init__(self, sentence: int, texts: Sequence[Sequence[int]]) -> None:
        self.sentence = sentence
        nodes: dict[tuple[int, int], int] = {}  # by parent and token
        self.depths: list[int] = []
        self.paths: list[list[int]] = []
        for text in texts:
            path = [-1]
            for depth, token in enumerate(text):
                path.append(nodes.setdefault((path[-1], token), len(nodes)))
                if len(nodes) > len(self.depths):
                    self.depths.append(depth)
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
        batch = trees[start : start + at_once]
        by_node = _run_trees(weights, source, source_mask, batch, attention)
        for tree, outputs in zip(batch, by_node.split([len(tree.tokens) for tree in batch], 1), strict=True):
            yield from (outputs[:, path] for path in tree.paths)


def _run_trees(
    weights: Weights, source: list[KVCache], source_mask: Tensor, trees: Sequence[TokenTree], attention: bool
) -> Tensor:
    """The linear layers see only real nodes. For attention, each sentence's are padded to one size."""
    device = source_mask.device
    padding = PaddedRows([tree.sentence for tree in trees for _ in tree.tokens], device)
    visible = torch.stack([tree.visibility(padding.rows_each) for tree in trees]).to(device)

    def attend_to_ancestors(index: int, projected: Tensor) -> Tensor:
        heads = weights.decoder_layers[index].heads
        return padding.apply(partial(self_attention, heads, len(trees), visible), projected)

    tokens = torch.tensor([token for tree in trees for token in tree.tokens], device=device)
    x = weights.embed_at(tokens, [depth for tree in trees for depth in tree.depths])
    hidden, alignment = run_decoder(weights, x, attend_to_ancestors, source, source_mask, attention, padding)
    assert (alignment is not None) == attention, "a language model has no cross-attention"
    return hidden if alignment is None else alignment[:, padding.real_rows]
