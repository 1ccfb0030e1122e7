"""Audio to feature matrices, as batched torch code."""

from .audio import Audio
from .base import FeatureConfig, count_frames
from .front_end import FEATURES, FrontEnd, extract

__all__ = ["FEATURES", "Audio", "FeatureConfig", "FrontEnd", "count_frames", "extract"]
