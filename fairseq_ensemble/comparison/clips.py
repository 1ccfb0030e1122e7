"""The sound of a report's rows. Some is put inside the page, and the rest is played from its own files."""

import base64
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import numpy as np

from ..analysis.references import References
from ..data.locations import open_location
from ..data.playback import as_mp3
from ..data.sound import open_sound
from ..errors import EnsembleError
from ..paths import path_from, shareable_path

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
