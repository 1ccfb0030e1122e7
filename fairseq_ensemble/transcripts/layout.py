"""The layout of a typed transcript: its speakers' labels, times and line numbers, none of which was spoken.

A sentence can start as these do ("10:30 suits me", "Note: ..."), so each kind counts only where the text repeats it.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import regex

from ..support.text import split_sentences

_TIME = r"\d{1,2}:\d\d(?::\d\d)?(?:[.,]\d+)?"
_TIMES = rf"{_TIME}(?:\s*(?:-->|[-\u2013,])\s*{_TIME})?"
_BRACKETED_TIMES = regex.compile(rf"[\[(]{_TIMES}[\])]\s*")
_STAMP = rf"(?:[\[(]{_TIMES}[\])]|{_TIMES})"
# Up to four words that do not start with a small letter, as in "Dr. Smith"; or one that does, as in "speaker 2".
_NAME_WORD = r"[\p{Lu}\p{Lo}\d(][\w.'\u2019()-]{0,20}"
_NAME = rf"(?:(?!\d){_NAME_WORD}(?: {_NAME_WORD}){{0,3}}|\p{{Ll}}\w*(?: \d+)?)"
_LEADING_STAMP = regex.compile(rf"{_STAMP}(?:\s*[-\u2013|:]\s|\s+|$)")
_TIME_IN_A_SENTENCE = regex.compile(r"\d{1,2}:\d\d \p{Ll}")
_NAME_THEN_STAMP = regex.compile(rf"({_NAME})\s+{_STAMP}(:?$|:\s)")
_ONLY_A_NAME = regex.compile(rf"{_NAME}(?<![.?!])")
_LINE_NUMBER = regex.compile(r"(\d{1,4})[.):]?(?:\s+|$)")
_LABEL = regex.compile(rf"(?|\[?({_NAME})\]?(?::(?:\s+|$)|\uff1a\s*| [-\u2013\u2014] |\t+)|\[({_NAME})\]\s+)")
_QUESTION_OR_ANSWER = regex.compile(r"([QA])(?:\.\s+|\s{2,})")
# Our own label, a caption's mark for another speaker, and Markdown's headings and bold type.
_MARKUP = regex.compile(r"\[Channel \d+\]\s*|^>>+\s*|^#+ .*|\*\*")


def spoken_lines(lines: Sequence[str], are_cues: bool = False) -> list[str]:
    """Each line with only its spoken words. One that held none is left empty.

    Subtitles keep their times and numbers apart, so any at the start of a cue's line were spoken.
    """
    unmarked = _without_markup(lines)
    if are_cues:
        untimed = [_BRACKETED_TIMES.sub("", line) for line in unmarked]
    else:
        untimed = _without_line_numbers(_without_times(unmarked))
    return _without_labels(untimed, _labels_of(untimed))


def has_layout(lines: Sequence[str]) -> bool:
    """Whether these are surely the lines of one transcript, and not a list of utterances."""
    unmarked = _without_markup(lines)
    recurring = sum(count for count in _labels_of(_without_line_numbers(unmarked)).values() if count > 1)
    has_channels = any(line.startswith("[Channel ") for line in lines)
    return has_channels or _is_timed(unmarked) or 3 * recurring >= max(1, sum(map(bool, unmarked)))


def has_paragraphs(lines: Sequence[str], are_references: bool) -> bool:
    """Whether every other line is empty. In a short file of outputs, those could be rows that were empty by chance."""
    is_sure = are_references or len(lines) >= 7 or len(" ".join(lines).split()) >= 60
    return len(lines) >= 3 and is_sure and all(bool(line.strip()) != index % 2 for index, line in enumerate(lines))


def _without_markup(lines: Sequence[str]) -> list[str]:
    return [_MARKUP.sub("", line.replace("\u00a0", " ").strip()) for line in lines]


def _is_timed(lines: Sequence[str]) -> bool:
    stamped = sum(bool(_LEADING_STAMP.match(line) or _NAME_THEN_STAMP.match(line)) for line in lines)
    maybe_spoken, count = sum(bool(_TIME_IN_A_SENTENCE.match(line)) for line in lines), sum(map(bool, lines))
    stamped -= maybe_spoken if 2 * stamped < count else 0
    return stamped >= 2 and 10 * stamped >= count


def _without_times(lines: list[str]) -> list[str]:
    if not _is_timed(lines):
        return [_BRACKETED_TIMES.sub("", line) for line in lines]
    kept, has_begun = [], False
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if stamp := _LEADING_STAMP.match(line):
            text = line[stamp.end() :]
            heads_a_turn = _ONLY_A_NAME.fullmatch(text) and following and not _LEADING_STAMP.match(following)
            text = "" if heads_a_turn else text
        elif stamp := _NAME_THEN_STAMP.match(line):
            text = line[stamp.end() :].strip()
        else:  # before the first time come the title and the file's name
            text = line if has_begun or line.endswith((".", "?", "!")) else ""
        has_begun = has_begun or bool(stamp)
        kept.append(_BRACKETED_TIMES.sub("", text))
    return kept


def _without_line_numbers(lines: list[str]) -> list[str]:
    numbers = [_LINE_NUMBER.match(line) for line in lines]
    rises = sum(int(before[1]) < int(after[1]) for before, after in pairwise(filter(None, numbers)))
    if rises < 2 or rises + 1 < 0.8 * sum(map(bool, lines)):  # they start again on each page
        return lines
    return [line[number.end() :] if number else line for line, number in zip(lines, numbers, strict=True)]


def _labels_of(lines: Sequence[str]) -> Counter[str]:
    """How often each speaker's label occurs. Where few lines have one, only those that recur are labels."""
    nonempty = list(filter(None, lines))
    roles = Counter(label[1] for line in nonempty if (label := _QUESTION_OR_ANSWER.match(line)))
    labels = roles if len(roles) == 2 else Counter[str]()
    labels.update(label[1] for line in nonempty for label in _labels_in(line))
    if labels.total() >= 2 and 2 * labels.total() >= len(nonempty):
        return labels
    recurring = Counter({name: count for name, count in labels.items() if count > 1})
    return recurring if recurring.total() >= 3 else Counter()


def _labels_in(line: str) -> list[regex.Match[str]]:
    """A line that starts with a label may hold more turns, each after the end of a sentence."""
    if not (first := _LABEL.match(line)):
        return []
    labels = [first]
    for sentence_end in regex.finditer(r"[.?!]\s+", line):
        label = _LABEL.match(line, sentence_end.end())
        is_one_name = label and len(split_sentences(label[1])) == 1  # and not "Thanks. Patient:"
        if label and is_one_name and ":" in label[0] and label.start() >= labels[-1].end():
            labels.append(label)
    return labels


def _without_labels(lines: Sequence[str], labels: Counter[str]) -> list[str]:
    kept = []
    for line in lines:
        role = _QUESTION_OR_ANSWER.match(line)
        for label in [role] if role and role[1] in labels else reversed(_labels_in(line)):
            # Within a line, one that never recurs is more likely something that the speaker said.
            if labels[label[1]] >= (2 if label.start() else 1):
                line = line[: label.start()] + line[label.end() :]
        kept.append(line)
    return kept
