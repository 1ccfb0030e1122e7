"""The chance that a word is right: a logistic model of the members' probabilities and of their disagreement."""

from collections.abc import Sequence
from difflib import SequenceMatcher

import numpy as np

from ..analysis.normalizers import Normalizer, composed
from ..text import split_words, words_only

_LEAST_SURPRISE = 1e-3
_FEWEST_OF_EACH = 10  # right and wrong words, to fit on


def weights_needed(members: int) -> int:
    return 2 * members + 2


def word_cues(words: Sequence[str], surprises: np.ndarray, own_texts: Sequence[str]) -> np.ndarray:
    """[words, cues], from each member's negative log-probabilities [members, words] and the text that it writes alone.

    The cues are each member's log surprise, whether its text lacks the word, and the same for the words around.
    """
    lacking = np.array([wrong_words(text, words, words_only) for text in own_texts], float).reshape(len(own_texts), -1)
    padded = np.pad(lacking.mean(0), 1)
    return np.vstack([np.log(surprises.clip(0) + _LEAST_SURPRISE), lacking, padded[:-2] + padded[2:]]).T


def confidences(cues: np.ndarray, weights: Sequence[float]) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -(cues @ weights[:-1] + weights[-1])))


def fit_confidence(cues: np.ndarray, is_wrong: np.ndarray) -> list[float] | None:
    from sklearn.linear_model import LogisticRegression

    if min(is_wrong.sum(), (~is_wrong).sum()) < _FEWEST_OF_EACH:
        return None
    model = LogisticRegression().fit(cues, ~is_wrong)
    return [*model.coef_[0].tolist(), float(model.intercept_[0])]


def wrong_words(reference: str, words: Sequence[str], normalize: Normalizer) -> np.ndarray:
    """Which of these words are substituted or inserted. A stretch that normalises to the reference's is right."""
    true, is_wrong = split_words(reference), np.zeros(len(words), bool)
    key = composed if normalize is composed else words_only
    matcher = SequenceMatcher(None, list(map(key, words)), list(map(key, true)), autojunk=False)
    for kind, start, end, true_start, true_end in matcher.get_opcodes():
        if kind != "equal":
            own, right = (normalize(" ".join(own)) for own in (words[start:end], true[true_start:true_end]))
            is_wrong[start:end] = own != right
    return is_wrong
