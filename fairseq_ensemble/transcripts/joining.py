"""Matching systems' transcripts with the references, by id or by line order, to get the rows to score."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from ..analysis.alignment import TextOrLattice
from ..analysis.references import SPEAKER, References
from ..data.locations import audio_files, audio_roots, locate_audio, split_location
from ..data.tables import COLUMNS
from ..support.errors import EnsembleError
from ..support.text import words_only
from .entries import Entry, Transcripts, first_of
from .formats import LIKE_AN_ID, OF_ONE_RECORDING, ambiguous
from .one_recording import count_recordings
from .reading import as_one_recording
from .records import SOURCE_COLUMNS

_MAX_QUOTED_IDS = 5
_MAX_LENGTH_RATIO = 1.5  # between two transcripts of one recording


def join_single_recording(files: Sequence[Transcripts]) -> list[Transcripts]:
    """Join each file into one utterance, if all are transcripts of one recording that are split differently."""
    if not _are_one_recording(files):
        return list(files)
    for file in files:  # with no id to match, "B12 is low" could be an id and two words
        first_word = file.entries[0].id or ""
        is_guessed = file.format == "kaldi" and not file.is_format_given and not PureWindowsPath(first_word).suffix
        if is_guessed and first_word != "-" and sum(other.entries[0].id == first_word for other in files) == 1:
            raise ambiguous(file.path, first_word)
    return [as_one_recording(file, files[0].entries[0].id or files[0].path.stem) for file in files]


def _are_one_recording(files: Sequence[Transcripts]) -> bool:
    if any(count_recordings(file.entries) != 1 or file.format == "stm" for file in files):
        return False
    if any(file.format in OF_ONE_RECORDING for file in files):
        return True
    counts = {len(file.entries) for file in files}
    if len(counts) == 1 and (files[0].has_ids or not any(file.has_ids for file in files)):
        return False  # their rows can be matched as they are
    if not any(len(file.entries) == 1 or file.format == "ctm" for file in files):
        return False
    # One line against many may also be a run that stopped early, and that has far fewer words.
    lengths = [sum(len(entry.text) for entry in file.entries) for file in files]
    return max(counts) == 1 or max(lengths) <= _MAX_LENGTH_RATIO * min(lengths)


def entries_by_row(references: Transcripts, file: Transcripts) -> tuple[dict[int, Entry], list[str]]:
    """Match a file's entries to the references' rows, and list the ids that the references lack."""
    if not file.has_ids:
        return _by_line_order(references, file), []
    if not references.has_ids:
        raise EnsembleError(
            f"{file.path} has ids, such as '{file.entries[0].id}', and {references.path} has none, so they cannot be "
            f"joined. Give the references ids. If these are plain words, name the file as lines:{file.path}."
        )
    rows = {entry.id or "": row for row, entry in enumerate(references.entries)}
    if any(entry.aliases or entry.id not in rows for entry in file.entries):
        rows = index_by_alias((entry.id or "", entry.audio, *entry.aliases) for entry in references.entries) | rows
    matched: dict[int, Entry] = {}
    extra = []
    for entry in file.entries:
        # A recording's bare name comes last: it may be shared, which is why its transcript got another.
        names = [*entry.aliases[:-1], entry.id or "", *entry.aliases[-1:]]
        row = next((rows[name] for name in names if name in rows), None)
        if row is None and (row := look_up(entry.id or "", rows)) is None:
            extra.append(entry.id or "")
        elif matched.setdefault(row, entry) is not entry:
            raise EnsembleError(
                f"{file.path}, line {entry.line}: '{entry.id}' and '{matched[row].id}' are one utterance."
            )
    return matched, extra


def index_by_alias(items: Iterable[Iterable[str]]) -> dict[str, int]:
    """The index of the item that has each alias, given each item's names. An alias that two share is left out."""
    pairs = {(alias, i) for i, names in enumerate(items) for name in names if name for alias in _aliases(name)}
    counts = Counter(alias for alias, _ in pairs)
    return {alias: index for alias, index in pairs if counts[alias] == 1}


def look_up(name: str, index_of: dict[str, int]) -> int | None:
    """The index of the item that has a name, or else one of its aliases."""
    return next((index_of[alias] for alias in _aliases(name) if alias in index_of), None)


def _aliases(name: str) -> list[str]:
    """The name, and then the same without its suffix, its folders or its case. Ids such as talk.1 have no suffix."""
    path = PureWindowsPath(name)
    suffix = path.suffix if path.suffix[1:2].isalpha() else ""
    forms = [name, name.removesuffix(suffix), path.name, path.name.removesuffix(suffix)]
    return [*forms, *map(str.lower, forms)]


def _by_line_order(references: Transcripts, file: Transcripts) -> dict[int, Entry]:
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
        if plain.format == "lines" and not plain.is_format_given:
            _refuse_hidden_ids(plain, other)
    return dict(enumerate(entries))


