"""Timing a given transcript by aligning its words with the ensemble's timed ones. The text stays as it was typed."""

import zlib
from bisect import bisect_left
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, groupby, pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import regex
from rapidfuzz import process
from rapidfuzz.distance import Indel

from ..data.playback import with_silence
from ..engine.results import Alternative, Result, Segment, Word, text_of
from ..features.voice import Span
from ..search.following.spoken_forms import spoken_forms
from ..support.errors import EnsembleError
from ..support.text import ends_sentence, find_words, words_only
from .word_times import spread_times

# A speaker's name, a time, a heading or a remark in brackets. It is timed only if those very words were recognised.
_ASIDE = regex.compile(r"^[^\S\n]*(?:[^\s:]+[^\S\n]){0,2}[^\s:]+:(?!\S)|^#.*|\[[^\]\n]*\]|\([^)\n]*\)", regex.MULTILINE)
_PAUSE_SECONDS, _WORD_SECONDS = 0.3, 0.25
_MAX_MISSED = 2  # words in a row that a model drops from a sentence, or inserts beside a typed word
_LEAST_RETAKEN_SHARE = 0.8  # of the words that matched in a false start, for a later take to be preferred
_MIN_UNTYPED = 3  # recognised words in a row that are reported as missing from the text

_NGRAM = 4  # two texts seldom share this many words in a row by chance
_MAX_NGRAMS = 10_000  # those of a longer text are sampled, since the memory grows with their square
_PIECE_WORDS = 2000  # about this many are in each piece of such a text
_MAX_CELLS = 4_000_000  # two stretches this long with no n-gram in common are unrelated
# Equal words gain 1.5, and unlike ones lose about 0.75. So a few wrong words are paired, and unrelated sentences not.
_SIMILARITY_GAIN, _PAIR_COST, _GAP_WORD_COST = 3.0, 1.5, 0.25
_GAP_EDGE_COST, _BREAK_DISCOUNT = 1.0, 0.4  # for each end of a gap, less for each text that has a break there

_Pair = tuple[int, int]  # the index of a typed word, and that of a recognised one


class _Keys(NamedTuple):
    """The words of one text, as they are aligned."""

    words: Sequence[str]  # without case and punctuation
    breaks: np.ndarray  # before each word and after the last: whether there is a pause or the end of a sentence
    is_aside: np.ndarray  # for each word: whether only an equal one may be paired with it

    def between(self, before: int, after: int) -> "_Keys":
        start = before + 1
        return _Keys(self.words[start:after], self.breaks[start : after + 1], self.is_aside[start:after])


class _TypedText:
    """A text's words and their line numbers. `parts` are the words that are said, such as those of a numeral.

    `spoken` has the index of each part's word, and `keys` the parts' keys.
    """

    def __init__(self, text: str, say: Callable[[str], list[str]]) -> None:
        matches = find_words(text)
        ends, starts = {match.end() for match in matches}, [match.start() for match in matches]
        self.words = [Word(match[0], 0.0, 0.0, attached=match.start() in ends, said=False) for match in matches]
        self.lines = np.searchsorted([match.start() for match in regex.finditer(r"[\r\n]", text)], starts)
        said = [(index, part) for index, word in enumerate(self.words) for part in say(word.text)]
        self.spoken, self.parts = [index for index, _ in said], [replace(self.words[i], text=part) for i, part in said]
        in_aside = np.zeros(len(text), bool)
        for aside in _ASIDE.finditer(text):
            in_aside[aside.start() : aside.end()] = True
        is_aside = in_aside[starts][self.spoken]
        breaks = [
            self.lines[first] != self.lines[second]
            or (first != second and ends_sentence(self.words[first].text, self.words[second].text))
            for first, second in pairwise(self.spoken)
        ]
        keys = [words_only(part.text) for part in self.parts]
        self.keys = _Keys(keys, np.r_[True, np.array(breaks, bool) | np.diff(is_aside), True], is_aside)


