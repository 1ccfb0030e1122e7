"""From the scores of tokens to the ratings of words."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean

from torch import Tensor

from .results import Word


def rate_words(
    tokens: Tensor, scores: Sequence[float], agreement: Sequence[float], detokenize: Callable[[Tensor], str]
) -> tuple[Word, ...]:
    """Each token is given to the word that it changes, so this works for any way of splitting words."""
    words = detokenize(tokens).split()
    pieces: list[list[int]] = [[] for _ in words]
    before: list[str] = []
    for index in range(len(tokens) - 1):  # all but </s>
        after = detokenize(tokens[: index + 1]).split()
        # A token that adds no text is the boundary that begins the next word.
        place = len(after) - 1 if after != before else len(after)
        if 0 <= place < len(words):
            pieces[place].append(index)
        before = after
    # A token that holds several words rates them all.
    for place in reversed(range(len(words) - 1)):
        pieces[place] = pieces[place] or pieces[place + 1]
    # A token that ends inside a character can take back a word that the one before seemed to start.
    pieces = [own or [len(tokens) - 2] for own in pieces]
    return tuple(
        Word(word, math.exp(min(0, sum(scores[i] for i in own))), fmean(agreement[i] for i in own))
        for word, own in zip(words, pieces, strict=True)
    )
