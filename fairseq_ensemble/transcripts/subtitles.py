"""SRT and WebVTT. A file is the transcript of one recording."""

import html
import re
from collections.abc import Iterator
from itertools import dropwhile, pairwise, takewhile

from .entries import Entry, Source, TimedText

_TIME = r"(?:(\d+):)?(\d+):(\d+(?:[.,]\d+)?)"
CUE_TIMES = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}(?:\s.*)?")
_STYLING = re.compile(r"</?(?:[biuc]|font|v|lang|ruby|rt)(?:[\s.][^<>]*)?>|<\d[\d:.]+>|\{\\[^{}]*\}", re.IGNORECASE)


def read_subtitles(source: Source) -> Iterator[Entry]:
    """The cues' words, without their numbers, styling and speakers' tags."""
    lines, cues = source.lines, []
    is_vtt = source.path.suffix.lower() == ".vtt" or any(line.startswith("WEBVTT") for line in lines[:5])
    starts = [at for at, line in enumerate(lines) if re.match(r"\s*[\d:.,]+\s*--?>", line)]
    if not starts and not is_vtt and any(map(str.strip, lines)):
        raise source.refuse(1, "subtitles have lines such as 00:00:01,000 --> 00:00:02,500, and these have none.")
    for at, following in pairwise([*starts, len(lines)]):
        if not (times := CUE_TIMES.fullmatch(lines[at])):
            raise source.refuse(at + 1, "a cue's times are written as 00:00:01,000 --> 00:00:02,500.")
        body = list(dropwhile(lambda line: not line, map(str.strip, lines[at + 1 : following])))
        if is_vtt:  # after a blank line come notes, and the next cue's name
            body = list(takewhile(bool, body)) if len(body) > 1 or following == len(lines) else []
        elif (body := list(filter(None, body))) and following < len(lines) and body[-1].isdecimal():
            body.pop()
        text = html.unescape(_STYLING.sub("", " ".join(body)))
        cues.append(TimedText((text,), _seconds(*times.groups()[:3]), _seconds(*times.groups()[3:])))
    yield Entry.of_timed(1, None, sorted(cues, key=lambda cue: cue.start))


def _seconds(hours: str | None, minutes: str, seconds: str) -> float:
    return 3600 * int(hours or 0) + 60 * int(minutes) + float(seconds.replace(",", "."))
