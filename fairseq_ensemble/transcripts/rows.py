"""The rows to score: the references with all that is known of them, and each system's entry for each."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..analysis.references import SPEAKER, References
from ..data.audio_folders import audio_files
from ..data.locations import audio_roots, locate_audio
from ..data.tables import COLUMNS
from ..errors import EnsembleError
from .entries import Entry, Transcripts, first_of
from .joining import by_alias, entries_by_row, list_of, look_up
from .records import SOURCE_COLUMNS


def as_references(file: Transcripts) -> References:
    """Turn a file's entries into a test set."""
    entries, roots = file.entries, audio_roots(file.path, "clips")  # Common Voice's folder
    names = dict.fromkeys(name for entry in entries for name in entry.columns)
    others = [name for name in names if name not in (*COLUMNS["audio"], *COLUMNS["speaker"], SOURCE_COLUMNS[0])]
    columns = {SPEAKER: [first_of(entry.columns, COLUMNS["speaker"]) or "" for entry in entries]}
    columns |= {name: [entry.columns.get(name, "") for entry in entries] for name in others}
    audio = [entry.audio for entry in entries]
    for row, location in enumerate(audio):
        with suppress(EnsembleError):  # the report then has no player for it
            audio[row] = location and locate_audio(location, [*roots, Path()])
    return References(
        ids=[entry.id or str(row) for row, entry in enumerate(entries, 1)],
        texts=[entry.text for entry in entries],
        columns=columns,
        audio=audio,
        sources=[first_of(entry.columns, SOURCE_COLUMNS) or "" for entry in entries],
        spans=[entry.span for entry in entries if entry.span],
        accepted=[(entry.transcript,) for entry in entries],
    )


def column_from(truth: Transcripts, file: Transcripts, noun: str, may_be_empty: bool = False) -> list[str]:
    """Each row's text in another file, which must have one for every row."""
    found = entries_by_row(truth, file)[0]
    rows = list(enumerate(truth.entries))
    if missing := [
        entry.id or str(row + 1) for row, entry in rows if row not in found or not (found[row].text or may_be_empty)
    ]:
        raise EnsembleError(f"{file.path} names no {noun} for {list_of(missing)}.")
    return [found[row].text for row, _ in rows]


def recordings_in(folder: str, truth: Transcripts) -> list[str]:
    """Each row's recording among a folder's, by its name."""
    files = audio_files(folder)
    places = by_alias([file] for file in files)
    names = (entry.channel[0] if entry.channel else entry.audio or entry.id or "" for entry in truth.entries)
    found = [0] if len(files) == len(truth.entries) == 1 else [look_up(name, places) for name in names]
    if set(found) == {None}:
        raise EnsembleError(f"No recording in {folder} is named as an utterance of {truth.path} is.")
    return ["" if place is None else files[place] for place in found]


def with_more_references(references: References, truth: Transcripts, files: Sequence[Transcripts]) -> References:
    """Also accept the texts of these files. One that lacks a row, or leaves it empty, adds nothing to it."""
    accepted = list(references.accepted)
    for file in files:
        found, extra = entries_by_row(truth, file)
        if extra:
            raise EnsembleError(f"{file.path} has {list_of(extra)}, which the first references, {truth.path}, lack.")
        for row, entry in found.items():
            if entry.text or entry.lattice:
                accepted[row] = (*filter(None, accepted[row]), entry.transcript)
    return replace(references, accepted=accepted)


def join_systems(
    truth: Transcripts, references: References, files: Sequence[Transcripts], unmatched: str
) -> tuple[References, list[list[Entry]], list[str]]:
    """The rows to score, each system's entries for them, and notes on what did not match."""
    by_row, notes, kept = [], [], set(range(len(references.ids)))
    for file in files:
        found, extra = entries_by_row(truth, file)
        missing = [name for row, name in enumerate(references.ids) if row not in found]
        faults = [f"lacks {list_of(missing)}"] if missing else []
        if extra:
            faults.append(f"has {list_of(extra)}, which the references lack")
        if faults:
            notes.append(f"{file.path} {', and '.join(faults)}.")
        if faults and (unmatched == "refuse" or not found):
            remedy = "Give --unmatched empty to score what is missing as empty, or --unmatched skip to leave it out."
            if not found:
                remedy = "No id matches."
                if file.format == "transcript":
                    remedy = f"It was read as one recording. If each line is a row, name it as lines:{file.path}."
            raise EnsembleError(f"{notes[-1]} {remedy}")
        by_row.append(found)
        if unmatched == "skip":
            kept &= found.keys()
    if notes:
        is_filled = unmatched == "empty"
        notes.append("Missing outputs count as empty." if is_filled else "Only what every file has is scored.")
    rows, nothing = sorted(kept), Entry(0, None, "")
    return references.only(rows), [[found.get(row, nothing) for row in rows] for found in by_row], notes
