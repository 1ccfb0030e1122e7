"""NIST's formats, as sclite reads them: TRN, CTM, and STM with its timed segments."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, product

from ..analysis.alignment import Lattice
from .entries import Entry, Source, TimedText, Transcripts

IGNORED = "ignore_time_segment_in_scoring"
_SECONDS = r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?"
TRN_LINE = re.compile(r"(.*)\(\s*([^\s()]+)(?:\s+-?\d+)?\s*\)\s*")  # Sphinx puts a score after the id
CTM_LINE = re.compile(rf"\s*(\S+)\s+(\S+)\s+({_SECONDS})\s+({_SECONDS})\s+(\S+)(?:\s+(\S+))?(?:\s+\S+){{0,2}}\s*")
STM_LINE = re.compile(rf"\s*(\S+)\s+(\S+)\s+(\S+)\s+({_SECONDS})\s+({_SECONDS})(?:\s+<([^\s>]*)>)?(\s.*)?")
_CTM_ALTERNATION = re.compile(r"\s*(\S+)\s+(\S+)\s+\S+\s+\S+\s+<(ALT_BEGIN|ALT|ALT_END)>.*", re.IGNORECASE)
_MARKERS = ("<s>", "</s>", "@", "<eps>", "<sil>", "!sil", "<blk>", "<blank>")
_NOT_PART_OF_A_WORD = re.compile(r"(?<=[^\\]);.+|(?<=\w)\(\d+\)$")  # sclite's tags, and a pronunciation's number
_ALTERNATION = re.compile(r"\{[^{}]*/[^{}]*\}")
_MOST_ALTERNATIVES = 1000


def read_trn(source: Source) -> Iterator[Entry]:
    """`text (id)`."""
    for at, line in source.filled():
        if not (match := TRN_LINE.fullmatch(line)):
            raise source.refuse(at, "a TRN line ends with its id in round brackets, and this one does not.")
        yield Entry.of_lattice(at, match[2], _lattice(source, at, match[1]))


def read_stm(source: Source) -> Iterator[Entry]:
    """`recording channel speaker start end <labels> text`. A segment is named by all but its labels."""
    for at, line in source.filled():
        if not (match := STM_LINE.fullmatch(line)):
            raise source.refuse(at, "an STM line has a recording, a channel, a speaker, a start, an end and its text.")
        recording, channel, speaker, start, end, labels, text = match.groups("")
        if _seconds(end) < _seconds(start):
            raise source.refuse(at, f"the segment ends at {end}, before its start at {start}.")
        name = f"{recording} {channel} {speaker} {_seconds(start):.10g}-{_seconds(end):.10g}"
        entry = Entry.of_lattice(at, name, _lattice(source, at, text))
        entry.columns = {"speaker": speaker} | ({"labels": labels} if labels else {})
        entry.channel, entry.span = (recording, channel), (_seconds(start), _seconds(end))
        yield entry


def read_ctm(source: Source) -> Iterator[Entry]:
    """`recording channel start duration word confidence`. Each channel of a recording is one utterance."""
    channels: dict[tuple[str, str], tuple[int, list[TimedText]]] = {}
    for at, channel, word in _ctm_words(source):
        channels.setdefault(channel, (at, []))[1].append(word)
    names = name_channels(channels)
    for channel, (at, words) in channels.items():
        entry = Entry.of_timed(at, names[channel], sorted((w for w in words if any(w.texts)), key=lambda w: w.start))
        entry.channel = channel
        yield entry


def name_channels(channels: Iterable[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """Name each channel as its recording, or as RECORDING-CHANNEL where that has several."""
    distinct = dict.fromkeys(channels)
    counts = Counter(recording for recording, _ in distinct)
    return {pair: "-".join(pair) if counts[pair[0]] > 1 else pair[0] for pair in distinct}


def _ctm_words(source: Source) -> Iterator[tuple[int, tuple[str, str], TimedText]]:
    """Each word with its line and its channel. An alternation comes as one."""
    branches: list[list[TimedText]] = []
    opened = 0
    for at, line in source.filled():
        if mark := _CTM_ALTERNATION.fullmatch(line):
            if ((kind := mark[3].upper()) == "ALT_BEGIN") == bool(branches):
                raise source.refuse(at, f"<{kind}> is out of place. One alternation must end before the next begins.")
            if kind != "ALT_END":
                branches, opened = [*branches, []], opened if branches else at
                continue
            if words := [word for branch in branches for word in branch]:
                texts = tuple(" ".join(word.texts[0] for word in branch).strip() for branch in branches)
                yield opened, (mark[1], mark[2]), TimedText(texts, words[-1].start, words[-1].end)
            branches = []
        elif match := CTM_LINE.fullmatch(line):
            start, is_rated = (
                _seconds(match[3]),
                re.fullmatch(_SECONDS, match[6] or "") and 0 <= _seconds(match[6]) <= 1,
            )
            confidence = _seconds(match[6]) if is_rated else None
            word = TimedText((_bare(match[5]),), start, start + _seconds(match[4]), confidence)
            if branches:
                branches[-1].append(word)
            else:
                yield at, (match[1], match[2]), word
        else:
            raise source.refuse(at, "a CTM line has a recording, a channel, a start, a duration and a word.")
    if branches:
        raise source.refuse(opened, "this alternation has no <ALT_END>.")


def _lattice(source: Source, line: int, text: str) -> Lattice:
    """Reads `a { b / c d / @ } e`. Braces with no stroke between them are ordinary text."""
    if not _ALTERNATION.search(text):
        return ((" ".join(filter(None, map(_bare, text.split()))),),)
    open_branches: list[list[list[tuple[str, ...]]]] = [[[]]]  # at each depth, the places of each branch so far
    for token in re.findall(r"[{}]|[^\s{}]+", text):
        if token == "{":
            open_branches.append([[]])
        elif token == "}" and len(open_branches) > 1:
            texts: list[str] = []
            for words in (words for branch in open_branches.pop() for words in product(*branch)):
                if len(texts) == _MOST_ALTERNATIVES:
                    raise source.refuse(line, f"an alternation may have at most {_MOST_ALTERNATIVES} readings.")
                texts.append(" ".join(filter(None, words)))
            open_branches[-1][-1].append(tuple(texts))
        elif len(open_branches) > 1:
            first, *others = (list[tuple[str, ...]]([(_bare(word),)]) for word in token.split("/"))
            open_branches[-1][-1] += first
            open_branches[-1] += others
        elif (places := open_branches[0][0]) and len(places[-1]) == 1:  # a normaliser needs a word's neighbours
            places[-1] = (f"{places[-1][0]} {_bare(token)}".strip(),)
        else:
            places.append((_bare(token),))
    if text.count("{") != text.count("}") or len(open_branches) > 1:
        raise source.refuse(line, "its braces do not pair up. Alternatives are written as { one / other }.")
    return tuple(open_branches[0][0])


def _bare(word: str) -> str:
    return "" if word.lower() in _MARKERS else _NOT_PART_OF_A_WORD.sub("", word).replace("\\;", ";")


def _seconds(number: str) -> float:
    return float(number.replace(",", "."))


def in_common_units(truth: Transcripts, files: Sequence[Transcripts]) -> tuple[Transcripts, list[Transcripts]]:
    """Cut CTMs into the segments. If some other file holds whole recordings, join the segments instead."""
    scored = [segment for segment in truth.entries if segment.text.lower() != IGNORED]
    if truth.format != "stm" or not scored:
        return truth, list(files)
    files = [_cut(file, truth.entries) if file.format == "ctm" else file for file in files]
    if all(file.format in ("ctm", "stm") or not file.has_ids for file in files):
        return replace(truth, entries=scored), [_without_ignored(file, truth) for file in files]
    joined = [_joined(_without_ignored(file, truth)) if file.format in ("ctm", "stm") else file for file in files]
    return _joined(replace(truth, entries=scored)), joined


def _channel_of(entry: Entry) -> tuple[str, str]:
    assert entry.channel is not None
    return entry.channel[0].lower(), entry.channel[1].lower()


def _cut(file: Transcripts, segments: Sequence[Entry]) -> Transcripts:
    """As in sclite, a word goes to the first segment that ends after its middle, or else to the last.

    A channel that the references lack stays whole, and so is reported as extra.
    """
    words_of: dict[tuple[str, str], list[TimedText]] = {_channel_of(entry): list(entry.timed) for entry in file.entries}
    entries = []
    for channel, group in groupby(sorted(segments, key=lambda entry: (_channel_of(entry), entry.span)), _channel_of):
        if channel not in words_of:
            continue
        words, start, ordered = words_of.pop(channel), 0, list(group)
        for segment in ordered:
            assert segment.span is not None
            late = (at for at in range(start, len(words)) if (words[at].start + words[at].end) / 2 >= segment.span[1])
            stop = len(words) if segment is ordered[-1] else next(late, len(words))
            entries.append(
                replace(Entry.of_timed(segment.line, segment.id, words[start:stop]), channel=segment.channel)
            )
            entries[-1].span, start = segment.span, stop
    return replace(file, entries=[*entries, *(entry for entry in file.entries if _channel_of(entry) in words_of)])


def _without_ignored(file: Transcripts, truth: Transcripts) -> Transcripts:
    ignored = {segment.id for segment in truth.entries if segment.text.lower() == IGNORED}
    return replace(file, entries=[entry for entry in file.entries if entry.id not in ignored] or file.entries)


def _joined(file: Transcripts) -> Transcripts:
    """One utterance for each channel of a recording."""
    by_channel: dict[tuple[str, str], list[Entry]] = {}
    for entry in sorted(file.entries, key=lambda entry: entry.span or (0, 0)):
        by_channel.setdefault(entry.channel or ("", ""), []).append(entry)
    entries = []
    for channel, name in name_channels(sorted(by_channel)).items():
        parts = by_channel[channel]
        whole = Entry.of_lattice(
            parts[0].line, name, tuple(t for part in parts for t in part.lattice or [(part.text,)])
        )
        whole.timed, whole.channel = [word for part in parts for word in part.timed], channel
        if len(speakers := {part.columns.get("speaker", "") for part in parts}) == 1:
            whole.columns = {"speaker": speakers.pop()}
        entries.append(whole)
    return replace(file, entries=entries)
