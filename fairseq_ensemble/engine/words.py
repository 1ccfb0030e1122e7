"""An output's words for users: the chance that each is right, its alternatives, and how that chance is fitted."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from statistics import fmean

import numpy as np
from torch import Tensor

from ..analysis.error_rates import count_errors
from ..analysis.normalizers import Normalizer, composed
from ..combiners.base import LOG_ZERO
from ..search.beam.retracing import text_decisions
from ..search.beam.scoring import score_texts
from ..search.drafts import drafts_of
from ..search.encoded import Encoded
from ..search.hypothesis import Decision, Hypotheses, Hypothesis
from ..search.pipeline import scored_networks
from ..search.setup import DecodingSetup
from ..search.words import ScoredWord, WordAlternative, Words, as_printed, text_of, with_alternatives, words_in
from ..support.text import has_letters, split_words, words_only
from .results import Alternative, Word

_LEAST_NATS = 1e-3  # avoids log(0) for a word of probability 1
_CONSENSUS_CUES = 5
_LEAST_PROBABILITY = 0.01  # of an alternative from the beam that no member wrote
_FEWEST_OF_EACH = 10  # right and wrong words, to fit on


def tokens_of_words(tokens: Tensor, detokenize: Callable[[Tensor], str]) -> tuple[list[str], list[list[int]]]:
    """The words, and the indices of each one's tokens.

    Each token is given to the word that it changes, so this works for any way of splitting words.
    """
    words = split_words(detokenize(tokens))
    token_indices: list[list[int]] = [[] for _ in words]
    before: list[str] = []
    for index in range(len(tokens) - 1):  # all but </s>
        after = split_words(detokenize(tokens[: index + 1]))
        # A token that adds no text is the boundary that begins the next word, or else the middle of a character.
        word_index = len(after) - 1 if after != before or "".join(after[-1:]).endswith("\ufffd") else len(after)
        if 0 <= word_index < len(words):
            token_indices[word_index].append(index)
        before = after
    # A token that holds several words rates them all.
    for word_index in reversed(range(len(words) - 1)):
        token_indices[word_index] = token_indices[word_index] or token_indices[word_index + 1]
    # A token that ends inside a character can take back a word that the one before seemed to start.
    return words, [of_word or [len(tokens) - 2] for of_word in token_indices]


def without_punctuation(token_indices: list[list[int]], tokens: Tensor, pieces: Sequence[bytes]) -> list[list[int]]:
    """Each word's tokens that stand for something said, or all of them if none does."""
    is_spoken = [has_letters(pieces[token]) for token in tokens.tolist()]
    return [[index for index in of_word if is_spoken[index]] or of_word for of_word in token_indices]


def rate_words(
    tokens: Tensor, scores: Sequence[float], agreement: Sequence[float], detokenize: Callable[[Tensor], str]
) -> tuple[Word, ...]:
    """A text's words, each rated by its tokens' log-probabilities and the members' agreement on them."""
    rated = []
    for word, indices in zip(words_in(detokenize(tokens)), tokens_of_words(tokens, detokenize)[1], strict=True):
        confidence = math.exp(min(0, sum(scores[index] for index in indices)))
        rated.append(Word(word.text, confidence, fmean(agreement[index] for index in indices), attached=word.attached))
    return tuple(rated)


def cue_count(search: str, members: int) -> int:
    """The number of features by which a word's confidence is calibrated."""
    return _CONSENSUS_CUES if search == "consensus" else 2 * members + 1


def rated_words(encoded: Encoded, setup: DecodingSetup, found: Hypotheses) -> list[tuple[Word, ...]]:
    """The words of each sentence's output, with their alternatives, and any calibrated confidence."""
    best = [nbest[0] for nbest in found]
    if setup.is_consensus:
        return [_rated_by_evidence(setup, as_printed(output.words or ())) for output in best]
    rated = zip(_rated_by_scores(encoded, setup, best), best, text_decisions(encoded, setup, found), strict=True)
    return [_with_other_texts(setup, words, [*output.decisions, among_texts]) for words, output, among_texts in rated]