def timed_text(text: str, heard: Result, name: str, keep_heard: bool = False) -> Result:
    """Give a text the times of the recognised words in `heard`. The result's `unheard` is the speech that it lacks.

    A person may have taken a word out to keep it private. So only with `keep_heard` does the result have other words
    than the text's, as alternatives or in its sound.
    """
    heard.require_times(name)
    say = _speaker_of(f"{text} {heard.text}", next(filter(None, (one.language for one in heard.segments)), "en"))
    typed, heard_parts = _TypedText(text, say), [_parts_of(word, say(word.text)) for word in heard.words]
    recognized = list(chain(*heard_parts))
    word_of_part = [index for index, parts in enumerate(heard_parts) for _ in parts]
    pairs = _in_complete_takes(_align(typed.keys, keys := _keys_of(recognized)), typed.keys, keys)
    equal = {j for i, j in pairs if typed.keys.words[i] == words_only(recognized[j].text)}
    # A number matches only as a whole, or one that was masked would stay audible in part.
    differing = {word for j, word in enumerate(word_of_part) if j not in equal}
    matched = {j for j in equal if word_of_part[j] not in differing}
    if not equal:
        raise EnsembleError(f"None of the transcript's words was heard in {name}. Is it that of another recording?")
    spoken, untyped = list(typed.parts), []
    for i, j in pairs:
        spoken[i] = _timed_as(spoken[i], recognized[j])
        if j in equal and j not in matched:
            spoken[i] = replace(spoken[i], confidence=0.0, agreement=0.0)
    for (i, j), (next_i, next_j) in pairwise([(-1, -1), *pairs, (len(spoken), len(recognized))]):
        skipped = recognized[j + 1 : next_j]
        if i + 1 < next_i:
            _time_missed(spoken, range(i + 1, next_i), typed, heard.unheard)
        elif skipped and _absorb(spoken, i, skipped):
            continue
        if len(skipped) >= _MIN_UNTYPED:
            untyped.append((skipped[0].span[0], skipped[-1].span[1]))
    playback = heard.playback
    if not keep_heard:
        spoken = [replace(word, alternatives=()) for word in spoken]
        playback = playback and with_silence(playback, [*_spans_without(recognized, matched), *heard.unheard])
    by_word = groupby(zip(typed.spoken, spoken, strict=True), itemgetter(0))
    timed = {index: _joined(typed.words[index].text, [part for _, part in parts]) for index, parts in by_word}
    words = tuple(_all_words(typed, timed))
    by_line = groupby(zip(typed.lines, words, strict=True), itemgetter(0))
    lines = (tuple(word for _, word in line) for _, line in by_line)
    segments = tuple(Segment(line[0].span[0], line[-1].span[1], text_of(line), heard.score, line) for line in lines)
    return Result(text, heard.score, words, segments=segments, unheard=tuple(untyped), playback=playback)


def without_unspoken_asides(text: str, heard: str) -> str:
    """A text less each speaker's name, time or remark without which it is more like what was heard."""
    similarity = partial(Indel.normalized_similarity, heard, processor=words_only)
    for aside in reversed(list(_ASIDE.finditer(text))):
        text = max(text, text[: aside.start()] + text[aside.end() :], key=similarity)
    return text


def _speaker_of(both_texts: str, language: str) -> Callable[[str], list[str]]:
    """Makes the function from a word to those that are said for it. A numeral is said as either text spells it out."""
    spelled_out = f" {words_only(both_texts)} "

    @cache
    def say(word: str) -> list[str]:
        forms = [words_only(form) for form in spoken_forms(word, language)] if words_only(word)[:1].isdigit() else []
        form = max((form for form in forms if f" {form} " in spelled_out), key=len, default=forms[0] if forms else "")
        return form.split() or ([word] if words_only(word) else [])

    return say


def _parts_of(word: Word, texts: Sequence[str]) -> list[Word]:
    """A recognised word as the words that are said for it, which share its time."""
    whole = replace(word, phrase_alternatives=())
    if texts in ([], [word.text]):
        return [whole] * len(texts)
    spans = zip(texts, spread_times(texts, word.span).round(3).tolist(), strict=True)
    return [replace(whole, text=text, start=start, end=end, alternatives=()) for text, (start, end) in spans]


def _joined(text: str, parts: Sequence[Word]) -> Word:
    """A typed word from its timed parts. It is as sure as the least sure of those that were said."""
    said = [part for part in parts if part.said] or parts
    least_sure = min(said, key=lambda part: part.confidence)
    alternatives = least_sure.alternatives if len(parts) == 1 else ()
    return replace(least_sure, text=text, start=said[0].start, end=said[-1].end, alternatives=alternatives)


def _keys_of(recognized: Sequence[Word]) -> _Keys:
    breaks = [
        after.span[0] - word.span[1] >= _PAUSE_SECONDS or ends_sentence(word.text, after.text)
        for word, after in pairwise(recognized)
    ]
    keys = [words_only(word.text) for word in recognized]
    return _Keys(keys, np.array([True, *breaks, True]), np.zeros(len(keys), bool))


