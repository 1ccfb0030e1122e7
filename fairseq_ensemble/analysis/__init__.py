"""Error rates, alignment, diversity and significance tests. Nothing here imports torch."""

from .comparison import read_results
from .diversity import Diversity, diversity_of_probabilities, measure_diversity
from .error_rates import count_errors
from .metrics import METRICS
from .significance import paired_test

__all__ = [
    "METRICS",
    "Diversity",
    "count_errors",
    "diversity_of_probabilities",
    "measure_diversity",
    "paired_test",
    "read_results",
]