def _with_other_texts(setup: DecodingSetup, words: Sequence[Word], decisions: Sequence[Decision]) -> tuple[Word, ...]:
    """Beam search weighs whole texts, so its words' alternatives are where those differ from the output."""
    others = (
        WordAlternative(decision.text_with(choice), choice.probability, choice.proposers)
        for decision in decisions
        for choice in decision.choices
        if choice.probability >= _LEAST_PROBABILITY or choice.proposers or decision.kind == "term"
    )
    compared = with_alternatives([ScoredWord(word.text) for word in words], slice(0, len(words)), others)
    return _with_alternatives_of(setup, words, compared)


def _with_alternatives_of(setup: DecodingSetup, words: Sequence[Word], scored: Words) -> tuple[Word, ...]:
    """Leaves out an alternative for several words if a term has since replaced one of them."""
    keys, changed = tuple(word.key for word in scored), []
    for index, word in enumerate(words):
        named = [
            Alternative(text, probability, tuple(setup.writer_names[member] for member in members), 1 + len(following))
            for text, probability, members, following in scored[index].alternatives
            if keys[index + 1 : index + 1 + len(following)] == following
        ]
        alone, phrases = (tuple(one for one in named if (one.words > 1) == is_phrase) for is_phrase in (False, True))
        changed.append(replace(word, alternatives=alone, phrase_alternatives=phrases))
    return tuple(changed)


def _rated_by_scores(encoded: Encoded, setup: DecodingSetup, found: Sequence[Hypothesis]) -> list[tuple[Word, ...]]:
    rated, texts = [], [hypothesis.tokens for hypothesis in found]
    for sentence, (tokens, scores) in enumerate(zip(texts, score_texts(encoded, setup, texts), strict=True)):
        words = rate_words(tokens, scores.members_only.tolist(), scores.agreement.tolist(), setup.detokenize)
        if len(setup.positions) > 1:
            shares = 1 - _lacking(encoded, setup, sentence, [word.text for word in words]).mean(0)
            words = tuple(replace(word, agreement=share) for word, share in zip(words, shares.tolist(), strict=True))
        if setup.options.word_confidence is not None:
            words = _calibrated(setup, words, word_cues(encoded, setup, sentence, tokens, scores.by_member))
        rated.append(words)
    return rated


def unrated_words(setup: DecodingSetup, found: Hypothesis) -> tuple[Word, ...]:
    """A text's words, for when only their times are needed."""
    return tuple(Word(word.text, 1.0, 1.0, attached=word.attached) for word in words_in(setup.text_of(found)))


def _calibrated(setup: DecodingSetup, words: Sequence[Word], cues: np.ndarray) -> tuple[Word, ...]:
    *weights, intercept = setup.options.word_confidence or ()
    chances = np.exp(-np.logaddexp(0, -(cues @ weights + intercept))).tolist()
    return tuple(replace(word, confidence=chance) for word, chance in zip(words, chances, strict=True))


def _rated_by_evidence(setup: DecodingSetup, words: Words) -> tuple[Word, ...]:
    bare = [
        Word(word.text, math.exp(word.evidence.log_prob), word.evidence.agreement, attached=word.attached)
        for word in words
    ]
    rated = _with_alternatives_of(setup, bare, words)
    return rated if setup.options.word_confidence is None else _calibrated(setup, rated, consensus_cues(words))


def consensus_cues(words: Words) -> np.ndarray:
    """The features that predict whether each word of a consensus is wrong, [words, cues].

    With p a probability, they are:

    - log(-log p) in the surest draft that has the word;
    - the same in the least sure one;
    - the same for the combiner's choice;
    - the share of the drafts that lack the word;
    - the mean of the first two, for the less sure of its neighbours.
    """
    evidence = [word.evidence for word in words]
    rows = [
        (max(one.draft_log_probs), min(one.draft_log_probs), one.combiner_log_prob, one.agreement) for one in evidence
    ]
    table = np.reshape(rows, (-1, 4))
    log_nats = np.log(-table[:, :3].clip(max=0) + _LEAST_NATS)
    around = np.pad(log_nats[:, :2].mean(1), 1, constant_values=math.log(_LEAST_NATS))
    return np.column_stack([log_nats, 1 - table[:, 3], np.maximum(around[:-2], around[2:])])


