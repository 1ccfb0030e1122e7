"""The recordings of a report's examples, small enough to go inside the page."""

from contextlib import suppress

import numpy as np

from ..analysis.comparison import SubsetResults
from ..analysis.references import References
from ..data.locations import open_location
from ..data.playback import as_mp3
from ..data.sound import open_sound
from ..errors import EnsembleError

_RATE, _LONGEST_SECONDS = 16_000, 35


def clips_of(test: SubsetResults, references: References) -> dict[tuple[str, str], bytes]:
    """Encode the examples' recordings as MP3s, by subset and id. Stored features and missing files have none."""
    locations, clips = dict(zip(references.ids, references.audio, strict=False)), {}
    for example in (*test.mended, *test.broken):
        if example.id in locations:
            with suppress(EnsembleError):
                clips[test.subset, example.id] = _as_mp3(locations[example.id])
    return clips


def _as_mp3(location: str) -> bytes:
    samples = np.zeros(0, np.float32)
    with open_location(location) as file, open_sound(file, location) as sound:
        for block in sound.mono(_RATE):
            if len(samples := np.append(samples, block)) >= _LONGEST_SECONDS * _RATE:
                break
    return as_mp3([samples[: _LONGEST_SECONDS * _RATE]], _RATE)
