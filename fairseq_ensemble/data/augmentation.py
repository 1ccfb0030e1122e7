"""How training utterances vary from epoch to epoch."""

from dataclasses import dataclass

from ..errors import EnsembleError
from ..features.spec_augment import SpecAugment


@dataclass(frozen=True)
class Augmentation:
    speeds: tuple[float, ...]
    spec_augment: SpecAugment
    seed: int

    @classmethod
    def parse(cls, speeds: str, spec_augment: str, seed: int) -> "Augmentation":
        try:
            factors = tuple(float(speed) for speed in speeds.split(","))
        except ValueError:
            factors = ()
        if not factors or not all(0.5 <= factor <= 2 for factor in factors):
            raise EnsembleError(f"--speed-perturb is '{speeds}'. Give factors from 0.5 to 2, as in 0.9,1.0,1.1.")
        return cls(factors, SpecAugment.parse(spec_augment), seed)
