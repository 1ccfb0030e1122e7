"""When each word was said: by a CTC head's frames, a transducer's, or a decoder's attention. Times are [words, 2]."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..data.vocabulary import BLANK
from ..engine.words import tokens_of_words, without_punctuation
from ..features.audio import import_torchaudio
from ..features.voice import Span
from ..members.capabilities import TokenFrames
from ..members.token_set import TokenSet
from ..search.consensus.drafting import Encoding
from ..search.consensus.wording import tokens_by_word
from ..search.encoded import Encoded
from ..search.following.spelling import speller_between
from ..search.hypothesis import Hypothesis
from ..search.pipeline import scored_networks
from ..search.setup import DecodingSetup
from ..search.words import as_printed
from ..support.text import closing_marks, has_letters
from .ctc_heads import CtcHead
from .cutting import Chunk

# A word that the head cannot spell may take any frames. At this price it takes only those that are not blank.
_ANY_SOUND = math.log(0.3)
_LEAST_PROBABILITY = 1e-12
# A CTC head fires for a single frame, once it has heard enough of a token. So long tokens and words fire late.
_LEAST_CTC_LAG_SECONDS, _CTC_TAIL_SECONDS = 0.03, 0.12
_CTC_LAG_SECONDS = np.array([0.016, 0.004])  # for each later letter of the first token, and of the word
_WORD_SECONDS, _LETTER_SECONDS, _DIGIT_SECONDS = 0.3, 0.06, 0.3  # for slow speech
_UNWRITTEN_SECONDS = 1.0  # the most of a numeral's speech, such as its unit, that may lie beside its digits


def frame_seconds(duration: float, frames: int) -> float:
    """The duration of one encoder frame. Encoders nearly always halve 10 ms frames some number of times."""
    rough = duration / frames
    usual = 0.01 * 2 ** round(math.log2(rough / 0.01))
    return usual if abs(duration / usual - frames) <= 3 else rough


def ctc_times(
    probs: Tensor, spellings: Sequence[Sequence[int]], duration: float, subwords: Sequence[bytes]
) -> tuple[np.ndarray, float] | None:
    """Times words by forced alignment, and also returns the mean log-probability of their tokens' frames.

    `probs` is [frames, vocabulary], and `subwords` are its tokens' texts. A word that cannot be spelled has no tokens.
    None if there are too few frames.
    """
    frames, any_sound = probs.shape
    tokens = np.array([token for spelling in spellings for token in spelling or [any_sound]])
    if len(tokens) + (tokens[1:] == tokens[:-1]).sum() > frames:
        return None
    log_probs = pad(probs.float().cpu().clamp_min(_LEAST_PROBABILITY).log(), (0, 1), value=_ANY_SOUND)
    aligned = import_torchaudio().functional.forced_align(log_probs[None], torch.from_numpy(tokens)[None], blank=BLANK)
    path, scores = (batched[0].numpy() for batched in aligned)
    is_token = path != BLANK
    firsts, lasts = (np.flatnonzero(is_token & (np.diff(path, **{side: -1}) != 0)) for side in ("prepend", "append"))
    counts, step = np.array([max(1, len(spelling)) for spelling in spellings]), frame_seconds(duration, frames)
    texts = ([subwords[token].strip().decode(errors="ignore") for token in spelling] or [""] for spelling in spellings)
    lags = (np.array([(len(parts[0]), len("".join(parts))) for parts in texts]) - 1) @ _CTC_LAG_SECONDS
    starts = firsts[counts.cumsum() - counts] * step - lags.clip(_LEAST_CTC_LAG_SECONDS)
    # A closing mark fires once the next word has been heard, so a word ends with its last letter.
    marks = [
        next((offset for offset, token in enumerate(spelling[::-1]) if has_letters(subwords[token])), 0)
        for spelling in spellings
    ]
    last_spikes = lasts[counts.cumsum() - 1 - marks] * step
    starts[1:], ends = np.maximum(starts[1:], last_spikes[:-1]), last_spikes + step + _CTC_TAIL_SECONDS
    return np.stack([starts, ends], 1), float(scores[is_token].mean())


def transducer_times(written: TokenFrames, token_indices: Sequence[Sequence[int]], duration: float) -> np.ndarray:
    """Word times from the frames at which a transducer wrote the tokens. `token_indices` are by word."""
    frames = np.array([(written.spans[word[0], 0], written.spans[word[-1], 1]) for word in token_indices])
    return frames * frame_seconds(duration, written.frames)


def attention_times(attention: Tensor, token_indices: Sequence[Sequence[int]], step: float) -> np.ndarray | None:
    """Times words by the best monotonic path through attention [tokens, positions]. `token_indices` are by word."""
    weights = attention.cpu().double().numpy()
    if len(weights) > weights.shape[1]:
        return None
    totals = np.pad((weights / np.linalg.norm(weights, axis=0).clip(1e-9)).cumsum(1), ((0, 0), (1, 0)))
    best, openings = totals[0], []  # best[t]: of the tokens so far, ending just before position t
    best[0] = -np.inf
    for row in totals[1:]:
        openings.append(best - row)
        best = row + np.pad(np.maximum.accumulate(openings[-1])[:-1], (1, 0), constant_values=-np.inf)
    edges = [weights.shape[1]]
    for opening in reversed(openings):
        edges.append(int(opening[: edges[-1]].argmax()))
    edges = [0, *reversed(edges)]
    return step * np.array([(edges[word[0]], edges[word[-1] + 1]) for word in token_indices], float)


def spread_times(words: Sequence[str], span: Span) -> np.ndarray:
    """Shares a span among words by their lengths, where no member can tell their times."""
    edges = span[0] + (span[1] - span[0]) * np.cumsum([0, *map(len, words)]) / sum(map(len, words))
    return np.stack([edges[:-1], edges[1:]], 1)


def _usual_seconds(word: str) -> float:
    return _WORD_SECONDS + _LETTER_SECONDS * len(word.encode()) + _DIGIT_SECONDS * sum(map(str.isdigit, word))


def fitted_to_speech(times: np.ndarray, words: Sequence[str], speech: Sequence[Span]) -> np.ndarray:
    """Mends two faults of a CTC head's times, by the spans in which the VAD finds speech.

    - It writes "$5" before "dollars" is said. So a numeral takes the speech around it that no other word has.
    - A word can start in speech that got no words. So one that is too long keeps only its longest span.
    """
    fitted = times.copy()
    for index, ((start, end), word) in enumerate(zip(times, words, strict=True)):
        spans = [(first, last) for first, last in speech if first < end and last > start]
        if spans and any(map(str.isdigit, word)):
            before = fitted[index - 1, 1] if index else 0.0
            after = times[index + 1, 0] if index + 1 < len(words) else np.inf
            fitted[index, 0] = min(start, max(spans[0][0], before, start - _UNWRITTEN_SECONDS))
            fitted[index, 1] = max(end, min(spans[-1][1], after, end + _UNWRITTEN_SECONDS))
        elif len(spans) > 1 and end - start > _usual_seconds(word):
            parts = ((max(first, start), min(last, end)) for first, last in spans)
            fitted[index] = max(parts, key=lambda part: part[1] - part[0])
    return fitted


def without_pauses(times: np.ndarray, words: Sequence[str], speech: Sequence[Span]) -> np.ndarray:
    """Trims each word to its longest span of speech, because attention gives every pause to some word.

    Attention also gives skipped speech to some word. Such an overlong word keeps its start if it ends a clause, and
    otherwise its end.
    """
    trimmed = times.copy()
    for index, (span, word) in enumerate(zip(trimmed, words, strict=True)):
        parts = [(max(start, span[0]), min(end, span[1])) for start, end in speech if start < span[1] and end > span[0]]
        usual = _usual_seconds(word)
        if sum(end - start for start, end in parts) <= 2 * usual:
            span[:] = max(parts, key=lambda part: part[1] - part[0], default=span)
        elif closing_marks(word) or index == len(words) - 1:
            span[:] = parts[0][0], min(parts[0][1], parts[0][0] + usual)
        else:
            span[:] = max(parts[-1][0], parts[-1][1] - usual), parts[-1][1]
    return trimmed


def in_order(times: np.ndarray, span: Span) -> np.ndarray:
    """Fits times into the span in whole milliseconds, and shortens any word that overlaps the next."""
    starts = np.maximum.accumulate(times[:, 0].clip(*span))
    ends = np.minimum(times[:, 1], [*starts[1:], span[1]])
    return np.stack([starts, np.maximum(starts, ends)], 1).round(3)


Answer = TypeVar("Answer")


class WordAligner:
    """Times the words of one batch, which has a chunk and a text for each row."""

    def __init__(
        self, encoded: Encoded, setup: DecodingSetup, chunks: Sequence[Chunk], outputs: Sequence[Hypothesis]
    ) -> None:
        self._setup, self._chunks, self._outputs = setup, chunks, outputs
        self._texts = [output.tokens for output in outputs]
        source, rows = Encoding(encoded, range(len(outputs)))
        if setup.leader in setup.on_demand:  # it has run on some rows, or on none
            encodings = scored_networks(encoded, setup).encodings_by_member
            source, rows = encodings.get(setup.positions.index(setup.leader), Encoding(encoded, ()))
        self._leader, self._rows = source.select([setup.leader]), rows
        self._view = setup.members[setup.positions.index(setup.leader)].spec.view

    def times(self, row: int, heads: Sequence[CtcHead]) -> np.ndarray:
        """The start and end of each word of one text, [words, 2], in the recording's time."""
        words, token_indices = self._tokens_by_word(self._outputs[row])
        if not words:
            return np.zeros((0, 2))
        # A token can hold several Chinese words, which then share its time.
        groups = [
            [word for word, _ in run] for _, run in groupby(zip(words, token_indices, strict=True), itemgetter(1))
        ]
        spans = self._align(row, list(map("".join, groups)), [key for key, _ in groupby(token_indices)], heads)
        return np.concatenate(list(map(spread_times, groups, spans)))

    def _tokens_by_word(self, output: Hypothesis) -> tuple[list[str], list[list[int]]]:
        """The printed words, and the indices of each one's tokens. One that has none shares its neighbour's."""
        if output.words is None:
            return tokens_of_words(output.tokens, self._setup.detokenize)
        words = as_printed(output.words)
        token_indices = tokens_by_word(words, output.tokens.tolist()[:-1], self._setup.token_set)
        for index in reversed(range(len(token_indices) - 1)):
            token_indices[index] = token_indices[index] or token_indices[index + 1]
        last = next(filter(None, reversed(token_indices)), [])
        return [word.text for word in words], [indices or last for indices in token_indices]

    def _align(
        self, row: int, words: list[str], token_indices: list[list[int]], heads: Sequence[CtcHead]
    ) -> np.ndarray:
        chunk, tokens = self._chunks[row], self._texts[row]
        seconds = len(chunk.audio.samples) / chunk.audio.sample_rate
        whole = (chunk.speech[0][0], chunk.speech[-1][1]) if chunk.speech else chunk.span
        if not token_indices[0]:  # the leader can spell none of it
            return spread_times(words, whole)
        spoken = without_punctuation(token_indices, tokens, self._setup.token_set.pieces)
        aligned = []
        for head in heads:
            spellings = self._spell(head.token_set, tokens, words, spoken)
            if found := ctc_times(head.probs, spellings, head.view.heard_seconds(seconds), head.token_set.pieces):
                aligned.append((head.view.original_seconds(found[0]), found[1]))
        if aligned:
            return fitted_to_speech(chunk.start + max(aligned, key=itemgetter(1))[0], words, chunk.speech)
        seconds = self._view.heard_seconds(seconds)
        if row in self._token_frames:
            return chunk.start + self._view.original_seconds(transducer_times(self._token_frames[row], spoken, seconds))
        if row in self._attention and (times := self._by_attention(self._attention[row], spoken, seconds)) is not None:
            return without_pauses(chunk.start + self._view.original_seconds(times), words, chunk.speech)
        return spread_times(words, whole)

    @cached_property
    def _token_frames(self) -> dict[int, TokenFrames]:
        return self._by_row(self._leader.parts[0].capabilities.token_frames) if self._rows else {}

    @cached_property
    def _attention(self) -> dict[int, Tensor]:
        return self._by_row(self._leader.parts[0].capabilities.attention_along) if self._rows else {}

    def _by_row(self, ask: Callable[[list[Tensor]], list[Answer]] | None) -> dict[int, Answer]:
        answers = ask([self._texts[row] for row in self._rows]) if ask else []
        return dict(zip(self._rows, answers, strict=True)) if answers else {}

    def _by_attention(self, attention: Tensor, token_indices: list[list[int]], seconds: float) -> np.ndarray | None:
        if step := self._leader.members[0].spec.traits.position_seconds:
            return attention_times(attention[:, : round(seconds / step)], token_indices, step)
        unpadded = attention[:, : int(attention.sum(0).nonzero().max()) + 1]  # the rest is the batch's padding
        return attention_times(unpadded, token_indices, frame_seconds(seconds, unpadded.size(1)))

    def _spell(
        self, token_set: TokenSet, tokens: Tensor, words: list[str], token_indices: list[list[int]]
    ) -> list[list[int]]:
        """Each word's tokens in a head's token set."""
        if token_set is self._setup.token_set:
            return [tokens[indices].tolist() for indices in token_indices]
        speller, spellings = speller_between(self._setup.token_set, token_set), []
        for index, word in enumerate(words):
            options = speller.spell(word, index == 0, True, False)
            parts = (
                () if any(option.skips for option in options) else options[0].words
            )  # a number can be said in many ways
            ids = [token for part in parts for token in token_set.word_tokens(part, False)]
            spellings.append(ids[1:] if len(ids) > 1 and not has_letters(token_set.pieces[ids[0]]) else ids)
        return spellings
