"""Rating an output's words: which tokens make each, the chance that it is right, and how that chance is fitted."""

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
from ..search.consensus.panel import convene
from ..search.consensus.words import text_of
from ..search.drafts import drafts_of
from ..search.encoded import Encoded
from ..search.hypothesis import Hypotheses, Hypothesis, WordEvidence, verdicts_on
from ..search.setup import DecodingSetup
from ..support.text import find_words, has_letters, split_words, words_only
from .alternatives import with_alternatives
from .results import Word

_LEAST_SURPRISE = 1e-3
_CUES_OF_A_VERDICT = 5
_FEWEST_OF_EACH = 10  # right and wrong words, to fit on


def tokens_of_words(tokens: Tensor, detokenize: Callable[[Tensor], str]) -> tuple[list[str], list[list[int]]]:
    """The words, and the places of each one's tokens.

    Each token is given to the word that it changes, so this works for any way of splitting words.
    """
    words = split_words(detokenize(tokens))
    places: list[list[int]] = [[] for _ in words]
    before: list[str] = []
    for index in range(len(tokens) - 1):  # all but </s>
        after = split_words(detokenize(tokens[: index + 1]))
        # A token that adds no text is the boundary that begins the next word, or else the middle of a character.
        place = len(after) - 1 if after != before or "".join(after[-1:]).endswith("\ufffd") else len(after)
        if 0 <= place < len(words):
            places[place].append(index)
        before = after
    # A token that holds several words rates them all.
    for place in reversed(range(len(words) - 1)):
        places[place] = places[place] or places[place + 1]
    # A token that ends inside a character can take back a word that the one before seemed to start.
    return words, [of_word or [len(tokens) - 2] for of_word in places]


def without_punctuation(places: list[list[int]], tokens: Tensor, pieces: Sequence[bytes]) -> list[list[int]]:
    """Each word's tokens that stand for something said, or all of them if none does."""
    is_said = [has_letters(pieces[token]) for token in tokens.tolist()]
    return [[place for place in of_word if is_said[place]] or of_word for of_word in places]


def rate_words(
    tokens: Tensor, scores: Sequence[float], agreement: Sequence[float], detokenize: Callable[[Tensor], str]
) -> tuple[Word, ...]:
    """A text's words, each rated by its tokens' log-probabilities and the members' agreement on them."""
    matches = find_words(detokenize(tokens))
    ends, rated = {match.end() for match in matches}, []
    for word, places, match in zip(*tokens_of_words(tokens, detokenize), matches, strict=True):
        confidence = math.exp(min(0, sum(scores[i] for i in places)))
        rated.append(Word(word, confidence, fmean(agreement[i] for i in places), attached=match.start() in ends))
    return tuple(rated)


def cue_count(search: str, members: int) -> int:
    """The number of signs by which a word's confidence is calibrated."""
    return _CUES_OF_A_VERDICT if search == "consensus" else 2 * members + 1


def rated_words(encoded: Encoded, setup: DecodingSetup, found: Hypotheses) -> list[tuple[Word, ...]]:
    """The words of each sentence's output, with their alternatives, and any calibrated confidence."""
    best = [nbest[0] for nbest in found]
    if setup.is_consensus:
        return [with_alternatives(_rated_by_verdicts(setup, one), one.decisions, setup.names) for one in best]
    rated = zip(_rated_by_scores(encoded, setup, best), best, text_decisions(encoded, setup, found), strict=True)
    return [with_alternatives(words, [*one.decisions, among_texts], setup.names) for words, one, among_texts in rated]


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
    matches = find_words(setup.detokenize(found.tokens))
    ends = {match.end() for match in matches}
    return tuple(Word(match[0], 1.0, 1.0, attached=match.start() in ends) for match in matches)


def _calibrated(setup: DecodingSetup, words: Sequence[Word], cues: np.ndarray) -> tuple[Word, ...]:
    *weights, intercept = setup.options.word_confidence or ()
    chances = np.exp(-np.logaddexp(0, -(cues @ weights + intercept))).tolist()
    return tuple(replace(word, confidence=chance) for word, chance in zip(words, chances, strict=True))


