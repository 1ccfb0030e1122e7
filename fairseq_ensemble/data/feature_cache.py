"""Training features on disk, so that no epoch computes them again."""

import hashlib
import logging
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..errors import EnsembleError
from ..files import replacing
from .locations import file_of

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2


class FeatureCache:
    """One float16 file per recording and setting. Its name covers both, so a stale entry is never read."""

    def __init__(self, folder: Path, settings: str) -> None:
        self._folder = folder
        self._settings = settings
        self._writable = True

    def get(self, location: str, speed: float, compute: Callable[[], Tensor]) -> Tensor:
        path = self._path(location, speed)
        try:
            with np.load(path, allow_pickle=False) as archive:  # a zip, so that it has a checksum
                matrix = archive["features"]
        except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
            matrix = compute().half().numpy()
            self._store(path, matrix)
        return torch.from_numpy(matrix).float()

    def _path(self, location: str, speed: float) -> Path:
        audio = file_of(location).stat()
        key = (FORMAT_VERSION, self._settings, str(Path(location).absolute()), audio.st_size, audio.st_mtime_ns, speed)
        digest = hashlib.sha256(repr(key).encode()).hexdigest()
        return self._folder / digest[:2] / f"{digest[2:32]}.npz"

    def _store(self, path: Path, matrix: np.ndarray) -> None:
        if not self._writable:
            return
        try:
            with replacing(path) as scratch, scratch.open("wb") as file:
                np.savez(file, features=matrix)
        except EnsembleError as error:
            self._writable = False
            logger.warning("%s Features will be computed every epoch; choose a folder with --feature-cache.", error)
