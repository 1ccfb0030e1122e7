"""A decoder that has lost its place says one thing again and again."""

from collections.abc import Sequence

_FEWEST_ROUNDS, _FEWEST_TOKENS = 4, 20


def without_loops(tokens: Sequence[int]) -> list[int]:
    """Each long run of one phrase is cut to its first round."""
    kept, start = list(tokens), 0
    while start <= len(kept) - _FEWEST_TOKENS:
        for period in range(1, (len(kept) - start) // _FEWEST_ROUNDS + 1):
            end = start + period
            while end < len(kept) and kept[end] == kept[end - period]:
                end += 1
            if end - start >= max(_FEWEST_TOKENS, _FEWEST_ROUNDS * period):
                del kept[start + period : end if end == len(kept) else end - (end - start) % period]
                break
        start += 1
    return kept