def _lacking(encoded: Encoded, setup: DecodingSetup, sentence: int, words: Sequence[str]) -> np.ndarray:
    """Whether each member's draft lacks each word, [members, words]."""
    drafts = [drafts_of(encoded, position)[sentence].text for position in setup.positions]
    return np.array([wrong_words(draft, words, words_only) for draft in drafts], float).reshape(len(drafts), -1)


def word_cues(encoded: Encoded, setup: DecodingSetup, sentence: int, tokens: Tensor, by_member: Tensor) -> np.ndarray:
    """The features that predict whether each word from beam search is wrong, [words, cues].

    They are the logarithm of each member's negative log-probability, from `by_member` [members, tokens], whether its
    draft lacks the word, and the share of drafts that lack the neighbours.
    """
    words, token_indices = tokens_of_words(tokens, setup.detokenize)
    by_token, members = -by_member.clamp_min(LOG_ZERO).cpu().numpy(), len(setup.positions)
    by_word = [
        by_token[:, spoken].sum(1) for spoken in without_punctuation(token_indices, tokens, setup.token_set.pieces)
    ]
    nats = np.reshape(by_word, (-1, members)).T
    lacking = _lacking(encoded, setup, sentence, words)
    padded = np.pad(lacking.mean(0), 1)
    return np.vstack([np.log(nats.clip(0) + _LEAST_NATS), lacking, padded[:-2] + padded[2:]]).T


def fit_confidence(cues: np.ndarray, is_wrong: np.ndarray) -> list[float] | None:
    """Fits `word_confidence`: a weight for each cue, and an intercept. None if there are too few words to fit on."""
    from sklearn.linear_model import LogisticRegression

    if min(is_wrong.sum(), (~is_wrong).sum()) < _FEWEST_OF_EACH:
        return None
    model = LogisticRegression().fit(cues, ~is_wrong)
    return [*model.coef_[0].tolist(), float(model.intercept_[0])]


def wrong_words(reference: str, words: Sequence[str], normalize: Normalizer) -> np.ndarray:
    """Which of these words are substituted or inserted. A run that normalises to the reference's is right."""
    true, is_wrong = split_words(reference), np.zeros(len(words), bool)
    key = composed if normalize is composed else words_only
    matcher = SequenceMatcher(None, list(map(key, words)), list(map(key, true)), autojunk=False)
    for kind, start, end, first, last in matcher.get_opcodes():
        if kind != "equal":
            is_wrong[start:end] = normalize(" ".join(words[start:end])) != normalize(" ".join(true[first:last]))
    return is_wrong


def agreement_of(encoded: Encoded, setup: DecodingSetup, sentence: int, text: str) -> float:
    """One minus the word error rate of the members' drafts of a sentence, if `text` is right."""
    if setup.is_consensus:
        network = scored_networks(encoded, setup).networks[sentence]
        drafts = list(map(text_of, [*network.drafts.values(), *network.outliers]))
    else:
        drafts = [drafts_of(encoded, position)[sentence].text for position in setup.needed_positions]
    return agreement_between(text, drafts, setup.normalize)


def agreement_between(text: str, drafts: Sequence[str], normalize: Normalizer) -> float:
    """One minus the drafts' mean word error rate against a text, without case or punctuation. It is at least 0."""
    plain, *others = (" ".join(split_words(words_only(normalize(written)))) for written in (text, *drafts))
    errors = count_errors([plain] * len(others), others).errors.mean()
    return max(0.0, 1 - float(errors) / max(1, len(plain.split())))
