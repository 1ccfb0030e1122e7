"""From recordings and what was heard in them to utterances for training, and the parts that are held out."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from rapidfuzz.distance import Indel

from ..analysis.normalizers import Normalizer
from ..data.locations import join_location, split_location
from ..data.manifest import Utterance
from ..engine.results import Result, Segment, Word, text_of
from ..recordings.given_text import timed_text, without_unspoken_asides
from ..support.errors import EnsembleError
from ..support.text import words_only
from .recordings import seconds_of
from .style import in_style_of

_LEAST_SIMILARITY = 0.55  # of a text's letters to the heard ones. Unrelated English sentences have about 0.4
_MISSING_LETTERS, _MISSING_SHARE = 18, 0.2  # a text that differs in length by more than both lacks words or adds some
_LEAST_CONFIDENCE = 0.6  # the mean over an utterance's words, for the ensemble's text to be learned from
_HELD_OUT_SHARE = 0.1  # for each of the two parts


class Split(NamedTuple):
    """The utterances, parted by speaker, by recording or by utterance, which is the `unit`."""

    training: list[Utterance]
    tuning: list[Utterance]  # these choose the epoch and the weight
    checking: list[Utterance]  # and these choose neither
    unit: str


def matching_utterances(
    recording: Utterance, heard: Result, longest: int, normalize: Normalizer
) -> Iterator[Utterance]:
    """The parts of a recording whose text matches what was heard. One of up to `longest` frames stays whole."""
    text = recording.text or ""
    if recording.frames <= longest:
        language = next((segment.language for segment in heard.segments), None)
        parts = [(replace(recording, language=language or ""), without_unspoken_asides(text, heard.text), heard.text)]
    else:
        parts = list(_aligned_parts(recording, heard))
    for utterance, typed, draft in parts:
        # A normaliser makes numerals and spelled numbers alike, but it can also turn "one two" into "12".
        forms = [(words_only(form(typed)), words_only(form(draft))) for form in (str, normalize)]
        if all(forms[0]) and any(_are_alike(*pair, is_aligned=recording.frames > longest) for pair in forms):
            yield replace(utterance, text=in_style_of(draft, " ".join(typed.split()), normalize))


def _are_alike(typed: str, heard: str, is_aligned: bool) -> bool:
    """A member that mishears still writes about as many letters. So a large difference means that words are missing."""
    allowed = max(_MISSING_LETTERS, _MISSING_SHARE * max(len(typed), len(heard)))
    is_whole = is_aligned or abs(len(typed) - len(heard)) <= allowed
    return is_whole and Indel.normalized_similarity(typed, heard) >= _LEAST_SIMILARITY


def _aligned_parts(recording: Utterance, heard: Result) -> Iterator[tuple[Utterance, str, str]]:
    """Each segment for all of whose speech the text has words, with those words and the heard ones."""
    try:
        aligned = timed_text(recording.text or "", heard, recording.audio)
    except EnsembleError:  # none of its words was heard
        return
    words_by_segment: dict[int, list[Word]] = defaultdict(list)
    for word in aligned.words:
        if word.said:
            distances = [_distance(word, segment) for segment in heard.segments]
            words_by_segment[distances.index(min(distances))].append(word)
    for index, words in words_by_segment.items():
        segment = heard.segments[index]
        if not any(start < segment.end and end > segment.start for start, end in aligned.unheard):
            yield _part_of(recording, segment), text_of(words), segment.text


def _distance(word: Word, segment: Segment) -> tuple[bool, float]:
    middle = fmean(word.span)
    return word.channel not in (None, segment.channel), max(0, segment.start - middle, middle - segment.end)


def confident_utterances(recording: Utterance, heard: Result) -> Iterator[Utterance]:
    """The segments of a recording whose words the ensemble is sure of, with those as their text."""
    for segment in heard.segments:
        if segment.words and fmean(word.confidence for word in segment.words) >= _LEAST_CONFIDENCE:
            yield replace(_part_of(recording, segment), text=segment.text)


def _part_of(recording: Utterance, segment: Segment) -> Utterance:
    file, span, channel = split_location(recording.audio)
    offset = span[0] if span else 0.0
    audio = join_location(file, (offset + segment.start, offset + segment.end), channel or segment.channel)
    frames = int(100 * (segment.end - segment.start))
    return replace(recording, id=audio, audio=audio, frames=frames, language=segment.language or "")


def split(utterances: list[Utterance]) -> Split:
    """Holds out whole speakers if there are enough of them, or else whole recordings, or else utterances."""
    units: dict[str, Callable[[Utterance], str]] = {
        "speaker": lambda utterance: utterance.speaker,
        "recording": lambda utterance: split_location(utterance.audio)[0],
        "utterance": lambda utterance: utterance.id,
    }
    wanted = _HELD_OUT_SHARE * seconds_of(utterances)
    for unit, key in units.items():
        by_key = defaultdict(list)
        for utterance in utterances:
            by_key[key(utterance)].append(utterance)
        groups = random.Random(0).sample(list(by_key.values()), len(by_key))
        training: list[Utterance] = []
        held_out: tuple[list[Utterance], list[Utterance]] = [], []
        for group in groups:
            smaller = min(held_out, key=seconds_of)
            fits = seconds_of(smaller) < wanted and (seconds_of(group) <= 2 * wanted or unit == "utterance")
            (smaller if fits else training).extend(group)
        if training and min(map(seconds_of, held_out)) >= wanted / 2:
            return Split(training, *held_out, unit)
    raise EnsembleError(f"There are only {len(utterances)} utterances, which is too few to hold some out.")
