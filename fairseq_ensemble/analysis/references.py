"""A test set's true texts, and what else is known of each utterance."""

from collections import Counter
from dataclasses import dataclass, field, fields

import numpy as np

from .alignment import TextOrLattice

SPEAKER = "speaker"
_MAX_GROUPS, _QUANTILES, _MIN_VALUES_TO_BIN = 50, 4, 9


@dataclass
class References:
    """A test set's ids and true texts, with any other columns of its table."""

    ids: list[str]
    texts: list[str]
    columns: dict[str, list[str]] = field(default_factory=dict)
    audio: list[str] = field(default_factory=list)  # locations, if there are any
    sources: list[str] = field(default_factory=list)  # of translations
    spans: list[tuple[float, float]] = field(default_factory=list)  # in seconds, if rows are parts of recordings
    accepted: list[tuple[TextOrLattice, ...]] = field(
        default_factory=list
    )  # every reference of each row, if from files

    @property
    def speakers(self) -> list[str]:
        """Each utterance's speaker, or nothing if none is named. Those without one count as a single speaker's."""
        named = self.columns.get(SPEAKER, [])
        return named if any(named) else []

    def only(self, rows: list[int]) -> "References":
        """Keep only these rows."""
        lists = {item.name: getattr(self, item.name) for item in fields(self) if item.name != "columns"}
        kept = {name: values and [values[row] for row in rows] for name, values in lists.items()}
        return References(**kept, columns={name: [cells[row] for row in rows] for name, cells in self.columns.items()})

    def groupings(self, word_counts: np.ndarray) -> dict[str, dict[str, np.ndarray]]:
        """Group the rows by length and by each column, except a column whose values are mostly unique."""
        groupings = {"length in words": _by_quantile(word_counts)}
        for name, values in self.columns.items():
            counts = Counter(values)
            if name != SPEAKER and len(counts) >= _MIN_VALUES_TO_BIN and (numbers := _numbers(values)) is not None:
                groupings[name] = _by_quantile(numbers)
            elif name == SPEAKER or len(counts) <= min(_MAX_GROUPS, len(values) / 2):
                ordered = sorted(counts)
                groups = np.split(np.argsort(values, kind="stable"), np.cumsum([counts[value] for value in ordered]))
                groupings[name] = {value or "(empty)": rows for value, rows in zip(ordered, groups, strict=False)}
        return {name: groups for name, groups in groupings.items() if len(groups) > 1}


def _numbers(values: list[str]) -> np.ndarray | None:
    try:
        numbers = np.array(values, float)
    except ValueError:
        return None
    return numbers if np.isfinite(numbers).all() else None


def _by_quantile(numbers: np.ndarray) -> dict[str, np.ndarray]:
    bins = np.searchsorted(np.quantile(numbers, np.arange(1, _QUANTILES) / _QUANTILES), numbers)
    groups = [np.flatnonzero(bins == quantile) for quantile in np.unique(bins)]
    ranges = (np.unique([min(numbers[rows]), max(numbers[rows])]) for rows in groups)
    return {" to ".join(f"{end:.6g}" for end in ends): rows for ends, rows in zip(ranges, groups, strict=True)}
