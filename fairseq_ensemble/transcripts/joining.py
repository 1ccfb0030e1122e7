"""Lining systems' transcripts up with the references: by id, or by place where a file has none."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import PureWindowsPath

from ..errors import EnsembleError
from ..text import words_only
from .entries import Entry, Transcripts
from .formats import OF_ONE_RECORDING
from .one_recording import count_recordings
from .reading import LIKE_AN_ID, ambiguous, as_one_recording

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
