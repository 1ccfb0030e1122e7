"""From the scores of tokens to the ratings of words."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean

from torch import Tensor

from ..text import find_words, has_letters, split_words
from .results import Word


def tokens_of_words(tokens: Tensor, detokenize: Callable[[Tensor], str]) -> tuple[list[str], list[list[int]]]:
    """The words, and the places of each one's tokens.

    Each token is given to the word that it changes, so this works for any way of splitting words.
    """
    words = split_words(detokenize(tokens))
    pieces: list[list[int]] = [[] for _ in words]
    before: list[str] = []
    for index in range(len(tokens) - 1):  # all but </s>
        after = split_words(detokenize(tokens[: index + 1]))
        # A token that adds no text is the boundary that begins the next word, or else the middle of a character.
        place = len(after) - 1 if after != before or "".join(after[-1:]).endswith("\ufffd") else len(after)
        if 0 <= place < len(words):
            pieces[place].append(index)
        before = after
    # A token that holds several words rates them all.
    for place in reversed(range(len(words) - 1)):
        pieces[place] = pieces[place] or pieces[place + 1]
    # A token that ends inside a character can take back a word that the one before seemed to start.
    return words, [own or [len(tokens) - 2] for own in pieces]


def without_punctuation(places: list[list[int]], tokens: Tensor, pieces: Sequence[bytes]) -> list[list[int]]:
    """Each word's tokens that stand for something said, or all of them if none does."""
    is_said = [has_letters(pieces[token]) for token in tokens.tolist()]
    return [[place for place in own if is_said[place]] or own for own in places]


def rate_words(
    tokens: Tensor, scores: Sequence[float], agreement: Sequence[float], detokenize: Callable[[Tensor], str]
) -> tuple[Word, ...]:
    found = find_words(detokenize(tokens))
    ends = {word.end() for word in found}
    attached = [word.start() in ends for word in found]
    return tuple(
        Word(
            word, math.exp(min(0, sum(scores[i] for i in own))), fmean(agreement[i] for i in own), attached=is_attached
        )
        for word, own, is_attached in zip(*tokens_of_words(tokens, detokenize), attached, strict=True)
    )
