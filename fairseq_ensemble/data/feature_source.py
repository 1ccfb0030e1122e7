"""From a manifest row to a member's features for training, through a cache on disk."""

import hashlib
import logging
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..features import Audio, FeatureConfig, FrontEnd, count_frames
from ..features.audio import DEFAULT_RATE
from ..support.errors import EnsembleError
from ..support.files import replacing
from .audio_files import read_audio
from .locations import file_of
from .manifest import Utterance, prefix_errors

logger = logging.getLogger(__name__)

_CACHE_VERSION = 2


class FeatureCache:
    """Keeps features on disk, as float16. A file's name covers its recording and settings, so it is never stale."""

    def __init__(self, folder: Path, settings: str) -> None:
        self._folder = folder
        self._settings = settings
        self._writable = True

    def get(self, location: str, speed: float, compute: Callable[[], Tensor]) -> Tensor:
        """The features of a recording at a speed. If they are not cached, they are computed and stored."""
        path = self._path(location, speed)
        try:
            with np.load(path, allow_pickle=False) as archive:  # a zip, so that it has a checksum
                matrix = archive["features"]
        except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
            matrix = compute().half().numpy()
            if self._writable:
                self._store(path, matrix)
        return torch.from_numpy(matrix).float()

    def _path(self, location: str, speed: float) -> Path:
        audio = file_of(location).stat()
        key = (_CACHE_VERSION, self._settings, str(Path(location).absolute()), audio.st_size, audio.st_mtime_ns, speed)
        digest = hashlib.sha256(repr(key).encode()).hexdigest()
        return self._folder / digest[:2] / f"{digest[2:32]}.npz"

    def _store(self, path: Path, matrix: np.ndarray) -> None:
        try:
            with replacing(path) as scratch, scratch.open("wb") as file:
                np.savez(file, features=matrix)
        except EnsembleError as error:
            self._writable = False
            logger.warning("%s Features will be computed every epoch; choose a folder with --feature-cache.", error)


@dataclass
class FeatureSource:
    """Gives an utterance's features, [frames, bins], from its audio, its `.npy` row or the cache."""

    front_end: FrontEnd
    stored_feature: str = "fbank"  # what `.npy` rows hold
    cache_folder: Path | None = None

    def __post_init__(self) -> None:
        settings = repr(list(self.front_end.columns))
        self._cache = FeatureCache(self.cache_folder, settings) if self.cache_folder else None

    def __call__(self, utterance: Utterance, speed: float = 1.0) -> Tensor:
        compute = partial(self._compute, utterance.audio, speed)
        with prefix_errors(utterance.origin):
            return compute() if self._cache is None else self._cache.get(utterance.audio, speed, compute)

    def _compute(self, location: str, speed: float) -> Tensor:
        content = read_audio(location, max(DEFAULT_RATE, *(config.sample_rate for config in self.front_end.columns)))
        if isinstance(content, Audio):
            changed = content.at_speed(speed)
            return self.front_end([changed if count_frames(len(changed.samples), changed.sample_rate) else content])[0]
        if speed != 1:
            raise EnsembleError(f"{location} holds stored features, and --speed-perturb needs audio.")
        for config in self.front_end.columns:
            require_stored_feature(content, location, self.stored_feature, config, "the member")
        return torch.cat([self.front_end.normalize(content, config) for config in self.front_end.columns], dim=1)


def require_stored_feature(matrix: Tensor, location: str, stored: str, wanted: FeatureConfig, reader: str) -> None:
    """Refuses a matrix of the `stored` feature if `reader` wants another feature, or another number of bins."""
    if (wanted.name, wanted.bins) != (stored, matrix.size(1)):
        raise EnsembleError(
            f"{location} holds {matrix.size(1)} bins of {stored}, but {reader} reads {wanted.bins} bins of "
            f"{wanted.name}. Point the manifest at the audio, or set stored_feature in config.yaml if that is what "
            "the file holds."
        )
