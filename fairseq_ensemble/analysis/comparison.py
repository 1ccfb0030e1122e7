"""The results of a comparison, and `results.json`, which stores them."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from ..support.errors import EnsembleError, require_format
from .diversity import Diversity
from .metrics import METRICS, Metric
from .significance import Difference

FORMAT_VERSION = 3
AVERAGE = "average"
ROVER = "ROVER"
ROVER_PLUS = "ROVER+"
MBR = "MBR"
ORACLE = "oracle"

Kind = Literal["member", "combiner", "fitted", "selector", "baseline", "selection"]


@dataclass
class Row:
    """One system's results on one test set."""

    system: str
    kind: Kind
    scores: dict[str, float]  # by metric
    seconds: float | None
    against_best_member: Difference | None = None
    against_average: Difference | None = None
    edits: dict[str, int] = field(default_factory=dict)  # substitutions, deletions and insertions
    interval: tuple[float, float] | None = None  # of its score in the deciding metric


@dataclass
class Example:
    """An utterance where the ensemble and the best member differ most, with each word's edit operation."""

    id: str
    reference: str
    member: list[tuple[str, str]]
    ensemble: list[tuple[str, str]]


@dataclass
class Group:
    """The scores on some of a test set's utterances, such as one speaker's."""

    name: str
    utterances: int
    words: int
    scores: dict[str, float]  # by system, in the deciding metric


@dataclass
class Mistakes:
    """Where the errors are. Each list has its commonest entries, with their counts."""

    confusions: dict[str, list[tuple[str, str, int]]]  # by system: the reference word and the hypothesis word, or ""
    mended_words: list[tuple[str, int]]  # wrong in the best member's text, and right in the ensemble's
    broken_words: list[tuple[str, int]]
    mended_count: int
    broken_count: int
    groups: dict[str, list[Group]]  # by length, by speaker and by other columns


@dataclass
class Robustness:
    """The systems' scores on one test set at several levels of white noise."""

    subset: str
    decibels: list[float]
    scores: dict[str, list[float]]  # by system: without noise, and then at each level

    def losses(self, system: str, members: list[str]) -> list[float]:
        """How far a system trails, at each level, the member that is best there."""
        best = map(min, zip(*(self.scores[member] for member in members), strict=True))
        return [score - other for score, other in zip(self.scores[system], best, strict=True)]


@dataclass
class SubsetResults:
    """Every system's results on one test set."""

    subset: str
    utterances: int
    words: int
    best_member: str  # on this subset
    rows: list[Row]
    diversity: Diversity
    token_counts: list[tuple[str, int]]  # of the references, commonest first
    mended: list[Example]
    broken: list[Example]
    speakers: int = 0  # none, if they are not named
    mistakes: Mistakes | None = None

    def row(self, system: str) -> Row:
        """Find a system's row by its name."""
        return next(row for row in self.rows if row.system == system)

    @property
    def ranked_rows(self) -> list[Row]:
        """The rows that the tables show. The rest only tell what each member adds."""
        return [row for row in self.rows if row.kind != "selection"]


@dataclass
class Selection:
    """Subsets of the members under `average`, chosen on the fitting set. Their systems have rows and fit scores."""

    best_of_size: list[tuple[str, list[str]]] = field(default_factory=list)  # system and members, from one member up
    without: dict[str, str] = field(default_factory=dict)  # member -> the system that leaves it out


@dataclass
class Recommendation:
    """The system that did best on the fitting set, and how to run it."""

    system: str
    command: str
    state_file: str | None
    against_average: Difference | None  # on the fitting set
    against_best_member: Difference | None = None
    ensemble_file: str | None = None
    own_rules: list[str] = field(default_factory=list)  # the flags that let that file run users' own classes


@dataclass
class Comparison:
    """The results of comparing members, or files of output, which have no fitting set, beam or recommendation."""

    metric_name: str  # the one that decides
    members: dict[str, str]  # name -> entry of --path
    beam: int
    fit_subset: str
    fit_scores: dict[str, float]  # cross-validated for fitted rules
    recommendation: Recommendation | None
    selection: Selection
    tests: list[SubsetResults]
    notes: list[str]
    format: int = FORMAT_VERSION
    normalizer: str = "none"
    fit_speakers: int = 0
    robustness: Robustness | None = None
    identities: dict[str, str] = field(default_factory=dict)  # each member's revision or hash
    signatures: dict[str, str] = field(default_factory=dict)  # sacreBLEU's, by metric
    versions: dict[str, str] = field(default_factory=dict)
    winner: str | None = None  # of files: the best way to combine them, or the only system
    counted_as: str = "jiwer"  # or sclite
    command: str = ""  # that gives this comparison again
    checksums: dict[str, str] = field(default_factory=dict)  # the SHA-256 of the data, and of users' own rules
    names: dict[str, str] = field(default_factory=dict)  # what the report calls a system, if not by its own name

    @property
    def metric(self) -> Metric:
        return METRICS[self.metric_name]

    def name(self, system: str) -> str:
        """What the report calls a system."""
        return self.names.get(system, system)

    def verdict(self, difference: Difference | None, speakers: int = 0) -> str:
        """Judge a difference: better, worse, or unclear where the corrected test cannot tell or speakers are few."""
        if difference is None or not difference.is_significant(speakers):
            return "unclear"
        return "better" if (difference.estimate < 0) == self.metric.lower_is_better else "worse"

    @property
    def full_ensemble(self) -> str:
        """The plain ensemble of all the members."""
        return AVERAGE if self.recommendation else ROVER

    @property
    def featured(self) -> str:
        """The system that the summaries are about: the winner, the recommended ensemble, or the full one."""
        chosen = self.recommendation
        return self.winner or (chosen.system if chosen and chosen.system not in self.members else self.full_ensemble)

    @property
    def noun(self) -> str:
        return "member" if self.recommendation else "system"


def format_results(comparison: Comparison) -> str:
    """The text of `results.json`."""
    return json.dumps(asdict(comparison) | {"format": FORMAT_VERSION}, ensure_ascii=False, indent=1)


def read_results(path: str | os.PathLike[str]) -> Comparison:
    """Open the `results.json` of any release. Each format only adds fields, which have defaults."""
    from pydantic import TypeAdapter, ValidationError

    try:
        stored = json.loads(Path(path).read_bytes())
        require_format(stored["format"], FORMAT_VERSION, str(path))
        return TypeAdapter(Comparison).validate_python(stored, extra="forbid")
    except EnsembleError:
        raise
    except ValidationError as error:
        first = error.errors()[0]
        fault = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (OSError, ValueError, LookupError, TypeError) as error:
        fault = repr(error)
    raise EnsembleError(f"Cannot read {path} as the results of a comparison: {fault}.")
