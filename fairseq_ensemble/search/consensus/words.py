"""A member's draft as words, each with its probability and, where the member can tell, its time."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ...analysis.normalizers import Normalizer
from ...features.voice import Span
from ...members.token_set import TokenSet
from ...support.text import find_words, has_letters, join_words, split_words, words_only
from ..drafts import best_paths_of, drafts_of
from ..encoded import Encoded


class DraftWord(NamedTuple):
    """One word of a draft, with its punctuation."""

    text: str
    log_prob: float = 0.0  # of the tokens that stand for something said
    span: Span | None = None  # in seconds
    attached: bool = False  # it follows the word before without a space

    @property
    def key(self) -> str:
        """What two members must share to agree on it."""
        return words_only(self.text)


def text_of(words: Sequence[DraftWord]) -> str:
    """The words as one text."""
    return join_words((word.text, word.attached) for word in words)


def without_fillers(words: Sequence[DraftWord], normalize: Normalizer) -> list[DraftWord]:
    """The words that the normaliser keeps."""
    return [word for word in words if normalize(word.text).strip()]


def draft_words(encoded: Encoded, position: int) -> list[list[DraftWord]]:
    """One member's draft of each recording."""
    (part,) = encoded.select([position]).parts
    token_set = part.members[0].token_set
    if (paths := best_paths_of(part)) is None:
        return [as_words(token_set, draft.tokens, draft.log_probs, None) for draft in drafts_of(encoded, position)]
    durations = (encoded.sources.lengths / 100).tolist()
    return [
        as_words(token_set, path.tokens, path.log_probs, path.written.spans * seconds / max(1, path.written.frames))
        for path, seconds in zip(paths[0], durations, strict=True)
    ]


def word_of_each_token(token_set: TokenSet, tokens: Sequence[int]) -> list[int]:
    """The place of the word that each token adds to."""
    beginnings = accumulate(token_set.pieces[token] for token in tokens)
    return [max(0, len(split_words(written.decode(errors="ignore"))) - 1) for written in beginnings]


def as_words(
    token_set: TokenSet, tokens: Sequence[int], log_probs: Sequence[float], spans: np.ndarray | None
) -> list[DraftWord]:
    """Gathers tokens into words. `spans` are the tokens', in seconds."""
    matches = find_words(token_set.text_of(tokens))
    said: list[list[int]] = [[] for _ in matches]
    for index, place in enumerate(word_of_each_token(token_set, tokens)):
        if place < len(said) and has_letters(token_set.pieces[tokens[index]]):
            said[place].append(index)
    words: list[DraftWord] = []
    ends = {match.end() for match in matches}
    for match, indices in zip(matches, said, strict=True):
        span = None if spans is None or not indices else (float(spans[indices[0], 0]), float(spans[indices[-1], 1]))
        word = DraftWord(match[0], sum(log_probs[index] for index in indices), span, match.start() in ends)
        if word.key:
            words.append(word)
        elif words:  # a dash, or French's spaced question mark
            words[-1] = words[-1]._replace(text=text_of([words[-1], word]))
    return words