def _rated_by_verdicts(setup: DecodingSetup, found: Hypothesis) -> tuple[Word, ...]:
    plain = unrated_words(setup, found)
    verdicts = verdicts_on([word.text for word in plain], found)
    words = tuple(
        replace(word, confidence=math.exp(verdict.log_prob), agreement=verdict.agreement)
        for word, verdict in zip(plain, verdicts, strict=True)
    )
    return words if setup.options.word_confidence is None else _calibrated(setup, words, verdict_cues(verdicts))


def verdict_cues(verdicts: Sequence[WordEvidence]) -> np.ndarray:
    """The signs that each word of a consensus is wrong, [words, cues].

    They are the log surprise of the surest and the least sure draft that has it, that of the combiner's decision, the
    share of drafts that lack it, and the first two's mean for the words around.
    """
    signs = [(max(v.draft_log_probs), min(v.draft_log_probs), v.decision or 0.0, v.agreement) for v in verdicts]
    table = np.reshape(signs, (-1, 4))
    surprises = np.log(-table[:, :3].clip(max=0) + _LEAST_SURPRISE)
    around = np.pad(surprises[:, :2].mean(1), 1, constant_values=math.log(_LEAST_SURPRISE))
    return np.column_stack([surprises, 1 - table[:, 3], np.maximum(around[:-2], around[2:])])


def _lacking(encoded: Encoded, setup: DecodingSetup, sentence: int, words: Sequence[str]) -> np.ndarray:
    """Whether each member's draft lacks each word, [members, words]."""
    drafts = [drafts_of(encoded, position)[sentence].text for position in setup.positions]
    return np.array([wrong_words(draft, words, words_only) for draft in drafts], float).reshape(len(drafts), -1)


def word_cues(encoded: Encoded, setup: DecodingSetup, sentence: int, tokens: Tensor, by_member: Tensor) -> np.ndarray:
    """The signs that each word is wrong, [words, cues], from the members' log-probabilities [members, tokens].

    They are each member's log surprise, whether its draft lacks the word, and the same for the words around.
    """
    words, places = tokens_of_words(tokens, setup.detokenize)
    by_token, members = -by_member.clamp_min(LOG_ZERO).cpu().numpy(), len(setup.positions)
    by_word = [by_token[:, said].sum(1) for said in without_punctuation(places, tokens, setup.token_set.pieces)]
    surprises = np.reshape(by_word, (-1, members)).T
    lacking = _lacking(encoded, setup, sentence, words)
    padded = np.pad(lacking.mean(0), 1)
    return np.vstack([np.log(surprises.clip(0) + _LEAST_SURPRISE), lacking, padded[:-2] + padded[2:]]).T


def fit_confidence(cues: np.ndarray, is_wrong: np.ndarray) -> list[float] | None:
    """Fits `word_confidence`: a weight for each cue, and an intercept. None if there are too few words to fit on."""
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
    for kind, start, end, first, last in matcher.get_opcodes():
        if kind != "equal":
            is_wrong[start:end] = normalize(" ".join(words[start:end])) != normalize(" ".join(true[first:last]))
    return is_wrong


def agreement_of(encoded: Encoded, setup: DecodingSetup, sentence: int, text: str) -> float:
    """One minus the word error rate of the members' drafts of a sentence, if `text` is right."""
    if setup.is_consensus:
        panel = convene(encoded, setup)[sentence]
        drafts = list(map(text_of, [*panel.drafts.values(), *panel.set_aside]))
    else:
        drafts = [drafts_of(encoded, position)[sentence].text for position in setup.needed_positions]
    return agreement_between(text, drafts, setup.normalize)


def agreement_between(text: str, drafts: Sequence[str], normalize: Normalizer) -> float:
    """One minus the drafts' mean word error rate against a text, without case or punctuation. It is at least 0."""
    plain, *others = (" ".join(split_words(words_only(normalize(written)))) for written in (text, *drafts))
    errors = count_errors([plain] * len(others), others).errors.mean()
    return max(0.0, 1 - float(errors) / max(1, len(plain.split())))
