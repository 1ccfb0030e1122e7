"""From a test set's hypotheses to its results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...analysis.comparison import AVERAGE, ORACLE, ROVER, Example, Kind, Row, SubsetResults
from ...analysis.diversity import measure_diversity
from ...analysis.marking import mark_words
from ...analysis.metrics import METRICS, Metric
from ...analysis.normalizers import Normalizer
from ...analysis.report.tables import as_csv
from ...analysis.rover import rover
from ...analysis.significance import paired_bootstrap
from ...files import file_stem, json_lines
from .passes import Pass

_EXAMPLES = 6


@dataclass
class ScoredSubset:
    subset: str
    ids: list[str]
    references: list[str]
    decoded: Pass
    members: Sequence[str]  # best first, by the fitting set
    metrics: Mapping[str, Metric]
    normalize: Normalizer

    def __post_init__(self) -> None:
        self.texts = self.decoded.hypotheses()
        self._truth = list(map(self.normalize, self.references))
        self._scored = {system: list(map(self.normalize, texts)) for system, texts in self.texts.items()}
        by_member = [self._scored[name] for name in self.members]
        closest = np.stack([METRICS["wer"].statistics(self._truth, texts)[:, 0] for texts in by_member]).argmin(0)
        self.texts[ROVER] = self._scored[ROVER] = [rover(transcripts) for transcripts in zip(*by_member, strict=True)]
        for texts in (self.texts, self._scored):
            texts[ORACLE] = [texts[self.members[member]][row] for row, member in enumerate(closest)]
        self._statistics = {
            name: {system: metric.statistics(self._truth, texts) for system, texts in self._scored.items()}
            for name, metric in self.metrics.items()
        }

    def results(self, kinds: Mapping[str, Kind], metric_name: str, featured: str) -> SubsetResults:
        metric, statistics = self.metrics[metric_name], self._statistics[metric_name]
        best = metric.best({name: metric.score(statistics[name]) for name in self.members})
        tested = [system for system, kind in kinds.items() if kind != "selection" and system != ORACLE]
        pairs = [(system, baseline) for baseline in (best, AVERAGE) for system in tested if system != baseline]
        differences = paired_bootstrap(metric, statistics, pairs)
        rows = [
            Row(
                system,
                kind,
                {name: own.score(self._statistics[name][system]) for name, own in self.metrics.items()},
                self.decoded.seconds.get(system),
                differences.get((system, best)),
                differences.get((system, AVERAGE)),
            )
            for system, kind in kinds.items()
        ]
        patterns, counts = zip(*self.decoded.patterns.items(), strict=True)
        diversity = measure_diversity(np.array([[digit == "1" for digit in pattern] for pattern in patterns]).T, counts)
        gains = self._statistics["wer"][best][:, 0] - self._statistics["wer"][featured][:, 0]
        mended, broken = (self._examples(sign * gains, best, featured) for sign in (1, -1))
        words = sum(len(reference.split()) for reference in self._truth)
        tokens = sorted(self.decoded.tokens.items(), key=lambda item: (-item[1], item[0]))
        return SubsetResults(self.subset, len(self.ids), words, best, rows, diversity, tokens, mended, broken)

    def _examples(self, gains: np.ndarray, member: str, ensemble: str) -> list[Example]:
        examples = []
        for row in np.argsort(-gains, kind="stable")[:_EXAMPLES]:
            if gains[row] > 0:
                marked = (mark_words(self._truth[row], self._scored[system][row]) for system in (member, ensemble))
                examples.append(Example(self.ids[row], self._truth[row], *marked))
        return examples

    def hypothesis_files(self) -> dict[str, str]:
        rows = list(zip(self.ids, self.references, *self.texts.values(), strict=True))
        records = (
            {"id": name, "reference": text, "hypotheses": dict(zip(self.texts, rest, strict=True))}
            for name, text, *rest in rows
        )
        stem = file_stem(self.subset)
        return {
            f"{stem}.jsonl": json_lines(records),
            f"{stem}.csv": as_csv([("id", "reference", *self.texts), *rows]),
        }
