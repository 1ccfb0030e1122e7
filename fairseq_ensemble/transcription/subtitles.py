"""Timed words as SRT, WebVTT and CTM."""

import html
import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from rich.cells import cell_len

from ..text import ends_sentence, join_words

if TYPE_CHECKING:  # so that listing the formats loads no library
    from ..engine.results import Word

LINE_WIDTH, MOST_SECONDS = 42, 7.0  # a Chinese character is 2 wide, and a mark 0
_PAUSE_SECONDS = 0.8
_LEAST_SECONDS = 1.0  # on the screen, if the next cue leaves room
_CLAUSE_ENDS = tuple(",;:\u060c\u3001\uff0c\uff1b\uff1a")
_JOINER = "\u2060"  # it is invisible


class Cue(NamedTuple):
    """One subtitle: up to two lines, and when they are shown."""

    start: float
    end: float
    lines: list[str]
    channel: int | None = None


class _Timed(NamedTuple):
    text: str
    start: float
    end: float
    attached: bool = False


def cues_of(words: Sequence["Word"], labelled: bool = False) -> list[Cue]:
    """Groups words into cues, in order of time. Each channel has its own, which begin with its name if `labelled`."""
    cues = []
    for channel in dict.fromkeys(word.channel for word in words):
        label = [_Timed(f"[Channel {channel}]", 0, 0)] if labelled and channel else []
        in_channel = _cues_in_turn([word for word in words if word.channel == channel], label)
        cues += [cue._replace(channel=channel) for cue in in_channel]
    return sorted(cues, key=lambda cue: cue.start)


def _cues_in_turn(words: Sequence["Word"], label: list[_Timed]) -> list[Cue]:
    cues: list[Cue] = []
    sentences: list[list[_Timed]] = []
    for word in (part for whole in words for part in _parts(whole)):
        if not sentences or _ends_sentence(sentences[-1][-1], word):
            sentences.append([])
        sentences[-1].append(word)
    for sentence in sentences:
        while sentence:
            sentence[0] = sentence[0]._replace(attached=False)
            count = _words_that_fit(sentence, label)
            cues.append(Cue(sentence[0].start, sentence[count - 1].end, _lines([*label, *sentence[:count]])))
            sentence = sentence[count:]
    return list(_shown_long_enough(cues))


def as_srt(words: Sequence["Word"]) -> str:
    """The words as SRT. That has no escapes, so an invisible character parts what a player would take for markup."""
    blocks = []
    for number, cue in enumerate(cues_of(words, labelled=True), 1):
        text = re.sub(r"(<|\{|--(?=>)|&(?=#?\w+;)|\\)", rf"\1{_JOINER}", "\n".join(cue.lines))
        blocks.append(f"{number}\n{_clock(cue.start, ',')} --> {_clock(cue.end, ',')}\n{text}\n\n")
    return "".join(blocks)


def as_vtt(words: Sequence["Word"]) -> str:
    """The words as WebVTT, with a voice for each channel."""
    blocks = ["WEBVTT\n\n"]
    for cue in cues_of(words):
        text = html.escape("\n".join(cue.lines), quote=False)
        text = f"<v Channel {cue.channel}>{text}" if cue.channel else text
        blocks.append(f"{_clock(cue.start, '.')} --> {_clock(cue.end, '.')}\n{text}\n\n")
    return "".join(blocks)


def as_ctm(words: Sequence["Word"], recording: str) -> str:
    """The words as NIST's CTM. A recording with none gets the empty word, so that it is still listed."""
    name = "_".join(recording.split()).lstrip(";") or "_"
    lines = []
    for word in sorted(words, key=lambda word: word.channel or 1):
        start, end = word.start or 0.0, word.end or 0.0
        lines.append(f"{name} {word.channel or 1} {start:.3f} {end - start:.3f} {word.text} {word.confidence:.3f}\n")
    return "".join(lines) or f"{name} 1 0.000 0.000 @ 1.000\n"


def _parts(word: "Word") -> Iterator[_Timed]:
    """Breaks a word that no line can hold, such as an address."""
    start, end = word.start or 0.0, word.end or 0.0
    by_duration = int((end - start) // MOST_SECONDS) + 1 if len(word.text) > 20 else 1
    count = max(-(-cell_len(word.text) // LINE_WIDTH), by_duration)
    parts = textwrap.wrap(word.text, -(-len(word.text) // count))
    for index, text in enumerate(parts):
        first, last = (start + (end - start) * edge / len(parts) for edge in (index, index + 1))
        yield _Timed(text, first, min(last, first + MOST_SECONDS), word.attached and not index)


def _ends_sentence(word: _Timed, following: _Timed) -> bool:
    return ends_sentence(word.text, following.text) or following.start - word.end >= _PAUSE_SECONDS


def _words_that_fit(sentence: Sequence[_Timed], label: list[_Timed]) -> int:
    """How many words the next cue takes. It ends at a comma or a pause, and not just before the last words."""
    most = 1
    while most < len(sentence) and sentence[most].end - sentence[0].start <= MOST_SECONDS:
        if not _lines([*label, *sentence[: most + 1]]):
            break
        most += 1
    if most == len(sentence):
        return most

    def merit(count: int) -> float:
        last, pause = sentence[count - 1], sentence[count].start - sentence[count - 1].end
        return pause + 0.3 * last.text.endswith(_CLAUSE_ENDS) - 0.2 * (len(sentence) - count < 3) + 0.002 * count

    return max(range((most + 1) // 2, most + 1), key=merit)


def _lines(words: Sequence[_Timed]) -> list[str]:
    """One line, or two of nearly equal width. Nothing if two are not enough."""
    pairs = [(word.text, word.attached) for word in words]
    if cell_len(whole := join_words(pairs)) <= LINE_WIDTH or len(words) == 1:
        return [whole]
    splits = ([join_words(pairs[:count]), join_words(pairs[count:])] for count in range(1, len(words)))
    best = min(splits, key=lambda lines: max(map(cell_len, lines)))
    return best if max(map(cell_len, best)) <= LINE_WIDTH else []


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
