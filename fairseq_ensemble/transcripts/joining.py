"""Lining systems' transcripts up with the references, by id or by place, into the rows to score."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from ..analysis.references import SPEAKER, References
from ..data.locations import audio_files, audio_roots, locate_audio
from ..data.tables import COLUMNS
from ..support.errors import EnsembleError
from ..support.text import words_only
from .entries import Entry, Transcripts, first_of
from .formats import OF_ONE_RECORDING
from .one_recording import count_recordings
from .reading import LIKE_AN_ID, ambiguous, as_one_recording
from .records import SOURCE_COLUMNS

_NAMED, _LENGTH_RATIO = 5, 1.5


def around_one_recording(files: Sequence[Transcripts]) -> list[Transcripts]:
    """Joins each file into one utterance, if they are all transcripts of one recording that are laid out otherwise."""
    if not all(count_recordings(file.entries) == 1 and file.format != "stm" for file in files):
        return list(files)
    if not any(file.format in OF_ONE_RECORDING for file in files):
        layouts = {(len(file.entries), file.has_ids) for file in files}
        is_one_whole = any(len(file.entries) == 1 or file.format == "ctm" for file in files)
        # One line against many may also be a run that stopped early, and that has far fewer words.
        lengths = [sum(len(entry.text) for entry in file.entries) for file in files]
        has_no_ids_to_join = not files[0].has_ids or len({count for count, _ in layouts}) > 1
        if len(layouts) == 1 or not (is_one_whole and has_no_ids_to_join):
            return list(files)
        if any(len(file.entries) > 1 for file in files) and max(lengths) > _LENGTH_RATIO * min(lengths):
            return list(files)
    for file in files:  # with no id to match, "B12 is low" could be an id and two words
        first_word = file.entries[0].id or ""
        is_a_guess = file.format == "kaldi" and not file.is_named and not PureWindowsPath(first_word).suffix
        if is_a_guess and first_word != "-" and sum(other.entries[0].id == first_word for other in files) == 1:
            raise ambiguous(file.path, first_word)
    return [as_one_recording(file, files[0].entries[0].id or files[0].path.stem) for file in files]


def entries_by_row(references: Transcripts, file: Transcripts) -> tuple[dict[int, Entry], list[str]]:
    """Match a file's entries to the references' rows, and list the ids that the references lack."""
    if not file.has_ids:
        return _by_place(references, file), []
    if not references.has_ids:
        raise EnsembleError(
            f"{file.path} has ids, such as '{file.entries[0].id}', and {references.path} has none, so they cannot be "
            f"joined. Give the references ids. If these are plain words, name the file as lines:{file.path}."
        )
    rows = {entry.id or "": row for row, entry in enumerate(references.entries)}
    if any(entry.aliases or entry.id not in rows for entry in file.entries):
        rows = by_alias((entry.id or "", entry.audio, *entry.aliases) for entry in references.entries) | rows
    found: dict[int, Entry] = {}
    extra = []
    for entry in file.entries:
        # A recording's bare name comes last: it may be shared, which is why its transcript got another.
        names = [*entry.aliases[:-1], entry.id or "", *entry.aliases[-1:]]
        row = next((rows[name] for name in names if name in rows), None)
        if row is None and (row := look_up(entry.id or "", rows)) is None:
            extra.append(entry.id or "")
        elif found.setdefault(row, entry) is not entry:
            raise EnsembleError(
                f"{file.path}, line {entry.line}: '{entry.id}' and '{found[row].id}' are one utterance."
            )
    return found, extra


def by_alias(names: Iterable[Iterable[str]]) -> dict[str, int]:
    """The place of the item that has each alias, given each item's names. An alias that two share is left out."""
    pairs = {(alias, at) for at, some in enumerate(names) for name in some if name for alias in _aliases(name)}
    counts = Counter(alias for alias, _ in pairs)
    return {alias: at for alias, at in pairs if counts[alias] == 1}


def look_up(name: str, places: dict[str, int]) -> int | None:
    """The place of a name, or else of its nearest alias."""
    if name in places:
        return places[name]
    return next((places[alias] for alias in _aliases(name) if alias in places), None)


def _aliases(name: str) -> list[str]:
    """A path counts as an id, less its folders, its suffix or its case. Ids such as talk.1 have no suffix."""
    path = PureWindowsPath(name)
    suffix = path.suffix if path.suffix[1:2].isalpha() else ""
    forms = [name, name.removesuffix(suffix), path.name, path.name.removesuffix(suffix)]
    return [*forms, *map(str.lower, forms)]


def _by_place(references: Transcripts, file: Transcripts) -> dict[int, Entry]:
    entries, count = list(file.entries), len(references.entries)
    while len(entries) > count and not entries[-1].text:
        entries.pop()
    if len(entries) != count:
        raise EnsembleError(
            f"{file.path} has {len(entries)} lines with no ids, and {references.path} has {count} utterances. Give one "
            f"line for each, with an empty line for an empty output. If it has ids, name it as kaldi:{file.path}; "
            f"if it is all one recording, as transcript:{file.path}."
        )
    for plain, other in ((file, references), (references, file)):
        if plain.format == "lines" and not plain.is_named:
            _refuse_hidden_ids(plain, other)
    return dict(enumerate(entries))


def _refuse_hidden_ids(file: Transcripts, other: Transcripts) -> None:
    """Refuse plain lines whose first words, seen beside another file, look like ids. They would count as words."""
    mine, theirs = ([entry.text.split() for entry in each.entries[: len(other.entries)]] for each in (file, other))
    firsts, their_firsts = ([word for words in texts for word in words[:1]] for texts in (mine, theirs))
    for words, entry in zip(mine, other.entries, strict=False):
        if words[:1] == [entry.id] and LIKE_AN_ID.search(words[0]) and not entry.text.startswith(words[0]):
            raise ambiguous(file.path, words[0])
    if len(set(firsts)) < len(other.entries) or len(firsts) < 2:
        return
    if set(firsts) == set(their_firsts):
        is_suspect = firsts != their_firsts or all("-" in word for word in firsts)
    else:  # they occur nowhere else, and the other's lines start with the words after them
        is_apart = set(firsts).isdisjoint(word for words in (*(some[1:] for some in mine), *theirs) for word in words)
        seconds, others = (
            [words_only(" ".join(words[at : at + 1])) for words in texts] for at, texts in ((1, mine), (0, theirs))
        )
        is_suspect = is_apart and 2 * sum(a == b != "" for a, b in zip(seconds, others, strict=False)) > len(firsts)
    if is_suspect:
        raise ambiguous(file.path, firsts[0])


def list_of(ids: Sequence[str]) -> str:
    """Quote the first few ids for a message, and count the rest."""
    named = ", ".join(f"'{name}'" for name in ids[:_NAMED])
    return f"{named} and {len(ids) - _NAMED} more" if len(ids) > _NAMED else named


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
