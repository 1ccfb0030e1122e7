"""Audio as a small MP3, to embed in an HTML page."""

import io
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import soundfile

_COMPRESSION = 0.84  # 32 kbit/s at 16 kHz. The rate is constant, so that a browser seeks exactly
_BLOCK_SECONDS = 60


def as_mp3(blocks: Iterable[np.ndarray], rate: int) -> bytes:
    """Encodes blocks of mono samples."""
    encoded, quality = io.BytesIO(), {"bitrate_mode": "CONSTANT", "compression_level": _COMPRESSION}
    with soundfile.SoundFile(encoded, "w", rate, 1, format="MP3", **quality) as file:
        for block in blocks:
            file.write(block.clip(-1, 1))
    return encoded.getvalue()


def with_silence(mp3: bytes, spans: Sequence[tuple[float, float]]) -> bytes:
    """The same sound, but silent from each start to each end, in seconds."""

    def blocks(file: soundfile.SoundFile) -> Iterator[np.ndarray]:
        for number, block in enumerate(file.blocks(_BLOCK_SECONDS * file.samplerate, dtype="float32")):
            edges = (np.array(spans) - number * _BLOCK_SECONDS).clip(0, _BLOCK_SECONDS) * file.samplerate
            for start, end in edges.astype(int):
                block[start:end] = 0
            yield block

    with soundfile.SoundFile(io.BytesIO(mp3)) as file:
        return as_mp3(blocks(file), file.samplerate) if spans else mp3
