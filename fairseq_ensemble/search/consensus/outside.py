"""Adding an outside system's words to a confusion network. It has no row in the profile: the members score them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from rapidfuzz.distance import Indel

from ...analysis.alignment import extend_distances
from ...analysis.normalizers import Normalizer
from ...features import Audio
from ...members.token_set import TokenSet
from ..following.spelling import Speller, speller_between
from ..sources import Origin
from ..words import ScoredWord, Words, match_words, text_of, words_in
from .barring import deletes_phrase
from .network import Alternative, ConfusionNetwork, Slot, is_in_capitals, say_the_same
from .written_forms import has_written_forms, with_whole_forms

_LEAST_SIMILARITY = 0.5  # in letters, of words for which several disputes are made one
_MARKS = re.compile(r"\[[^\]]*\]|<[^>]*>")


class OutsideText(NamedTuple):
    """What an outside system wrote for some audio."""

    text: str
    # If that audio is part of a recording: the words on each side, some of which may be its own too.
    before: str = ""
    after: str = ""


class OutsideSystem(Protocol):
    """A system that `--propose` names."""

    name: str
    fingerprint: object  # whose `repr` changes when its texts could
    files: list[Path]  # that it is read from

    def require(self, origins: Sequence[Origin]) -> None:
        """Refuses a subset's rows, or some recordings, unless it has a text for each."""

    def text_for(self, audio: Audio, origin: Origin) -> OutsideText:
        """Its text for a row, or for a chunk of a recording."""


def add_outside_text(
    network: ConfusionNetwork, writer: int, outside: OutsideText, normalize: Normalizer, token_sets: Sequence[TokenSet]
) -> ConfusionNetwork:
    """The network with this text's words as alternatives. `writer` is an index after the members' `token_sets`.

    An anchor is a word that the text shares with all the drafts. What lies between two anchors becomes one slot.
    """
    if (words := _words_for(outside, network.backbone)) is None:
        return network
    words = with_whole_forms(words, network.language) if has_written_forms(token_sets) else words
    spellers = [speller_between(token_sets[member], token_sets[member], network.language) for member in network.drafts]
    with_words = partial(_with_words, writer=writer, normalize=normalize, spellers=spellers)
    matches = match_words(network.backbone, words)
    slots: list[Slot] = []
    between: list[Slot] = []
    start = 0  # in `words`, after the last anchor
    for slot in network.slots:
        is_one_word = all(part.stop - part.start == 1 for part in slot.draft_parts.values())
        if len(slot.alternatives) == 1 and is_one_word and slot.part.start in matches:
            gap = between or [_empty_slot(network, slots[-1:], slot)]
            slots += with_words(gap, words[start : matches[slot.part.start]])
            slots.append(_with_writer(slot, 0, writer))
            between, start = [], matches[slot.part.start] + 1
        else:
            between.append(slot)
    slots += with_words(between or [_empty_slot(network, slots[-1:])], words[start:])
    return replace(network, slots=tuple(slots))


def _words_for(outside: OutsideText, draft: Words) -> Words | None:
    """The text's words, and those beside it that the draft shows to be its own. None if nothing places any."""
    before, own, after = (_spoken_words(text) for text in (outside.before, outside.text, outside.after))
    if not (before or after):
        return own
    words = (*before, *own, *after)
    start, stop = len(before), len(before) + len(own)
    nearest = nearest_run(words, draft)
    if nearest is not None and not own:
        return words[nearest]
    if nearest is not None and nearest.start < stop and nearest.stop > start:
        return words[min(start, nearest.start) : max(stop, nearest.stop)]
    return own or None


def _spoken_words(text: str) -> Words:
    """A text's words, less marks such as [noise], and in lower case if it has none."""
    words = tuple(word for word in words_in(_MARKS.sub(" ", text)) if word.key)
    if is_in_capitals(text_of(words)) and not any(word.attached for word in words):
        return tuple(word._replace(text=word.text.lower()) for word in words)
    return words


def nearest_run(words: Words, draft: Words) -> slice | None:
    """The longest run of words with the least edit distance from a draft (Sellers, 1980), if they share any word."""
    keys, draft_keys = np.array([word.key for word in words]), [word.key for word in draft]
    if not np.isin(draft_keys, keys).any():
        return None
    # The run may start anywhere, which gives its stop. Read backwards from there, it must start at once.
    stop = _last_minimum(extend_distances(np.zeros(len(keys) + 1, int), draft_keys, keys))
    length = _last_minimum(extend_distances(np.arange(stop + 1), reversed(draft_keys), keys[:stop][::-1]))
    return slice(stop - length, stop)


