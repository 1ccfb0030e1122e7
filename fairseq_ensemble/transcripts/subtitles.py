"""SRT and WebVTT. A file is the transcript of one recording."""

import html
import re
from collections.abc import Iterator
from itertools import islice, pairwise

from ..support.text import join_lines
from .entries import Entry, Source, TimedText
from .layout import spoken_lines

_TIME = r"(?:(\d+):)?(\d+):(\d+(?:[.,]\d+)?)"
CUE_TIMES = re.compile(rf"\s*{_TIME}\s*--?>\s*{_TIME}(?:\s.*)?")
_LIKE_CUE_TIMES = re.compile(r"\s*[\d:.,]+\s*-->")
_RUBY_TEXT = r"<rt\b.*?(?:</rt>|(?=</ruby>))"  # the pronunciation of the characters before it
# SRT has no escapes, so only the tags that players know are tags there.
_SRT_STYLING = re.compile(r"</?(?:[biuc]|font|v)(?:[\s.][^<>]*)?>|<\d[\d:.]+>|\{\\[^{}]*\}", re.IGNORECASE)
_VTT_STYLING = re.compile(rf"{_RUBY_TEXT}|</?\w[^<>]*>|\{{\\an\d\}}")
_VTT_BLOCK = re.compile(r"(NOTE|STYLE|REGION)(\s|$)")
_SOUND = re.compile(r"\[[^\[\]]*\]|[\u266a\u266b\s]+")  # a line such as [Music]
_JOINER = "\u2060"  # by which our own SRT keeps text from being taken for markup


def read_subtitles(source: Source) -> Iterator[Entry]:
    """The cues' spoken words, without their numbers, styling, speakers' names and repeated lines."""
    lines = source.lines
    is_vtt = source.path.suffix.lower() == ".vtt" or any(line.startswith("WEBVTT") for line in lines[:5])
    starts = [index for index, line in enumerate(lines) if CUE_TIMES.fullmatch(line) or _LIKE_CUE_TIMES.match(line)]
    if not starts and not is_vtt and any(map(str.strip, lines)):
        raise source.error(1, "subtitles have lines such as 00:00:01,000 --> 00:00:02,500, and these have none.")
    spans, bodies, styling = [], [], _VTT_STYLING if is_vtt else _SRT_STYLING
    for index, following in pairwise([*starts, len(lines)]):
        if not (times := CUE_TIMES.fullmatch(lines[index])):
            raise source.error(index + 1, "a cue's times are written as 00:00:01,000 --> 00:00:02,500.")
        spans.append((_seconds(*times.groups()[:3]), _seconds(*times.groups()[3:])))
        between = [" ".join(line.split()) for line in lines[index + 1 : following]]
        body = _cue_lines(between, is_vtt, is_followed=following < len(lines))
        texts = (html.unescape(styling.sub("", line)).replace(_JOINER, "").strip() for line in body)
        bodies.append(_without_dashes(list(filter(None, texts))))
    bodies = _without_rolled_lines(bodies)
    spoken = iter(spoken_lines([line for body in bodies for line in body], are_cues=True))
    cue_texts = (
        join_lines(line for line in islice(spoken, len(body)) if not _SOUND.fullmatch(line)) for body in bodies
    )
    cues = (TimedText((text,), *span) for text, span in zip(cue_texts, spans, strict=True))
    yield Entry.of_timed(1, None, sorted(cues, key=lambda cue: cue.start))


def _cue_lines(lines: list[str], is_vtt: bool, is_followed: bool) -> Iterator[str]:
    """Of the lines between two cues' times, those that are neither notes nor the next cue's number or name."""
    if is_followed and len(lines) > 1 and (lines[-1].isdecimal() or (is_vtt and not lines[-2])):
        lines = lines[:-1]
    is_note = False
    for before, line in pairwise(["times", *lines]):
        if not before:  # a block starts after a blank line
            is_note = is_vtt and bool(_VTT_BLOCK.match(line))
        if not is_note:
            yield line


def _without_dashes(lines: list[str]) -> list[str]:
    """Two speakers in one cue each get a line that starts with a dash."""
    has_dashes = len(lines) > 1 and all(re.match(r"-\s*[^\d\s-]", line) for line in lines)
    return [line[1:].lstrip() for line in lines] if has_dashes else lines


def _without_rolled_lines(bodies: list[list[str]]) -> list[list[str]]:
    """YouTube's captions roll up: each cue shows the last line of the one before, and then any new one."""
    repeats = [bool(body) and body[:1] == before[-1:] for before, body in pairwise([[], *bodies])]
    adds_a_line = any(is_repeat and len(set(body)) > 1 for is_repeat, body in zip(repeats, bodies, strict=True))
    if not adds_a_line or 2 * sum(repeats) < sum(map(bool, bodies)):
        return bodies
    return [body[1:] if is_repeat else body for is_repeat, body in zip(repeats, bodies, strict=True)]


def _seconds(hours: str | None, minutes: str, seconds: str) -> float:
    return 3600 * int(hours or 0) + 60 * int(minutes) + float(seconds.replace(",", "."))
