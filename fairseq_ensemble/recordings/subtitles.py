"""Timed words as SRT, WebVTT and CTM."""

import html
import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from rich.cells import cell_len

from ..options import SubtitleOptions
from ..support.text import ends_sentence, join_words

if TYPE_CHECKING:  # so that listing the formats loads no library
    from ..engine.results import Word

_DEFAULTS = SubtitleOptions()  # widths are in columns: a Chinese character takes 2, and a combining mark none
_PAUSE_SECONDS = 0.8
_MIN_SECONDS = 1.0  # on the screen, if the next cue leaves room
_CLAUSE_ENDS = tuple(",;:\u060c\u3001\uff0c\uff1b\uff1a")
_JOINER = "\u2060"  # it is invisible


class Cue(NamedTuple):
    """One subtitle: up to two lines, and when they are shown."""

    start: float
    end: float
    lines: list[str]
    channel: int | None = None
    positions: tuple[int, ...] = ()  # of its words among the result's


class _CueWord(NamedTuple):
    text: str
    start: float
    end: float
    attached: bool = False
    position: int = 0  # among the result's words


def cues_of(words: Sequence["Word"], limits: SubtitleOptions = _DEFAULTS, labelled: bool = False) -> list[Cue]:
    """Groups the words that were said into cues, in order of time.

    Each channel has its own, which begin with its name if `labelled`.
    """
    cues = []
    for channel in dict.fromkeys(word.channel for word in words):
        label = [_CueWord(f"[Channel {channel}]", 0, 0)] if labelled and channel else []
        spoken = ((index, word) for index, word in enumerate(words) if word.channel == channel and word.said)
        parts = [part for index, word in spoken for part in _split_long_word(word, index, limits)]
        cues += [cue._replace(channel=channel) for cue in _cues_of_channel(parts, label, limits)]
    return sorted(cues, key=lambda cue: cue.start)


def _cues_of_channel(words: Sequence[_CueWord], label: list[_CueWord], limits: SubtitleOptions) -> list[Cue]:
    cues: list[Cue] = []
    sentences: list[list[_CueWord]] = []
    for word in words:
        if not sentences or _ends_sentence(sentences[-1][-1], word):
            sentences.append([])
        sentences[-1].append(word)
    for sentence in sentences:
        while sentence:
            sentence[0] = sentence[0]._replace(attached=False)
            count = _words_that_fit(sentence, label, limits)
            shown, sentence = sentence[:count], sentence[count:]
            lines = _lines([*label, *shown], limits.subtitle_width) or [label[0].text, shown[0].text]
            cues.append(Cue(shown[0].start, shown[-1].end, lines, positions=tuple(word.position for word in shown)))
    return list(_with_min_duration(cues))


def as_srt(words: Sequence["Word"], limits: SubtitleOptions = _DEFAULTS) -> str:
    """The words as SRT. That has no escapes, so an invisible character breaks up what looks like markup."""
    blocks = []
    for number, cue in enumerate(cues_of(words, limits, labelled=True), 1):
        text = re.sub(r"(<|\{|--(?=>)|&(?=#?\w+;)|\\)", rf"\1{_JOINER}", "\n".join(cue.lines))
        blocks.append(f"{number}\n{_timestamp(cue.start, ',')} --> {_timestamp(cue.end, ',')}\n{text}\n\n")
    return "".join(blocks)


def as_vtt(words: Sequence["Word"], limits: SubtitleOptions = _DEFAULTS) -> str:
    """The words as WebVTT, with a voice for each channel."""
    blocks = ["WEBVTT\n\n"]
    for cue in cues_of(words, limits):
        text = html.escape("\n".join(cue.lines), quote=False)
        text = f"<v Channel {cue.channel}>{text}" if cue.channel else text
        blocks.append(f"{_timestamp(cue.start, '.')} --> {_timestamp(cue.end, '.')}\n{text}\n\n")
    return "".join(blocks)


def as_ctm(words: Sequence["Word"], recording: str) -> str:
    """The words as NIST's CTM. A recording with none gets the empty word, so that it is still listed."""
    name = "_".join(recording.split()).lstrip(";") or "_"
    lines = []
    for word in sorted((word for word in words if word.said), key=lambda word: word.channel or 1):
        start, end = word.span
        lines.append(f"{name} {word.channel or 1} {start:.3f} {end - start:.3f} {word.text} {word.confidence:.3f}\n")
    return "".join(lines) or f"{name} 1 0.000 0.000 @ 1.000\n"


def _split_long_word(word: "Word", index: int, limits: SubtitleOptions) -> Iterator[_CueWord]:
    """Breaks a word that no line can hold, such as an address."""
    (start, end), longest = word.span, limits.subtitle_seconds
    by_duration = int((end - start) // longest) + 1 if len(word.text) > 20 else 1
    count = max(math.ceil(cell_len(word.text) / limits.subtitle_width), by_duration)
    parts = textwrap.wrap(word.text, math.ceil(len(word.text) / count))
    for number, text in enumerate(parts):
        first, last = (start + (end - start) * edge / len(parts) for edge in (number, number + 1))
        yield _CueWord(text, first, min(last, first + longest), word.attached and not number, index)


def _ends_sentence(word: _CueWord, following: _CueWord) -> bool:
    return ends_sentence(word.text, following.text) or following.start - word.end >= _PAUSE_SECONDS


def _words_that_fit(sentence: Sequence[_CueWord], label: list[_CueWord], limits: SubtitleOptions) -> int:
    """How many words the next cue takes. It ends at a comma or a pause, and not just before the last words."""
    most = 1
    while most < len(sentence) and sentence[most].end - sentence[0].start <= limits.subtitle_seconds:
        if not _lines([*label, *sentence[: most + 1]], limits.subtitle_width):
            break
        most += 1
    if most == len(sentence):
        return most

    def break_score(count: int) -> float:
        last, pause = sentence[count - 1], sentence[count].start - sentence[count - 1].end
        comma_bonus = 0.3 if last.text.endswith(_CLAUSE_ENDS) else 0
        orphan_penalty = 0.2 if len(sentence) - count < 3 else 0
        return pause + comma_bonus - orphan_penalty + 0.002 * count

    return max(range((most + 1) // 2, most + 1), key=break_score)


def _lines(words: Sequence[_CueWord], width: int) -> list[str]:
    """One line, or two of nearly equal width. Nothing if two are not enough."""
    pairs = [(word.text, word.attached) for word in words]
    if cell_len(whole := join_words(pairs)) <= width or len(words) == 1:
        return [whole]
    splits = ([join_words(pairs[:count]), join_words(pairs[count:])] for count in range(1, len(words)))
    best = min(splits, key=lambda lines: max(map(cell_len, lines)))
    return best if max(map(cell_len, best)) <= width else []


def _with_min_duration(cues: list[Cue]) -> Iterator[Cue]:
    """Lengthens short cues. Each gets at least a millisecond, since players drop one that lasts no time."""
    earliest = 0.0
    for cue, following in pairwise([*cues, Cue(math.inf, 0, [])]):
        start = max(cue.start, earliest)
        earliest = max(start + 0.001, min(max(cue.end, start + _MIN_SECONDS), following.start))
        yield cue._replace(start=start, end=earliest)


def _timestamp(seconds: float, decimal_mark: str) -> str:
    whole, milliseconds = divmod(round(1000 * seconds), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{decimal_mark}{milliseconds:03}"