def _refuse_hidden_ids(file: Transcripts, other: Transcripts) -> None:
    """Refuse plain lines whose first words, seen beside another file, look like ids. They would count as words."""
    lines, other_lines = (
        [entry.text.split() for entry in each.entries[: len(other.entries)]] for each in (file, other)
    )
    firsts, other_firsts = ([words[0] for words in texts if words] for texts in (lines, other_lines))
    for words, entry in zip(lines, other.entries, strict=False):
        if words[:1] == [entry.id] and LIKE_AN_ID.search(words[0]) and not entry.text.startswith(words[0]):
            raise ambiguous(file.path, words[0])
    if len(set(firsts)) < len(other.entries) or len(firsts) < 2:
        return
    if set(firsts) == set(other_firsts):
        is_suspect = firsts != other_firsts or all("-" in word for word in firsts)
    else:  # they occur nowhere else, and the other file's lines start with the words after them
        elsewhere = {word for words in (*(line[1:] for line in lines), *other_lines) for word in words}
        pairs = ((ours[1], theirs[0]) for ours, theirs in zip(lines, other_lines, strict=False) if ours[1:] and theirs)
        shifted = sum(words_only(second) == words_only(first) != "" for second, first in pairs)
        is_suspect = elsewhere.isdisjoint(firsts) and 2 * shifted > len(firsts)
    if is_suspect:
        raise ambiguous(file.path, firsts[0])


def quote_ids(ids: Sequence[str]) -> str:
    """Quote the first few ids for a message, and count the rest."""
    quoted = ", ".join(f"'{name}'" for name in ids[:_MAX_QUOTED_IDS])
    return f"{quoted} and {len(ids) - _MAX_QUOTED_IDS} more" if len(ids) > _MAX_QUOTED_IDS else quoted


def as_references(file: Transcripts, more: Sequence[Transcripts]) -> References:
    """Make a test set of a file. Each file in `more` gives another reference to each row for which it has a text."""
    entries, roots = file.entries, audio_roots(file.path, "clips")  # Common Voice's folder
    names = dict.fromkeys(name for entry in entries for name in entry.columns)
    others = [name for name in names if name not in (*COLUMNS["audio"], *COLUMNS["speaker"], SOURCE_COLUMNS[0])]
    columns = {SPEAKER: [first_of(entry.columns, COLUMNS["speaker"]) or "" for entry in entries]}
    columns |= {name: [entry.columns.get(name, "") for entry in entries] for name in others}
    audio = [entry.audio for entry in entries]
    for row, location in enumerate(audio):
        with suppress(EnsembleError):  # the report then has no player for it
            audio[row] = location and locate_audio(location, [*roots, Path()])
    accepted: list[tuple[TextOrLattice, ...]] = [(entry.transcript,) for entry in entries]
    for other in more:
        matched, extra = entries_by_row(file, other)
        if extra:
            raise EnsembleError(f"{other.path} has {quote_ids(extra)}, which the first references, {file.path}, lack.")
        for row, entry in matched.items():
            if entry.transcript:
                accepted[row] = (*filter(None, accepted[row]), entry.transcript)
    return References(
        ids=[entry.id or str(row) for row, entry in enumerate(entries, 1)],
        texts=[entry.text for entry in entries],
        columns=columns,
        audio=audio,
        sources=[first_of(entry.columns, SOURCE_COLUMNS) or "" for entry in entries],
        spans=[entry.span for entry in entries if entry.span],
        accepted=accepted,
    )


def column_from(truth: Transcripts, file: Transcripts, noun: str, may_be_empty: bool = False) -> list[str]:
    """Each row's text in another file, which must have one for every row."""
    texts = {row: entry.text for row, entry in entries_by_row(truth, file)[0].items() if entry.text or may_be_empty}
    if missing := [entry.id or str(row + 1) for row, entry in enumerate(truth.entries) if row not in texts]:
        raise EnsembleError(f"{file.path} names no {noun} for {quote_ids(missing)}.")
    return [texts[row] for row in range(len(truth.entries))]


def recordings_in(folder: str, truth: Transcripts) -> list[str]:
    """Each row's recording among a folder's, by its name."""
    files = audio_files(folder)
    index_of = index_by_alias([file] for file in files)
    locations = [entry.channel[0] if entry.channel else entry.audio or entry.id or "" for entry in truth.entries]
    names = [split_location(location)[0] for location in locations]
    indices = [0] if len(files) == len(truth.entries) == 1 else [look_up(name, index_of) for name in names]
    if set(indices) == {None}:
        raise EnsembleError(f"No recording in {folder} is named as an utterance of {truth.path} is.")
    fragments = map(str.removeprefix, locations, names)
    return ["" if index is None else files[index] + part for index, part in zip(indices, fragments, strict=True)]


def join_systems(
    truth: Transcripts, references: References, files: Sequence[Transcripts], unmatched: str
) -> tuple[References, list[list[Entry]], list[str]]:
    """The rows to score, each system's entries for them, and notes on what did not match."""
    by_row, notes, kept = [], [], set(range(len(references.ids)))
    for file in files:
        matched, extra = entries_by_row(truth, file)
        missing = [name for row, name in enumerate(references.ids) if row not in matched]
        faults = [f"lacks {quote_ids(missing)}"] if missing else []
        if extra:
            faults.append(f"has {quote_ids(extra)}, which the references lack")
        if faults:
            notes.append(f"{file.path} {', and '.join(faults)}.")
        if not matched:
            as_one = f"It was read as one recording. If each line is a row, name it as lines:{file.path}."
            raise EnsembleError(f"{notes[-1]} {as_one if file.format == 'transcript' else 'No id matches.'}")
        if faults and unmatched == "refuse":
            remedy = "Give --unmatched empty to score what is missing as empty, or --unmatched skip to leave it out."
            raise EnsembleError(f"{notes[-1]} {remedy}")
        by_row.append(matched)
        if unmatched == "skip":
            kept &= matched.keys()
    if notes:
        is_filled = unmatched == "empty"
        notes.append("Missing outputs count as empty." if is_filled else "Only what every file has is scored.")
    rows, nothing = sorted(kept), Entry(0, None, "")
    return references.only(rows), [[matched.get(row, nothing) for row in rows] for matched in by_row], notes
