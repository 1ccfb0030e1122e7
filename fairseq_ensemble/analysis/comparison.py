"""The results of a comparison, as plain data. `results.json` is this, and every other output is drawn from it."""

from dataclasses import dataclass, field
from typing import Literal

from .diversity import Diversity
from .metrics import METRICS, Metric
from .significance import LEVEL, Difference

FORMAT_VERSION = 1
AVERAGE = "average"
ROVER = "ROVER"
ORACLE = "oracle"

Kind = Literal["member", "combiner", "fitted", "selector", "baseline", "selection"]


@dataclass
class Row:
    system: str
    kind: Kind
    scores: dict[str, float]  # by metric
    seconds: float | None
    against_best_member: Difference | None = None
    against_average: Difference | None = None


@dataclass
class Example:
    """An utterance where the ensemble and the best member differ. Their words carry `mark_words`'s verdicts."""

    id: str
    reference: str
    member: list[tuple[str, str]]
    ensemble: list[tuple[str, str]]


@dataclass
class SubsetResults:
    subset: str
    utterances: int
    words: int
    best_member: str  # on this subset
    rows: list[Row]
    diversity: Diversity
    token_counts: list[tuple[str, int]]  # of the references, commonest first
    mended: list[Example]
    broken: list[Example]

    def row(self, system: str) -> Row:
        return next(row for row in self.rows if row.system == system)


@dataclass
class Selection:
    """Members under `average`, chosen on the fitting set. Both name systems that have rows and fit scores."""

    best_of_size: list[tuple[str, list[str]]] = field(default_factory=list)  # system and members, from one member up
    without: dict[str, str] = field(default_factory=dict)  # member -> the system that leaves it out


@dataclass
class Recommendation:
    system: str
    command: str
    state_file: str | None
    against_average: Difference | None  # on the fitting set


@dataclass
class Comparison:
    metric_name: str  # the one that decides
    members: dict[str, str]  # name -> entry of --path
    beam: int
    fit_subset: str
    fit_scores: dict[str, float]  # cross-validated for fitted rules
    recommendation: Recommendation
    selection: Selection
    tests: list[SubsetResults]
    notes: list[str]
    format: int = FORMAT_VERSION
    normalizer: str = "none"

    @property
    def metric(self) -> Metric:
        return METRICS[self.metric_name]

    def verdict(self, difference: Difference | None) -> str:
        """better, worse, or unclear where the corrected test cannot tell."""
        if difference is None or difference.corrected_p > LEVEL:
            return "unclear"
        return "better" if (difference.estimate < 0) == self.metric.lower_is_better else "worse"

    @property
    def featured(self) -> str:
        """The ensemble that the summaries speak of."""
        return AVERAGE if self.recommendation.system in self.members else self.recommendation.system
