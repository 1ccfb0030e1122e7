"""Words with their scores, times and alternatives. Consensus search works on these from the drafts to the result."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise, product
from statistics import fmean
from typing import NamedTuple

import numpy as np
import regex
from rapidfuzz.distance import Levenshtein

from ..features.voice import Span
from ..members.token_set import TokenSet
from ..support.text import (
    ends_sentence,
    find_words,
    has_letters,
    join_words,
    marks_after,
    split_words,
    with_closing_marks,
    words_only,
)
from .following.spoken_forms import is_numeral

# Unlike punctuation, these are spoken: a minus sign, currencies, mathematical signs, per cent and so on.
_SPOKEN_SYMBOL = regex.compile(r"(?<![\w-])-(?=\p{Sc}?\d)|(?![<>|~])[\p{Sc}\p{Sm}%\u2030\u00b0#&]")
PHONE_NUMBER_DIGITS = 7  # at least
_FURTHEST_SECONDS = 0.8  # equal words that are further apart were said twice


def spoken_symbols(text: str) -> str:
    """The symbols in a text that stand for something said."""
    return "".join(_SPOKEN_SYMBOL.findall(text.replace("\u2212", "-")))


def key_of(text: str) -> str:
    """What two texts must share to say the same: all but case and punctuation."""
    return words_only(text) + spoken_symbols(text)


def _numbers_in(text: str) -> set[str]:
    """A text's numbers in digits, less the marks that only group them. A time may have a point or a colon."""
    if len(digits := regex.findall(r"\d", text)) >= PHONE_NUMBER_DIGITS:
        return {"".join(digits)}
    return set(regex.findall(r"\.?\d+(?:[.,/-]\d+)*", regex.sub(r"[.,](?=\d{3}\b)", "", text).replace(":", ".")))


def has_phrase(text: str, phrase: str) -> bool:
    """Whether a text has some words in a row, whatever their case and punctuation."""
    return f" {words_only(phrase)} " in f" {words_only(text)} "


class WordEvidence(NamedTuple):
    """The scores behind one word of a consensus. `log_prob` gives its confidence, unless that is calibrated."""

    draft_log_probs: tuple[float, ...] = ()  # in each draft that has it
    agreement: float = 0.0  # the share of the drafts that do
    combiner_log_prob: float = 0.0  # of its alternative; 0 if it was not in dispute

    @property
    def log_prob(self) -> float:
        return self.combiner_log_prob + fmean(self.draft_log_probs)


class WordAlternative(NamedTuple):
    """What could stand in a word's place: another word, several, or none."""

    text: str
    probability: float
    members: tuple[int, ...] = ()  # those that wrote it, by their indices in the setup
    also_replaces: tuple[str, ...] = ()  # the keys of any next words that must go too


class ScoredWord(NamedTuple):
    """One word, with its punctuation."""

    text: str
    log_prob: float = 0.0  # the sum over its tokens, less punctuation, by the member that wrote it
    span: Span | None = None  # in seconds, if its writer can tell
    attached: bool = False  # it follows the word before without a space
    evidence: WordEvidence = WordEvidence()  # from when the drafts are aligned
    alternatives: tuple[WordAlternative, ...] = ()  # from when its dispute is decided; the likeliest first
    readings: frozenset[str] = frozenset()  # of a written form, which may be several words: the ways to say it
    spellings: tuple[str, ...] = ()  # from when the drafts are aligned until it is written: its text in each of them

    def is_same_as(self, other: "ScoredWord") -> bool:
        """Whether two members' words say the same. 1990 and $19.90 do not, though they can be read aloud alike."""
        if not (self.readings and other.readings):
            return self.key == other.key
        own, theirs = _numbers_in(self.text), _numbers_in(other.text)
        return (own <= theirs or theirs <= own) and not self.readings.isdisjoint(other.readings)

    @property
    def key(self) -> str:
        return key_of(self.text)


Words = tuple[ScoredWord, ...]


def text_of(words: Iterable[ScoredWord]) -> str:
    """The words as one text."""
    return join_words((word.text, word.attached) for word in words)


def sentences_of(words: Sequence[ScoredWord]) -> Iterator[range]:
    """The indices of each sentence's words."""
    ends = [index for index, pair in enumerate(pairwise(words), 1) if ends_sentence(pair[0].text, pair[1].text)]
    return (range(start, stop) for start, stop in pairwise([0, *ends, len(words)]))


def nats_per_letter(words: Sequence[ScoredWord]) -> float:
    """How unsure a member is of some words that it wrote."""
    return -sum(word.log_prob for word in words) / max(1, sum(len(word.key) for word in words))


def words_in(text: str) -> Words:
    """A text's words, with nothing known about them."""
    matches = find_words(text)
    ends = {match.end() for match in matches}
    return tuple(ScoredWord(match[0], attached=match.start() in ends) for match in matches)


def as_printed(words: Sequence[ScoredWord]) -> Words:
    """The words as a reader of the text would count them. The parts of "quoi ?" both keep what is known of it."""
    ends = list(accumulate(len(word.text.replace(" ", "")) for word in words))
    printed: list[ScoredWord] = []
    offset, previous = 0, None
    for part in words_in(text_of(words)):
        index = bisect_right(ends, offset)
        word = words[index]._replace(text=part.text, attached=part.attached if printed else words[0].attached)
        printed.append(word._replace(alternatives=()) if index == previous else word)
        offset, previous = offset + len(part.text), index
    return tuple(printed)