def _last_minimum(distances: np.ndarray) -> int:
    return len(distances) - 1 - int(distances[::-1].argmin())


def _empty_slot(network: ConfusionNetwork, before: Sequence[Slot], *after: Slot) -> Slot:
    """The place between two anchors, or at an end, in which nobody has written anything so far."""
    stops = {member: before[0].draft_parts[member].stop if before else 0 for member in network.drafts}
    parts = {member: slice(stop, stop) for member, stop in stops.items()}
    writers = _writers_of_all([*before, *after]) or network.drafts
    return Slot(next(iter(parts.values())), (Alternative((), tuple(writers)),), parts)


def _writers_of_all(slots: Sequence[Slot]) -> list[int]:
    by_slot = [[writer for one in slot.alternatives for writer in one.writers] for slot in slots]
    return [writer for writer in chain(*by_slot[:1]) if all(writer in writers for writers in by_slot)]


def _with_words(
    slots: Sequence[Slot], words: Words, writer: int, normalize: Normalizer, spellers: Sequence[Speller]
) -> list[Slot]:
    """The slots between two anchors as one, with these words among its alternatives, unless they are to be left out."""
    joined = _joined(slots)
    same = [index for index, one in enumerate(joined.alternatives) if say_the_same(one.words, words, normalize)]
    is_in_network = any(part.stop > part.start for part in joined.draft_parts.values()) or len(joined.alternatives) > 1
    unchanged = list(slots) if is_in_network else []
    if same and len(joined.alternatives) == 1:
        return [_with_writer(slot, 0, writer) for slot in unchanged]
    if same:
        return [_with_writer(joined, same[0], writer)]
    if _is_left_out(words, slots, joined, spellers):
        return unchanged
    alternative = Alternative(_with_evidence(words, joined.alternatives[0].words), (writer,))
    return [replace(joined, alternatives=(*joined.alternatives, alternative))]


def _is_left_out(words: Words, slots: Sequence[Slot], joined: Slot, spellers: Sequence[Speller]) -> bool:
    """Whether some words could do harm, whatever the members think of them."""
    # Joined disputes are no longer decided one by one, which unrelated words must not cause.
    letters = ["".join(word.key for word in text) for text in (words, joined.alternatives[0].words)]
    joins_disputes = sum(len(slot.alternatives) > 1 for slot in slots) > 1
    if joins_disputes and Indel.normalized_similarity(*letters) < _LEAST_SIMILARITY:
        return True
    # A member skips a word that it cannot spell, which would then fit any speech.
    parts = text_of(words).split()
    is_unwritable = any(speller.spell(part, False, True, False)[0].skips for speller in spellers for part in parts)
    return is_unwritable or any(deletes_phrase(one.words, words) for one in joined.alternatives)


def _joined(slots: Sequence[Slot]) -> Slot:
    """Adjacent slots as one, with an alternative for each path that somebody wrote."""
    writers_by_path: dict[tuple[int, ...], list[int]] = {}
    for writer in _writers_of_all(slots):
        path = tuple([writer in one.writers for one in slot.alternatives].index(True) for slot in slots)
        writers_by_path.setdefault(path, []).append(writer)
    alternatives = []
    for path, writers in writers_by_path.items():
        taken = [slot.alternatives[index] for slot, index in zip(slots, path, strict=True)]
        words, is_barred = tuple(word for one in taken for word in one.words), any(one.is_barred for one in taken)
        alternatives.append(Alternative(words, tuple(writers), is_barred=is_barred))
    if all(one.is_barred for one in alternatives):
        alternatives = [one._replace(is_barred=False) for one in alternatives]
    first, last = slots[0].draft_parts, slots[-1].draft_parts
    parts = {member: slice(first[member].start, last[member].stop) for member in first}
    return Slot(slice(slots[0].part.start, slots[-1].part.stop), tuple(alternatives), parts)


def _with_writer(slot: Slot, index: int, writer: int) -> Slot:
    alternatives = list(slot.alternatives)
    alternatives[index] = alternatives[index]._replace(writers=(*alternatives[index].writers, writer))
    return replace(slot, alternatives=tuple(alternatives))


def _with_evidence(words: Words, drafted: Words) -> Words:
    """An outside system's words. Those that the backbone has too keep its scores, times and spellings."""
    matches = match_words(words, drafted)

    def known(index: int, word: ScoredWord) -> ScoredWord:
        if index in matches:
            return drafted[matches[index]]._replace(text=word.text)
        return word._replace(spellings=(word.text,) if word.readings else ())

    return tuple(known(index, word) for index, word in enumerate(words))
