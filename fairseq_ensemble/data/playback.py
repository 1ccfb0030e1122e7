"""Sound that is small enough to go inside a page."""

import io
from collections.abc import Iterable

import numpy as np
import soundfile

_COMPRESSION = 0.84  # 32 kbit/s at 16 kHz. The rate is constant, so that a browser seeks exactly


def as_mp3(blocks: Iterable[np.ndarray], rate: int) -> bytes:
    """Encodes blocks of mono samples."""
    encoded, quality = io.BytesIO(), {"bitrate_mode": "CONSTANT", "compression_level": _COMPRESSION}
    with soundfile.SoundFile(encoded, "w", rate, 1, format="MP3", **quality) as file:
        for block in blocks:
            file.write(block.clip(-1, 1))
    return encoded.getvalue()