def split_form(form: ScoredWord) -> Words:
    """A written form as its printed words, which share its log-probabilities."""
    parts = as_printed([form._replace(readings=frozenset(), spellings=())])
    evidence = form.evidence._replace(draft_log_probs=tuple(one / len(parts) for one in form.evidence.draft_log_probs))
    return tuple(part._replace(log_prob=form.log_prob / len(parts), evidence=evidence) for part in parts)


def word_of_each_token(token_set: TokenSet, tokens: Sequence[int]) -> list[int]:
    """The index of the word that each token adds to."""
    beginnings = accumulate(token_set.pieces[token] for token in tokens)
    return [max(0, len(split_words(written.decode(errors="ignore"))) - 1) for written in beginnings]


def as_words(
    token_set: TokenSet, tokens: Sequence[int], log_probs: Sequence[float], spans: np.ndarray | None = None
) -> Words:
    """Gathers tokens into words. `spans` are the tokens', in seconds."""
    bare = words_in(token_set.text_of(tokens))
    spoken_tokens: list[list[int]] = [[] for _ in bare]
    for index, word_index in enumerate(word_of_each_token(token_set, tokens)):
        piece = token_set.pieces[tokens[index]]
        if word_index < len(bare) and (has_letters(piece) or spoken_symbols(piece.decode())):
            spoken_tokens[word_index].append(index)
    words: list[ScoredWord] = []
    for word, indices in zip(bare, spoken_tokens, strict=True):
        if words and not word.key:  # a dash, or French's spaced question mark
            words[-1] = words[-1]._replace(text=text_of([words[-1], word]))
        elif word.key:
            span = None if spans is None or not indices else (spans[indices[0], 0], spans[indices[-1], 1])
            words.append(word._replace(log_prob=sum(log_probs[index] for index in indices), span=span))
    return tuple(words)


def match_words(first: Sequence[ScoredWord], second: Sequence[ScoredWord]) -> dict[int, int]:
    """Pairs as many equal words as possible, in order. It returns the index in `second` for each in `first`.

    Of two such pairings, the one whose words are closer in time wins, or without times the closer in position.
    """
    if not (first and second):
        return {}
    keys = [np.array([word.key for word in words]) for words in (first, second)]
    middles = [np.array([np.mean(word.span or np.nan) for word in words]) for words in (first, second)]
    seconds_apart = np.abs(np.subtract.outer(*middles))
    shares_apart = np.abs(np.subtract.outer(*(np.linspace(0, 1, len(words)) for words in (first, second))))
    penalties = np.where(np.isnan(seconds_apart), shares_apart / 1000, seconds_apart / 10)
    is_same = keys[0][:, None] == keys[1]
    for row, column in product(*([at for at, word in enumerate(words) if word.readings] for words in (first, second))):
        is_same[row, column] = first[row].is_same_as(second[column])
    gains = np.where(is_same & ~(seconds_apart > _FURTHEST_SECONDS), 1 - penalties, -np.inf)
    best = np.zeros((len(first) + 1, len(second) + 1))
    for row, gain in enumerate(gains):
        best[row + 1, 1:] = np.maximum.accumulate(np.maximum(best[row, 1:], best[row, :-1] + gain))
    pairs, row, column = {}, len(first), len(second)
    while row and column:
        if best[row, column] == best[row - 1, column]:
            row -= 1
        elif best[row, column] == best[row, column - 1]:
            column -= 1
        else:
            row, column = row - 1, column - 1
            pairs[row] = column
    return pairs


def with_alternatives(words: Sequence[ScoredWord], part: slice, others: Iterable[WordAlternative]) -> Words:
    """The words, each with what the `others` have in its place. Those are texts for the whole `part`."""
    changed, texts = list(words), [word.text for word in words]
    for other in others:
        for start, stop, text in replacements(texts, part, split_words(other.text)):
            following = tuple(word.key for word in words[start + 1 : stop])
            by_key = {(key_of(known.text), known.also_replaces): known for known in changed[start].alternatives}
            known = by_key.get((key_of(text), following), WordAlternative(text, 0.0, (), following))
            by_key[key_of(text), following] = known._replace(
                probability=min(1.0, known.probability + other.probability),
                members=tuple(dict.fromkeys([*known.members, *other.members])),
            )
            likeliest_first = sorted(by_key.values(), key=lambda alternative: -alternative.probability)
            changed[start] = changed[start]._replace(alternatives=tuple(likeliest_first))
    return tuple(changed)


def replacements(words: Sequence[str], part: slice, others: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """The start and stop of each run of words that would change if `others` took the place of a `part`, and its text.

    Each can be taken without the rest. Inserted words come with the next word, or at the end with the last.
    """
    runs: list[tuple[int, int, int, int]] = []  # the start and stop in `words`, and in `others`
    for edit in Levenshtein.opcodes(list(map(key_of, words[part])), list(map(key_of, others))) if words else ():
        if edit.tag == "equal":
            continue
        start, first = part.start + edit.src_start, edit.dest_start
        if runs and all(is_numeral(key_of(word)) for word in words[runs[-1][1] : start]):  # a number stays whole
            start, _, first, _ = runs.pop()
        runs.append((start, part.start + edit.src_end, first, edit.dest_end))
    for start, stop, first, last in runs:
        texts = list(others[first:last])
        if start == stop == len(words):
            start, texts = start - 1, [words[-1], *texts]
        elif start == stop:
            stop, texts = stop + 1, [*texts, words[stop]]
        if texts and stop < len(words) and not marks_after(texts[-1]):
            marks, is_ordinal = marks_after(words[stop - 1]), regex.fullmatch(r"\d\d?\.", words[stop - 1])
            texts[-1] = with_closing_marks(texts[-1], "" if is_ordinal else marks)
        yield start, stop, join_words((text, len(split_words(f"a{text}")) > 1) for text in texts)
