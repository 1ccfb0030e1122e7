"""The stacked decoder along given texts, with all their tokens at once."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from .decoder import attend_to_source
from .kv_cache import KVCache
from .layers import Layer
from .operations import attend_once
from .weights import Weights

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
