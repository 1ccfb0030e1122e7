"""NIST's formats, as sclite reads them: TRN, CTM, and STM with its timed segments."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, product

from ..analysis.alignment import Lattice
from .entries import Entry, Source, TimedText, Transcripts

_IGNORED = "ignore_time_segment_in_scoring"
_SECONDS = r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?"
TRN_LINE = re.compile(r"(.*)\(\s*([^\s()]+)(?:\s+-?\d+)?\s*\)\s*")  # Sphinx puts a score after the id
CTM_LINE = re.compile(rf"\s*(\S+)\s+(\S+)\s+({_SECONDS})\s+({_SECONDS})\s+(\S+)(?:\s+(\S+))?(?:\s+\S+){{0,2}}\s*")
STM_LINE = re.compile(rf"\s*(\S+)\s+(\S+)\s+(\S+)\s+({_SECONDS})\s+({_SECONDS})(?:\s+<([^\s>]*)>)?(\s.*)?")
_CTM_ALTERNATION = re.compile(r"\s*(\S+)\s+(\S+)\s+\S+\s+\S+\s+<(ALT_BEGIN|ALT|ALT_END)>.*", re.IGNORECASE)
_MARKERS = ("<s>", "</s>", "@", "<eps>", "<sil>", "!sil", "<blk>", "<blank>")
_NOT_PART_OF_A_WORD = re.compile(r"(?<=[^\\]);.+|(?<=\w)\(\d+\)$")  # sclite's tags, and a pronunciation's number
_ALTERNATION = re.compile(r"\{[^{}]*/[^{}]*\}")
_MAX_ALTERNATIVES = 1000


def read_trn(source: Source) -> Iterator[Entry]:
    """`text (id)`."""
    for number, line in source.content_lines():
        if not (match := TRN_LINE.fullmatch(line)):
            raise source.error(number, "a TRN line ends with its id in round brackets, and this one does not.")
        yield Entry.of_lattice(number, match[2], _lattice(source, number, match[1]))


def read_stm(source: Source) -> Iterator[Entry]:
    """`recording channel speaker start end <labels> text`. A segment is named by all but its labels."""
    for number, line in source.content_lines():
        if not (match := STM_LINE.fullmatch(line)):
            raise source.error(
                number, "an STM line has a recording, a channel, a speaker, a start, an end and its text."
            )
        recording, channel, speaker, start, end, labels, text = match.groups("")
        if _seconds(end) < _seconds(start):
            raise source.error(number, f"the segment ends at {end}, before its start at {start}.")
        name = f"{recording} {channel} {speaker} {_seconds(start):.10g}-{_seconds(end):.10g}"
        entry = Entry.of_lattice(number, name, _lattice(source, number, text))
        entry.columns = {"speaker": speaker} | ({"labels": labels} if labels else {})
        entry.channel, entry.span = (recording, channel), (_seconds(start), _seconds(end))
        yield entry


def read_ctm(source: Source) -> Iterator[Entry]:
    """`recording channel start duration word confidence`. Each channel of a recording is one utterance."""
    channels: dict[tuple[str, str], tuple[int, list[TimedText]]] = {}
    for number, channel, word in _ctm_words(source):
        channels.setdefault(channel, (number, []))[1].append(word)
    names = name_channels(channels)
    for channel, (number, words) in channels.items():
        spoken = sorted((word for word in words if any(word.texts)), key=lambda word: word.start)
        yield replace(Entry.of_timed(number, names[channel], spoken), channel=channel)


def name_channels(channels: Iterable[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """Name each channel as its recording, or as RECORDING-CHANNEL where that has several."""
    distinct = dict.fromkeys(channels)
    counts = Counter(recording for recording, _ in distinct)
    return {pair: "-".join(pair) if counts[pair[0]] > 1 else pair[0] for pair in distinct}


def _ctm_words(source: Source) -> Iterator[tuple[int, tuple[str, str], TimedText]]:
    """Each word with its line and its channel. An alternation comes as one."""
    branches: list[list[TimedText]] = []
    opening_line = 0
    for number, line in source.content_lines():
        if mark := _CTM_ALTERNATION.fullmatch(line):
            kind, is_open = mark[3].upper(), bool(branches)
            if (kind == "ALT_BEGIN") == is_open:
                raise source.error(
                    number, f"<{kind}> is out of place. One alternation must end before the next begins."
                )
            if kind != "ALT_END":
                branches, opening_line = [*branches, []], opening_line if is_open else number
                continue
            if words := [word for branch in branches for word in branch]:
                texts = tuple(" ".join(word.texts[0] for word in branch).strip() for branch in branches)
                yield opening_line, (mark[1], mark[2]), TimedText(texts, words[-1].start, words[-1].end)
            branches = []
        elif match := CTM_LINE.fullmatch(line):
            start, has_confidence = _seconds(match[3]), re.fullmatch(_SECONDS, match[6] or "")
            confidence = _seconds(match[6]) if has_confidence and 0 <= _seconds(match[6]) <= 1 else None
            word = TimedText((_without_markers(match[5]),), start, start + _seconds(match[4]), confidence)
            if branches:
                branches[-1].append(word)
            else:
                yield number, (match[1], match[2]), word
        else:
            raise source.error(number, "a CTM line has a recording, a channel, a start, a duration and a word.")
    if branches:
        raise source.error(opening_line, "this alternation has no <ALT_END>.")


def _lattice(source: Source, line: int, text: str) -> Lattice:
    """Reads `a { b / c d / @ } e`. Braces with no slash between them are ordinary text."""
    if not _ALTERNATION.search(text):
        return ((" ".join(filter(None, map(_without_markers, text.split()))),),)
    open_branches: list[list[list[tuple[str, ...]]]] = [[[]]]  # at each depth, the positions of each branch so far
    for token in re.findall(r"[{}]|[^\s{}]+", text):
        if token == "{":
            open_branches.append([[]])
        elif token == "}" and len(open_branches) > 1:
            texts: list[str] = []
            for words in (words for branch in open_branches.pop() for words in product(*branch)):
                if len(texts) == _MAX_ALTERNATIVES:
                    raise source.error(line, f"an alternation may have at most {_MAX_ALTERNATIVES} readings.")
                texts.append(" ".join(filter(None, words)))
            open_branches[-1][-1].append(tuple(texts))
        elif len(open_branches) > 1:
            first, *others = (list[tuple[str, ...]]([(_without_markers(word),)]) for word in token.split("/"))
            open_branches[-1][-1] += first
            open_branches[-1] += others
        elif (positions := open_branches[0][0]) and len(positions[-1]) == 1:  # a normaliser needs a word's neighbours
            positions[-1] = (f"{positions[-1][0]} {_without_markers(token)}".strip(),)
        else:
            positions.append((_without_markers(token),))
    if text.count("{") != text.count("}") or len(open_branches) > 1:
        raise source.error(line, "its braces do not pair up. Alternatives are written as { one / other }.")
    return tuple(open_branches[0][0])


def _without_markers(word: str) -> str:
    return "" if word.lower() in _MARKERS else _NOT_PART_OF_A_WORD.sub("", word).replace("\\;", ";")


def _seconds(text: str) -> float:
    return float(text.replace(",", "."))


def match_segmentation(truth: Transcripts, files: Sequence[Transcripts]) -> tuple[Transcripts, list[Transcripts]]:
    """Cut CTMs into an STM's segments. If some other file holds whole recordings, join the segments instead."""
    ignored = {segment.id for segment in truth.entries if segment.text.lower() == _IGNORED}
    scored = [segment for segment in truth.entries if segment.id not in ignored]
    if truth.format != "stm" or not scored:
        return truth, list(files)
    matched = []
    for file in files:
        entries = _cut_into_segments(file.entries, truth.entries) if file.format == "ctm" else file.entries
        matched.append(replace(file, entries=[entry for entry in entries if entry.id not in ignored] or entries))
    truth = replace(truth, entries=scored)
    if all(file.format in ("ctm", "stm") or not file.has_ids for file in files):
        return truth, matched
    return _join_segments(truth), [_join_segments(file) if file.format in ("ctm", "stm") else file for file in matched]


