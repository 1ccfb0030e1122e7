"""The data of the report's viewer, which shows and plays the rows where systems differ."""

import base64
import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, groupby
from pathlib import Path
from urllib.parse import quote

import numpy as np

from ..analysis.alignment import Alignment, edits_between, first_reading
from ..analysis.comparison import SubsetResults
from ..analysis.references import References
from ..data.locations import open_location, split_location
from ..data.playback import as_mp3
from ..data.sound import open_sound
from ..support.errors import EnsembleError
from ..support.paths import path_from, shareable_path
from ..support.text import split_words
from .scoring import ScoredSubset

_RATE, _MAX_SECONDS = 16_000, 600  # of all the clips together, which take 3 MB
_PLAYABLE = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".mp4", ".webm")
_MAX_ROWS, _MAX_TEXTS = 5000, 100_000  # so that the page opens at once
_WORDS_BETWEEN_TIMES = 4
_MARKS_AROUND_WORDS = '.,;:?!"()'  # as in differences.js

Times = Callable[[int, list[str]], Sequence[float]]  # a row and its reference's words -> their starts, if known
_Change = tuple[int, str, str, bool]  # the index in the reference, the kind of edit, the word, and if it is an error


def differences_of(
    scored: ScoredSubset, test: SubsetResults, featured: str, folder: Path, times: Times | None = None
) -> dict[str, object]:
    """The viewer's data for a report in `folder`. A large test set is sampled, but the examples are always kept."""
    systems, references = [row.system for row in test.ranked_rows], scored.references
    row_of = {name: row for row, name in enumerate(references.ids)}
    examples = [row_of[example.id] for example in (*test.mended, *test.broken)]
    by_priority = list(dict.fromkeys([*examples, *np.random.default_rng(0).permutation(test.utterances).tolist()]))
    kept = by_priority[: min(_MAX_ROWS, _MAX_TEXTS // len(systems))]
    sounds, is_translation = _sounds_of(references, kept, folder), not scored.metric.lower_is_better
    scores = {system: scored.metric.utterance_scores(scored.statistics(system)) for system in systems}

    rows = []
    for row in sorted(kept):
        texts = [scored.texts[name][row] if is_translation else scored.normalized[name][row] for name in systems]
        system_by_text = dict(zip(texts, systems, strict=True))
        data: dict[str, object] = {"id": references.ids[row], "sound": sounds.get(row)}
        data["outputOf"] = list(map(list(system_by_text).index, texts))
        if is_translation:
            accepted = references.accepted[row] if references.accepted else [references.texts[row]]
            data["references"] = list(map(first_reading, accepted))
            data["source"] = references.sources[row] if references.sources else ""
            data["outputs"] = [[text, round(float(scores[name][row]), 2)] for text, name in system_by_text.items()]
        else:
            split = split_words if scored.metric_name == "cer" else str.split
            data["words"] = words = split(scored.truth[row])
            alignments = (scored.edits[name].alignment(row) for name in system_by_text.values())
            data["outputs"] = [_changes(words, alignment, split) for alignment in alignments]
            starts = times(row, words) if times and row in sounds else ()
            data["times"] = [round(start, 1) for start in starts[::_WORDS_BETWEEN_TIMES]]
        rows.append(data)
    return {
        "systems": systems,
        "chosen": list(dict.fromkeys(map(systems.index, (test.best_member, featured)))),
        "metric": scored.metric.label if is_translation else None,
        "wordsBetweenTimes": _WORDS_BETWEEN_TIMES,
        "rows": rows,
        "normalized": {} if is_translation else _normalized_words(scored, kept),
    }


def _normalized_words(scored: ScoredSubset, rows: Sequence[int]) -> dict[str, str]:
    """Each written word or number that the normaliser changes, with what it becomes. A user may search for either."""
    texts = [scored.references.texts, *(scored.texts[member] for member in scored.members)]
    lines = {by_row[row].lower().replace("\u2019", "'") for by_row in texts for row in rows}
    written = [[word.strip(_MARKS_AROUND_WORDS) for word in line.split()] for line in lines]
    forms = {word: scored.normalize(word).strip().lower() for word in set(chain(*written))}
    for words in written:  # "twenty five" is not "20 5"
        runs = groupby(words, lambda word: not word[:1].isdigit() and (word == "one" or forms[word][:1].isdigit()))
        for phrase in {" ".join(run) for is_number, run in runs if is_number} - forms.keys():
            forms[phrase] = scored.normalize(phrase).strip().lower()
    return {text: form for text, form in sorted(forms.items()) if form != text}


def _changes(words: list[str], alignment: Alignment, split: Callable[[str], list[str]]) -> list[_Change]:
    """The edits from the reference that is shown. One is no error if another reference or an alternative allows it."""
    ref, hyp = (split(" ".join(side)) for side in alignment[:2])
    edits = alignment.edits if (ref, hyp) == alignment[:2] else edits_between(ref, hyp)
    errors = {(kind == "delete", j) for kind, _, j in edits}
    return [
        (i, kind, words[i] if kind == "delete" else hyp[j], (kind == "delete", j) in errors)
        for kind, i, j in (edits if ref == words else edits_between(words, hyp))
    ]


def _sounds_of(references: References, rows: Sequence[int], folder: Path) -> dict[int, dict[str, object]]:
    """The sound of each row for a page in `folder`: an embedded clip for the first rows, and a link for the rest.

    `start` and `end` are the row's seconds in its recording, and `src` begins at `offset` there.
    """
    sounds: dict[int, dict[str, object]] = {}
    seconds_left: float = _MAX_SECONDS
    for row in rows if references.audio else ():
        location = references.audio[row]
        start, end = references.spans[row] if references.spans else (0.0, None)
        file, span, _ = split_location(location)
        if Path(file).suffix.lower() in _PLAYABLE and Path(file).is_file():
            target = Path(file).resolve()
            if (link := path_from(folder, target)) == shareable_path(target, folder):
                sounds[row] = {"src": quote(os.fsencode(link)), "offset": 0, "start": start, "end": end}
                if span:  # the row's times count from the span's start
                    sounds[row] |= {"offset": -span[0], "end": span[1] - span[0] if span[1] < math.inf else end}
        if location and seconds_left > 0:
            with suppress(EnsembleError):
                samples = _read_clip(location, start, min(end or math.inf, start + seconds_left + 1))
                seconds_left -= max(len(samples), _RATE) / _RATE
                if seconds_left >= 0 and len(samples):
                    address = f"data:audio/mpeg;base64,{base64.b64encode(as_mp3([samples], _RATE)).decode()}"
                    sounds[row] = {"src": address, "offset": start, "start": start, "end": start + len(samples) / _RATE}
    return sounds


def _read_clip(location: str, start: float, end: float) -> np.ndarray:
    first, last, offset, blocks = round(start * _RATE), round(end * _RATE), 0, [np.zeros(0, np.float32)]
    _, span, channel = split_location(location)
    with open_location(location) as file, open_sound(file, location, span=span, channel=channel) as sound:
        for block in sound.mono(_RATE):
            blocks.append(block[max(0, first - offset) : last - offset].copy())
            offset += len(block)
            if offset >= last:
                break
    return np.concatenate(blocks)
