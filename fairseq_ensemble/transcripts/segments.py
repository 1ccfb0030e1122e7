"""References in timed segments, as an STM has them, against systems that transcribed whole recordings."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from .entries import Entry, TimedText, Transcripts
from .nist import IGNORED, name_channels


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
