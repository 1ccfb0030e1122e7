"""From a manifest row to a member's input, for training."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ..errors import EnsembleError
from ..features import Audio, FeatureConfig, FrontEnd, count_frames
from ..features.audio import USUAL_RATE
from .audio_files import read_audio
from .feature_cache import FeatureCache
from .manifest import Utterance, blaming


@dataclass
class FeatureSource:
    front_end: FrontEnd
    stored_feature: str = "fbank"  # what `.npy` rows hold
    cache_folder: Path | None = None

    def __post_init__(self) -> None:
        settings = repr(list(self.front_end.columns))
        self._cache = FeatureCache(self.cache_folder, settings) if self.cache_folder else None

    def __call__(self, utterance: Utterance, speed: float = 1.0) -> Tensor:
        def compute() -> Tensor:
            rate = max(USUAL_RATE, *(config.sample_rate for config in self.front_end.columns))
            return self.of_content(read_audio(utterance.audio, rate), utterance.audio, speed)

        with blaming(utterance.origin):
            return compute() if self._cache is None else self._cache.get(utterance.audio, speed, compute)

    def of_content(self, content: Audio | Tensor, location: str, speed: float = 1.0) -> Tensor:
        if isinstance(content, Audio):
            changed = content.at_speed(speed)
            return self.front_end([changed if count_frames(len(changed.samples), changed.sample_rate) else content])[0]
        if speed != 1:
            raise EnsembleError(f"{location} holds stored features, and --speed-perturb needs audio.")
        for config in self.front_end.columns:
            require_stored_feature(content, location, self.stored_feature, config, "the member")
        return torch.cat([self.front_end.normalize(content, config) for config in self.front_end.columns], dim=1)


def require_stored_feature(matrix: Tensor, location: str, stored: str, wanted: FeatureConfig, reader: str) -> None:
    if (wanted.name, wanted.bins) != (stored, matrix.size(1)):
        raise EnsembleError(
            f"{location} holds {matrix.size(1)} bins of {stored}, but {reader} reads {wanted.bins} bins of "
            f"{wanted.name}. Point the manifest at the audio, or set stored_feature in config.yaml if that is what "
            "the file holds."
        )