def _align(typed: _Keys, recognized: _Keys) -> list[_Pair]:
    """Pair the words, in order: first the anchors, and then those between each two anchors.

    A long text is first cut at a few anchors, and each piece is aligned as a short text. So the time is linear.
    """
    pairs, end = [], (len(typed.words), len(recognized.words))
    anchors = list(_anchors(typed.words, recognized.words))
    if is_cut := bool(anchors) and len(recognized.words) >= _MAX_NGRAMS:
        anchors = anchors[:: 1 + len(anchors) * _PIECE_WORDS // len(recognized.words)]
    align_between = _align if is_cut else _affine_alignment
    for (i, j), (next_i, next_j) in pairwise([(-1, -1), *anchors, end]):
        inner = align_between(typed.between(i, next_i), recognized.between(j, next_j))
        pairs += [*((i + 1 + row, j + 1 + column) for row, column in inner), (next_i, next_j)]
    return pairs[:-1]


def _in_complete_takes(pairs: list[_Pair], typed: _Keys, recognized: _Keys) -> list[_Pair]:
    """Where speech is skipped inside a sentence, moves the sentence's start into that speech if it is said again there.

    A false start matches the text as well as the complete take does, so the alignment alone cannot choose.
    """

    def equal_count(paired: Sequence[_Pair]) -> int:
        return sum(typed.words[i] == recognized.words[j] for i, j in paired)

    moved: list[_Pair] = []
    for i, j in pairs:
        if moved and j - moved[-1][1] > 1 and not typed.breaks[i]:
            last = moved[-1][1]
            earliest = max(0, i - (j - last - 1) - _MAX_MISSED)  # a retake is no longer than what was skipped
            start = max((index for index in range(earliest, i) if typed.breaks[index]), default=earliest)
            first = bisect_left(moved, (start,))
            retaken = _affine_alignment(typed.between(start - 1, i), recognized.between(last, j))
            retaken = [(start + row, last + 1 + column) for row, column in retaken]
            if retaken and equal_count(retaken) >= max(1, _LEAST_RETAKEN_SHARE * equal_count(moved[first:])):
                moved[first:] = retaken
        moved.append((i, j))
    return moved


def _anchors(typed: Sequence[str], recognized: Sequence[str]) -> Iterator[_Pair]:
    """Pairs that are certain: the middle of an n-gram that both texts have, next to another such n-gram."""
    hashes = [
        [zlib.crc32(" ".join(keys[start : start + _NGRAM]).encode()) for start in range(len(keys) - _NGRAM + 1)]
        for keys in (typed, recognized)
    ]
    step = 1 + len(recognized) // _MAX_NGRAMS
    sampled = {ngram for ngram in set(hashes[0]) & set(hashes[1]) if ngram % step == 0}
    rows, columns = ([start for start, ngram in enumerate(text) if ngram in sampled] for text in hashes)
    blocks = Indel.opcodes([hashes[0][i] for i in rows], [hashes[1][j] for j in columns]).as_matching_blocks()
    starts = [(rows[block.a + k], columns[block.b + k]) for block in blocks for k in range(block.size)]
    for (i, j), (next_i, next_j) in pairwise(starts):
        if next_i - i == next_j - j <= _NGRAM * step:
            yield i + _NGRAM // 2, j + _NGRAM // 2


def _affine_alignment(typed: _Keys, recognized: _Keys) -> list[_Pair]:
    """The best alignment under affine gap costs (Gotoh, 1982). Each typed word is a row, which is filled at once."""
    rows, columns = len(typed.words), len(recognized.words)
    if not 0 < rows * columns <= _MAX_CELLS:
        return []
    similarity = process.cdist(typed.words, recognized.words, scorer=Indel.normalized_similarity)
    gains = np.where(typed.is_aside[:, None] & (similarity < 1), -np.inf, _SIMILARITY_GAIN * similarity - _PAIR_COST)
    j, origins = np.arange(columns + 1), np.empty((rows + 1, columns + 1, 2), np.int32)
    # For each column: the best score, the best inside a gap of typed words, and the row at which that gap opened.
    best, in_gap, gap_row = np.where(j, -np.inf, 0), np.full(columns + 1, -np.inf), np.zeros_like(j)
    for row in range(rows + 1):
        edges = _GAP_EDGE_COST - _BREAK_DISCOUNT * (recognized.breaks.astype(float) + typed.breaks[row])
        if row:  # a cell is reached by a pair, or by closing a gap of typed words
            paired, closed = np.concatenate([[-np.inf], best[:-1] + gains[row - 1]]), in_gap - edges
            best, is_paired = np.maximum(paired, closed), paired >= closed
            origins[row] = np.stack([np.where(is_paired, row - 1, gap_row), j - is_paired], 1)
        opened = best - edges + _GAP_WORD_COST * j  # or by closing a gap of recognised words
        best_opened = np.maximum.accumulate(opened)
        gap_column = np.maximum.accumulate(np.where(opened == best_opened, j, 0))
        closed = best_opened - _GAP_WORD_COST * j - edges
        origins[row, closed > best] = np.stack([np.full_like(j, row), gap_column], 1)[closed > best]
        best = np.maximum(best, closed)
        gap_row = np.where(best - edges > in_gap, row, gap_row)
        in_gap = np.maximum(in_gap, best - edges) - _GAP_WORD_COST
    pairs, cell = [], (rows, columns)
    while any(cell):
        origin = (int(origins[cell][0]), int(origins[cell][1]))
        if origin[0] < cell[0] and origin[1] < cell[1]:
            pairs.append(origin)
        cell = origin
    return pairs[::-1]


def _timed_as(typed: Word, recognized: Word) -> Word:
    """A typed word with a recognised one's times. If they differ, the recognised one is its alternative."""
    timed = replace(recognized, text=typed.text, attached=typed.attached)
    if (key := words_only(typed.text)) == words_only(recognized.text):
        return timed
    same = [other for other in recognized.alternatives if words_only(other.text) == key]
    others = [other for other in recognized.alternatives if other not in same]
    alternatives = (Alternative(recognized.text, recognized.confidence), *others)
    return replace(timed, confidence=sum(other.probability for other in same), agreement=0.0, alternatives=alternatives)


def _absorb(spoken: list[Word], before: int, skipped: Sequence[Word]) -> bool:
    """Stretch a misheard typed word, such as a name, over a few recognised words beside it. Return whether one was."""
    for index in (index for index in (before, before + 1) if 0 <= index < len(spoken) and not spoken[index].agreement):
        (start, end), first, last = spoken[index].span, skipped[0].span[0], skipped[-1].span[1]
        digits = sum(map(str.isdigit, spoken[index].text))  # in a language whose numbers we cannot say
        if len(skipped) <= _MAX_MISSED + digits and max(first - end, start - last) < _PAUSE_SECONDS:
            spoken[index] = replace(spoken[index], start=min(start, first), end=max(end, last))
            return True
    return False


def _time_missed(spoken: list[Word], missed: range, text: _TypedText, unheard: Sequence[Span]) -> None:
    """Time unpaired typed words that were probably said: a few inside a sentence, or any in unheard speech."""
    typed = text.keys
    start = spoken[missed.start - 1].span[1] if missed.start else 0.0
    end = spoken[missed.stop].span[0] if missed.stop < len(spoken) else np.inf
    edges = [missed.start, *(index for index in missed[1:] if typed.breaks[index]), missed.stop]
    phrases = [range(first, stop) for first, stop in pairwise(edges) if not typed.is_aside[first]]
    indices = [index for phrase in phrases for index in phrase]
    lost = [(max(first, start), min(last, end)) for first, last in unheard if first < end and last > start]
    if indices and lost and len(indices) * _WORD_SECONDS / 2 <= lost[-1][1] - lost[0][0]:
        _spread(spoken, indices, (lost[0][0], lost[-1][1]))
        return
    for phrase in (phrase for phrase in phrases if text.spoken[phrase[-1]] - text.spoken[phrase[0]] < _MAX_MISSED):
        seconds = min(len(phrase) * _WORD_SECONDS, max(0.0, end - start))
        if not typed.breaks[phrase.start]:  # it ends the sentence before
            _spread(spoken, phrase, (start, start + seconds))
            start += seconds
        elif not typed.breaks[phrase.stop]:  # it starts the sentence after
            _spread(spoken, phrase, (end - seconds, end))


def _spread(spoken: list[Word], indices: Sequence[int], span: Span) -> None:
    times = spread_times([spoken[index].text for index in indices], span).round(3).tolist()
    for index, (start, end) in zip(indices, times, strict=True):
        spoken[index] = replace(spoken[index], start=start, end=end, said=True)


def _spans_without(words: Sequence[Word], kept: Container[int]) -> Iterator[Span]:
    """The spans of the other words. Each reaches to its neighbours, since a word's own times may be a little off."""
    spans = [(0.0, 0.0), *(word.span for word in words), (np.inf, np.inf)]
    for index, (before, own, after) in enumerate(zip(spans, spans[1:], spans[2:], strict=False)):
        if index not in kept:
            yield min(before[1], own[0]), max(own[1], after[0])


def _all_words(typed: _TypedText, spoken: dict[int, Word]) -> Iterator[Word]:
    """All the typed words. One with no times of its own gets no duration, at the end of the word before."""
    first = next(word for word in spoken.values() if word.said)
    said_lines = {typed.lines[index] for index, word in spoken.items() if word.said}
    previous = replace(first, end=first.start)
    for index, word in enumerate(typed.words):
        word = spoken.get(index) or replace(word, confidence=1.0, agreement=1.0, said=typed.lines[index] in said_lines)
        if word.start is None:
            word = replace(word, start=previous.end, end=previous.end)
        previous = replace(word, channel=word.channel or previous.channel)
        yield previous
