"""Timed words as SRT, WebVTT and CTM."""

import html
import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from .transcript import Word

LINE_CHARACTERS, MOST_SECONDS = 42, 7.0
_PAUSE_SECONDS = 0.8
_LEAST_SECONDS = 1.0  # on the screen, if the next cue leaves room
_SENTENCE_END = re.compile(r"[.!?\u2026\u3002\uff01\uff1f][\"'\u201d\u2019)]*$")
_ABBREVIATION = re.compile(r"(Mr|Mrs|Ms|Dr|St|Prof|vs|(\w\.)*[A-Z])\.")
_JOINER = "\u2060"  # it is invisible


class Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]


class _Timed(NamedTuple):
    text: str
    start: float
    end: float


def cues_of(words: Sequence[Word]) -> list[Cue]:
    cues: list[Cue] = []
    sentences: list[list[_Timed]] = []
    for word in (part for whole in words for part in _parts(whole)):
        if not sentences or _ends_sentence(sentences[-1][-1], word):
            sentences.append([])
        sentences[-1].append(word)
    for sentence in sentences:
        while sentence:
            count = _words_that_fit(sentence)
            cues.append(Cue(sentence[0].start, sentence[count - 1].end, _lines([own.text for own in sentence[:count]])))
            sentence = sentence[count:]
    return list(_shown_long_enough(cues))


def as_srt(words: Sequence[Word]) -> str:
    """SRT has no escapes, so an invisible character parts whatever a player would take for markup."""
    blocks = []
    for number, cue in enumerate(cues_of(words), 1):
        text = re.sub(r"(<|\{|--(?=>)|&(?=#?\w+;)|\\)", rf"\1{_JOINER}", "\n".join(cue.lines))
        blocks.append(f"{number}\n{_clock(cue.start, ',')} --> {_clock(cue.end, ',')}\n{text}\n\n")
    return "".join(blocks)


def as_vtt(words: Sequence[Word]) -> str:
    blocks = ["WEBVTT\n\n"]
    for cue in cues_of(words):
        text = html.escape("\n".join(cue.lines), quote=False)
        blocks.append(f"{_clock(cue.start, '.')} --> {_clock(cue.end, '.')}\n{text}\n\n")
    return "".join(blocks)


def as_ctm(words: Sequence[Word], recording: str) -> str:
    """A recording with no words gets NIST's empty word, so that it is still listed."""
    name = "_".join(recording.split()).lstrip(";") or "_"
    lines = [
        f"{name} 1 {own.start:.3f} {(own.end or 0) - (own.start or 0):.3f} {own.text} {own.confidence:.3f}\n"
        for own in words
    ]
    return "".join(lines) or f"{name} 1 0.000 0.000 @ 1.000\n"


def _parts(word: Word) -> Iterator[_Timed]:
    """A script without spaces makes words that no line can hold."""
    start, end = word.start or 0.0, word.end or 0.0
    count = max(
        -(-len(word.text) // LINE_CHARACTERS), int((end - start) // MOST_SECONDS) + 1 if len(word.text) > 20 else 1
    )
    parts = textwrap.wrap(word.text, -(-len(word.text) // count))
    for index, text in enumerate(parts):
        first, last = (start + (end - start) * edge / len(parts) for edge in (index, index + 1))
        yield _Timed(text, first, min(last, first + MOST_SECONDS))


def _ends_sentence(word: _Timed, following: _Timed) -> bool:
    is_full_stop = _SENTENCE_END.search(word.text) and not _ABBREVIATION.fullmatch(word.text)
    return bool(is_full_stop) or following.start - word.end >= _PAUSE_SECONDS


def _words_that_fit(sentence: Sequence[_Timed]) -> int:
    """A sentence that is too long is broken at a comma or a pause, and not just before its last words."""
    most = 1
    while most < len(sentence) and sentence[most].end - sentence[0].start <= MOST_SECONDS:
        if not _lines([own.text for own in sentence[: most + 1]]):
            break
        most += 1
    if most == len(sentence):
        return most

    def merit(count: int) -> float:
        last, pause = sentence[count - 1], sentence[count].start - sentence[count - 1].end
        return pause + 0.3 * last.text.endswith((",", ";", ":")) - 0.2 * (len(sentence) - count < 3) + 0.002 * count

    return max(range((most + 1) // 2, most + 1), key=merit)


def _lines(words: Sequence[str]) -> list[str]:
    """One line, or two of nearly equal length. Nothing if two are not enough."""
    if len(whole := " ".join(words)) <= LINE_CHARACTERS:
        return [whole]
    pairs = ([" ".join(words[:count]), " ".join(words[count:])] for count in range(1, len(words)))
    best = min(pairs, key=lambda pair: max(map(len, pair)))
    return best if max(map(len, best)) <= LINE_CHARACTERS else []


def _shown_long_enough(cues: list[Cue]) -> Iterator[Cue]:
    """Readers drop a cue that lasts no time, so each gets a millisecond at least."""
    earliest = 0.0
    for cue, following in pairwise([*cues, Cue(float("inf"), 0, [])]):
        start = max(cue.start, earliest)
        earliest = max(start + 0.001, min(max(cue.end, start + _LEAST_SECONDS), following.start))
        yield Cue(start, earliest, cue.lines)


def _clock(seconds: float, mark: str) -> str:
    whole, milliseconds = divmod(round(1000 * seconds), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{mark}{milliseconds:03}"
