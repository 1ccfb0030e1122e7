"""Sparse tables of how often each true token was seen in each cell."""

import torch
from torch import Tensor

_MOST_TOKENS_PER_CELL = 64
_MOST_ENTRIES = 4_000_000


def count_by_cell(cells: Tensor, targets: Tensor, cell_count: int, vocabulary_size: int) -> tuple[Tensor, Tensor]:
    """Count each cell's commonest true tokens. Returns the tokens and their counts, [cells, K], padded with 0s."""
    pairs, counts = (cells * vocabulary_size + targets).unique(return_counts=True)
    order = ((pairs // vocabulary_size) * (counts.max() + 1) - counts).argsort(stable=True)
    pairs, counts = pairs[order], counts[order]
    owners = pairs // vocabulary_size
    places = torch.arange(len(pairs)) - torch.searchsorted(owners, owners)
    width = min(int(places.max()) + 1, _MOST_TOKENS_PER_CELL, max(1, _MOST_ENTRIES // cell_count))
    kept = places < width
    tokens, table = torch.zeros(cell_count, width, dtype=torch.int32), torch.zeros(cell_count, width)
    tokens[owners[kept], places[kept]] = (pairs[kept] % vocabulary_size).int()
    table[owners[kept], places[kept]] = counts[kept].float()
    return tokens, table


def look_up(tokens: Tensor, table: Tensor, cells: Tensor, vocabulary_size: int) -> Tensor:
    """Expand the counts of some cells [...] to the whole vocabulary: [..., vocabulary]."""
    return table.new_zeros(*cells.shape, vocabulary_size).scatter_add_(-1, tokens[cells].long(), table[cells])