def _channel_of(entry: Entry) -> tuple[str, str]:
    assert entry.channel is not None
    return entry.channel[0].lower(), entry.channel[1].lower()


def _cut_into_segments(channels: Sequence[Entry], segments: Sequence[Entry]) -> list[Entry]:
    """As in sclite, a word goes to the first segment that ends after its middle, or else to the last.

    A channel that the references lack stays whole, and so is reported as extra.
    """
    words_of = {_channel_of(entry): entry.timed for entry in channels}
    entries = []
    for channel, group in groupby(sorted(segments, key=lambda entry: (_channel_of(entry), entry.span)), _channel_of):
        if channel not in words_of:
            continue
        words, start, ordered = words_of.pop(channel), 0, list(group)
        for segment in ordered:
            assert segment.span is not None
            late = (i for i in range(start, len(words)) if (words[i].start + words[i].end) / 2 >= segment.span[1])
            stop = len(words) if segment is ordered[-1] else next(late, len(words))
            entry = Entry.of_timed(segment.line, segment.id, words[start:stop])
            entries.append(replace(entry, channel=segment.channel, span=segment.span))
            start = stop
    return [*entries, *(entry for entry in channels if _channel_of(entry) in words_of)]


def _join_segments(file: Transcripts) -> Transcripts:
    """One utterance for each channel of a recording."""
    by_channel: dict[tuple[str, str], list[Entry]] = {}
    for entry in sorted(file.entries, key=lambda entry: entry.span or (0, 0)):
        by_channel.setdefault(entry.channel or ("", ""), []).append(entry)
    entries = []
    for channel, name in name_channels(sorted(by_channel)).items():
        parts = by_channel[channel]
        lattice = tuple(texts for part in parts for texts in part.lattice or [(part.text,)])
        whole = Entry.of_lattice(parts[0].line, name, lattice)
        whole.timed, whole.channel = [word for part in parts for word in part.timed], channel
        if len(speakers := {part.columns.get("speaker", "") for part in parts}) == 1:
            whole.columns = {"speaker": speakers.pop()}
        entries.append(whole)
    return replace(file, entries=entries)
