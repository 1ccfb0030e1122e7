"""Marking, by a reference, which choices of each decision were right."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
from rapidfuzz.distance import Levenshtein

from ..analysis.normalizers import Normalizer
from ..data.vocabulary import EOS, SPECIAL_SYMBOLS
from ..engine.results import Passage
from ..search.decision import Decision
from ..text import split_words, words_only


def marked(passages: Sequence[Passage], reference: str, normalize: Normalizer) -> Iterator[Passage]:
    """The passages, each with its part of the reference, and with `is_right` on every choice."""
    for passage, truth in zip(passages, _parts_of(reference, passages), strict=True):
        decisions = []
        for decision in passage.decisions:
            errors = (
                _letter_errors(decision, truth)
                if decision.kind == "token"
                else _word_errors(decision, truth, normalize)
            )
            pairs = zip(decision.choices, errors, strict=True)
            decisions.append(
                replace(decision, choices=tuple(replace(one, is_right=count == 0) for one, count in pairs))
            )
        yield replace(passage, decisions=tuple(decisions), reference=truth)


def _parts_of(reference: str, passages: Sequence[Passage]) -> list[str]:
    """Cuts the reference where the passages end, by aligning their words with its own."""
    true, written = split_words(reference), [split_words(passage.text) for passage in passages]
    blocks = Levenshtein.opcodes([words_only(word) for words in written for word in words], list(map(words_only, true)))
    cuts = [0]
    for end in accumulate(map(len, written[:-1])):
        block = next((block for block in blocks if block.src_start <= end < block.src_end), None)
        cuts.append(len(true) if block is None else min(block.dest_start + end - block.src_start, block.dest_end))
    return [" ".join(true[start:stop]) for start, stop in pairwise([*cuts, len(true)])][: len(passages)]


def _word_errors(decision: Decision, truth: str, normalize: Normalizer) -> list[int]:
    """How many more words each choice gets wrong than the best of them does."""
    true, *texts = (
        split_words(words_only(normalize(text))) for text in (truth, *map(decision.text_with, decision.choices))
    )
    errors = [Levenshtein.distance(true, text) for text in texts]
    return [count - min(errors) for count in errors]


def _letter_errors(decision: Decision, truth: str) -> list[int]:
    """How many letters each token gets wrong, however well the text goes on (Sabour et al., 2019)."""
    true, before = np.array(list(words_only(truth) + " ")), _letters(decision.before)
    distances, errors = _extended(np.arange(len(true) + 1), before, true), []
    for choice in decision.choices:
        is_end = choice.text == SPECIAL_SYMBOLS[EOS]
        after = _extended(distances, "" if is_end else _letters(decision.text_with(choice)).removeprefix(before), true)
        errors.append(int((after[-2:] if is_end else after).min() - distances.min()))
    return errors


def _letters(text: str) -> str:
    """A text's start as `words_only` gives it. A space at its end stays, since it says that the word has ended."""
    return (words_only(text) + " " * text[-1:].isspace()).lstrip()


def _extended(distances: np.ndarray, letters: str, true: np.ndarray) -> np.ndarray:
    """A text's edit distance from each start of the truth, after some more letters."""
    places = np.arange(len(distances))
    for letter in letters:
        moved = np.minimum(distances + 1, np.r_[distances[0] + 1, distances[:-1] + (true != letter)])
        distances = np.minimum.accumulate(moved - places) + places
    return distances
