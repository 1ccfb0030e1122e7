"""Decoding a test set with every system, as it is and in noise."""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ..analysis.comparison import Robustness
from ..analysis.diversity import Diversity, measure_diversity
from ..analysis.metrics import Metric
from ..analysis.references import References
from ..data.damage import with_white_noise
from ..engine.engine import Engine
from ..engine.results import System
from ..errors import EnsembleError
from ..selection import Selector
from .passes import Pass, run_pass, run_pooling

logger = logging.getLogger(__name__)


def references_of(engine: Engine, subset: str) -> References:
    """A subset's true texts, with their ids, other columns and recordings."""
    dataset = engine.subset(subset)
    return References(
        *engine.corpus.references(dataset), *engine.corpus.details(dataset), engine.corpus.source_texts(dataset)
    )


def diversity_of(decoded: Pass) -> tuple[Diversity, Counter[str]]:
    """How the members' errors differ along the references, and how often each token occurred there."""
    patterns, counts = zip(*decoded.patterns.items(), strict=True)
    is_right = np.array([[digit == "1" for digit in pattern] for pattern in patterns]).T
    return measure_diversity(is_right, counts), decoded.tokens


def parse_levels(levels: str | Sequence[float]) -> list[float]:
    """The signal-to-noise ratios of `--noise`, with the quietest noise first."""
    try:
        decibels = sorted(set(map(float, levels.split(",") if isinstance(levels, str) else levels)), reverse=True)
    except ValueError:
        decibels = []
    if not decibels or not all(math.isfinite(level) and abs(level) <= 100 for level in decibels):
        raise EnsembleError(f"--noise takes levels from -100 to 100 decibels, as in 20,10,0, and not '{levels}'.")
    return decibels


@dataclass
class Contest:
    """The systems and selectors that are compared on the test sets."""

    engine: Engine
    systems: Mapping[str, System]
    selectors: Mapping[str, Selector]
    pooling: str  # the system whose hypotheses the selectors choose from
    progress: Path

    def decode(self, subset: str, follow_references: bool) -> Pass:
        """Decodes a subset with them all. `follow_references` also counts where each member is right."""
        logger.info("decoding %s", subset)
        decoded = run_pass(self.engine, subset, self.systems, self.progress, follow_references=follow_references)
        if self.selectors:
            combiner = self.systems[self.pooling].combiner
            pools, seconds = run_pooling(self.engine, subset, combiner, self.pooling, self.progress)
            for label, selector in self.selectors.items():
                decoded.texts[label], decoded.seconds[label] = dict(enumerate(map(selector, pools))), seconds  # type: ignore[assignment]
        return decoded

    def in_noise(self, subset: str, decibels: list[float], metric: Metric, clean: Mapping[str, float]) -> Robustness:
        """Scores them all at each level of white noise, after their `clean` scores."""
        normalize = self.engine.spec.normalize
        scores = {system: [clean[system]] for system in (*self.systems, *self.selectors)}
        truth = list(map(normalize, references_of(self.engine, subset).texts))
        for level in decibels:
            damage = partial(with_white_noise, decibels=level)
            noisy = self.engine.corpus.add_damaged(f"{subset} at {level:g} dB", subset, [damage], keeps_originals=False)
            for system, texts in self.decode(noisy, follow_references=False).hypotheses().items():
                scores[system].append(metric.score(metric.statistics(truth, list(map(normalize, texts)))))
        return Robustness(subset, decibels, scores)
