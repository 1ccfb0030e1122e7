"""SpecAugment (Park et al., 2019), without time warping."""

from dataclasses import dataclass, fields

import numpy as np
from torch import Tensor

from ..support.errors import EnsembleError


@dataclass(frozen=True)
class SpecAugment:
    """A masking policy: how many bands of bins and of frames to mask, and the widest of each."""

    bin_masks: int
    bin_width: int
    frame_masks: int
    frame_width: int
    frame_share: float  # no mask covers more than this share of the utterance

    @classmethod
    def parse(cls, policy: str) -> "SpecAugment":
        """Read a policy from its name, or from its five numbers with commas."""
        if policy in POLICIES:
            return POLICIES[policy]
        try:
            bin_masks, bin_width, frame_masks, frame_width, share = policy.split(",")
            if "-" not in policy and float(share) <= 1:
                return cls(int(bin_masks), int(bin_width), int(frame_masks), int(frame_width), float(share))
        except ValueError:
            pass
        numbers = ",".join(field.name for field in fields(cls))
        raise EnsembleError(f"--spec-augment is '{policy}'. Give one of {', '.join(POLICIES)}, or {numbers}.")

    def __call__(self, features: Tensor, random: np.random.Generator) -> Tensor:
        """Mask a copy of [frames, bins] with zeros, the mean of a normalised feature."""
        masked = features.clone()
        frame_width = min(self.frame_width, int(self.frame_share * len(masked)))
        axes = (masked.T, self.bin_masks, self.bin_width), (masked, self.frame_masks, frame_width)
        for view, count, widest in axes:
            for width in random.integers(min(widest, len(view)) + 1, size=count):
                start = random.integers(len(view) - width + 1)
                view[start : start + width] = 0
        return masked


POLICIES = {
    "none": SpecAugment(0, 0, 0, 0, 0.0),
    "lb": SpecAugment(1, 27, 1, 100, 1.0),
    "ld": SpecAugment(2, 27, 2, 100, 1.0),
    "sm": SpecAugment(2, 15, 2, 70, 0.2),
    "ss": SpecAugment(2, 27, 2, 70, 0.2),
}
