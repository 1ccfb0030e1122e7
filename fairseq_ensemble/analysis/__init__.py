"""Error rates, diversity, significance and the report. Nothing here imports fairseq."""

from .diversity import Diversity, diversity_of_probabilities, measure_diversity
from .error_rates import count_errors
from .metrics import METRICS
from .results_file import read_results
from .significance import paired_bootstrap, paired_test

__all__ = [
    "METRICS",
    "Diversity",
    "count_errors",
    "diversity_of_probabilities",
    "measure_diversity",
    "paired_bootstrap",
    "paired_test",
    "read_results",
]
