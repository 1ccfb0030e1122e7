"""What the report's page needs to show and play the rows where systems differ."""

import base64
import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import numpy as np

from ..analysis.alignment import Alignment, edits_between, first_reading
from ..analysis.comparison import SubsetResults
from ..analysis.references import References
from ..data.locations import open_location
from ..data.playback import as_mp3
from ..data.sound import open_sound
from ..support.errors import EnsembleError
from ..support.paths import path_from, shareable_path
from ..support.text import split_words
from .scoring import ScoredSubset

_RATE, _MOST_SECONDS = 16_000, 600  # of all the clips together, which take 3 MB
_PLAYABLE = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".mp4", ".webm")


def sounds_of(references: References, rows: Sequence[int], folder: Path) -> dict[int, dict[str, object]]:
    """How a page in `folder` plays each of these rows. The first go inside it. Stored features have no sound.

    `start` and `end` are the row's seconds in its recording, and `src` begins at `offset` there.
    """
    sounds: dict[int, dict[str, object]] = {}
    seconds_left: float = _MOST_SECONDS
    for row in rows if references.audio else ():
        location = references.audio[row]
        start, end = references.spans[row] if references.spans else (0.0, None)
        if Path(location).suffix.lower() in _PLAYABLE and Path(location).is_file():
            way = path_from(folder, target := Path(location).resolve())
            if way == shareable_path(target, folder):
                sounds[row] = {"src": quote(os.fsencode(way)), "offset": 0, "start": start, "end": end}
        if location and seconds_left > 0:
            with suppress(EnsembleError):
                samples = _read(location, start, min(end or math.inf, start + seconds_left + 1))
                if (seconds_left := seconds_left - max(len(samples), _RATE) / _RATE) >= 0 and len(samples):
                    address = f"data:audio/mpeg;base64,{base64.b64encode(as_mp3([samples], _RATE)).decode()}"
                    sounds[row] = {"src": address, "offset": start, "start": start, "end": start + len(samples) / _RATE}
    return sounds


def _read(location: str, start: float, end: float) -> np.ndarray:
    first, last, passed, blocks = round(start * _RATE), round(end * _RATE), 0, [np.zeros(0, np.float32)]
    with open_location(location) as file, open_sound(file, location) as sound:
        for block in sound.mono(_RATE):
            blocks.append(block[max(0, first - passed) : last - passed].copy())
            if (passed := passed + len(block)) >= last:
                break
    return np.concatenate(blocks)


_MOST_ROWS, _MOST_TEXTS = 5000, 100_000  # so that the page opens at once
_WORDS_BETWEEN_TIMES = 4

Times = Callable[[int, list[str]], Sequence[float]]  # a row and its reference's words -> their starts, if known


def differences_of(
    scored: ScoredSubset, test: SubsetResults, featured: str, folder: Path, times: Times | None = None
) -> dict[str, object]:
    """The data of the page's viewer, for a report in `folder`. A large test set is sampled."""
    systems, references = [row.system for row in test.ranked_rows], scored.references
    row_of = {name: row for row, name in enumerate(references.ids)}
    examples = [row_of[example.id] for example in (*test.mended, *test.broken)]
    by_interest = list(dict.fromkeys([*examples, *np.random.default_rng(0).permutation(test.utterances).tolist()]))
    kept = by_interest[: min(_MOST_ROWS, _MOST_TEXTS // len(systems))]
    sounds, is_translation = sounds_of(references, kept, folder), not scored.metric.lower_is_better
    merits = {system: scored.metric.merits(scored.statistics(system)) for system in systems}

    rows = []
    for row in sorted(kept):
        texts = [scored.texts[name][row] if is_translation else scored.normalized[name][row] for name in systems]
        writers = dict(zip(texts, systems, strict=True))
        shown: dict[str, object] = {"id": references.ids[row], "sound": sounds.get(row)}
        shown["outputOf"] = list(map(list(writers).index, texts))
        if is_translation:
            accepted = references.accepted[row] if references.accepted else [references.texts[row]]
            shown["references"] = list(map(first_reading, accepted))
            shown["source"] = references.sources[row] if references.sources else ""
            shown["outputs"] = [[text, round(float(merits[name][row]), 2)] for text, name in writers.items()]
        else:
            split = split_words if scored.metric_name == "cer" else str.split
            shown["words"] = words = split(scored.truth[row])
            shown["outputs"] = [_changes(words, scored.edits[name].alignment(row), split) for name in writers.values()]
            starts = times(row, words) if times and row in sounds else ()
            shown["times"] = [round(start, 1) for start in starts[::_WORDS_BETWEEN_TIMES]]
        rows.append(shown)
    return {
        "systems": systems,
        "chosen": list(dict.fromkeys(map(systems.index, (test.best_member, featured)))),
        "metric": scored.metric.label if is_translation else None,
        "wordsBetweenTimes": _WORDS_BETWEEN_TIMES,
        "rows": rows,
    }


def _changes(words: list[str], found: Alignment, split: Callable[[str], list[str]]) -> list[tuple[int, str, str, bool]]:
    """How a text departs from the reference that is shown: the place there, the kind, the word, and if it is an error.

    A change is none where another reference or an alternative allows it.
    """
    true, written = (split(" ".join(side)) for side in found[:2])
    edits = found.edits if (true, written) == found[:2] else edits_between(true, written)
    errors = {(kind == "delete", to) for kind, _, to in edits}
    return [
        (at, kind, words[at] if kind == "delete" else written[to], (kind == "delete", to) in errors)
        for kind, at, to in (edits if true == words else edits_between(words, written))
    ]
