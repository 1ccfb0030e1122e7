"""Scoring a test set: from each system's texts to its scores, significance tests, errors and examples."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations

import numpy as np
from rapidfuzz.distance import Levenshtein

from ..analysis.comparison import AVERAGE, ORACLE, ROVER, Example, Group, Kind, Mistakes, Row, SubsetResults
from ..analysis.diversity import Diversity, measure_diversity
from ..analysis.error_rates import count_errors
from ..analysis.metrics import Metric
from ..analysis.normalizers import Normalizer
from ..analysis.references import References
from ..analysis.rover import rover
from ..analysis.significance import Difference, paired_test
from ..files import file_stem, json_lines
from .report.tables import as_csv

_EXAMPLES, _COMMONEST = 6, 12


def mark_words(reference: str, hypothesis: str) -> list[tuple[str, str]]:
    """Mark each written word as equal, substitute or insert, and each missed reference word as delete."""
    true, written, marked = reference.split(), hypothesis.split(), []
    for edit, true_start, true_end, start, end in Levenshtein.opcodes(true, written).as_list():
        words = true[true_start:true_end] if edit == "delete" else written[start:end]
        marked += [(word, "substitute" if edit == "replace" else edit) for word in words]
    return marked


class Edits:
    """One system's word errors on a whole set."""

    def __init__(self, references: Sequence[str], hypotheses: Sequence[str]) -> None:
        self.confusions: Counter[tuple[str, str]] = Counter()  # the true word and the one written; either may be empty
        wrong, passed = [], 0
        for reference, hypothesis in zip(references, hypotheses, strict=True):
            true, written = reference.split(), hypothesis.split()
            for edit in Levenshtein.editops(true, written):
                kind, at, to = edit.tag, edit.src_pos, edit.dest_pos
                self.confusions["" if kind == "insert" else true[at], "" if kind == "delete" else written[to]] += 1
                if kind != "insert":
                    wrong.append(passed + at)
            passed += len(true)
        self.is_right = np.ones(passed, bool)  # for each word of the references
        self.is_right[wrong] = False

    @property
    def counts(self) -> dict[str, int]:
        """How many substitutions, deletions and insertions there are."""
        counts = dict.fromkeys(("substitutions", "deletions", "insertions"), 0)
        for (true, written), count in self.confusions.items():
            counts["insertions" if not true else "substitutions" if written else "deletions"] += count
        return counts


class ScoredSubset:
    """Scores each system's texts on one test set. It adds ROVER and the oracle, whose ties go to the first member."""

    def __init__(
        self,
        subset: str,
        references: References,
        texts: Mapping[str, list[str]],
        members: Sequence[str],
        metrics: Mapping[str, Metric],
        normalize: Normalizer,
    ) -> None:
        self.subset, self.references, self.texts = subset, references, dict(texts)
        self._members, self._metrics = members, metrics
        self.truth = list(map(normalize, references.texts))
        self.scored = {system: list(map(normalize, hypotheses)) for system, hypotheses in texts.items()}
        closest = np.stack([count_errors(self.truth, self.scored[name]).errors for name in members]).argmin(0)
        self.add(ROVER, self.vote(members))
        for by_system in (self.texts, self.scored):
            by_system[ORACLE] = [by_system[members[member]][row] for row, member in enumerate(closest)]

    def add(self, system: str, normalized: list[str]) -> None:
        """Add a system whose texts are already normalised."""
        self.texts[system] = self.scored[system] = normalized

    def vote(self, members: Sequence[str]) -> list[str]:
        """Run ROVER over these members' normalised texts."""
        return [rover(transcripts) for transcripts in zip(*(self.scored[name] for name in members), strict=True)]

    @cached_property
    def _statistics(self) -> dict[str, dict[str, np.ndarray]]:
        return {
            name: {system: metric.statistics(self.truth, texts) for system, texts in self.scored.items()}
            for name, metric in self._metrics.items()
        }

    @cached_property
    def _edits(self) -> dict[str, Edits]:
        return {system: Edits(self.truth, texts) for system, texts in self.scored.items()}

    @cached_property
    def _words(self) -> np.ndarray:
        return np.array([word for text in self.truth for word in text.split()], object)

    def word_diversity(self, members: Sequence[str]) -> tuple[Diversity, Counter[str]]:
        """Measure the members' diversity on the references' words, and count those words."""
        return measure_diversity([self._edits[name].is_right for name in members]), Counter(self._words.tolist())

    def results(
        self,
        kinds: Mapping[str, Kind],
        metric_name: str,
        featured: str,
        seconds: Mapping[str, float],
        diversity: Diversity,
        tokens: Counter[str],
    ) -> SubsetResults:
        """Score and test the systems in `kinds`. The examples and mistakes set `featured` against the best member."""
        metric, statistics = self._metrics[metric_name], self._statistics[metric_name]
        best = metric.best({name: metric.score(statistics[name]) for name in self._members})
        differences = self._test(kinds, metric_name, best)
        rows = []
        for system, kind in kinds.items():
            scores = {name: scorer.score(self._statistics[name][system]) for name, scorer in self._metrics.items()}
            against = differences.get((system, best)), differences.get((system, AVERAGE))
            rows.append(Row(system, kind, scores, seconds.get(system), *against, self._edits[system].counts))
        before, after = (count_errors(self.truth, self.scored[system]).errors for system in (best, featured))
        mended, broken = (self._examples(sign * (before - after), best, featured) for sign in (1, -1))
        return SubsetResults(
            subset=self.subset,
            utterances=len(self.truth),
            words=len(self._words),
            best_member=best,
            rows=rows,
            diversity=diversity,
            token_counts=sorted(tokens.items(), key=lambda item: (-item[1], item[0])),
            mended=mended,
            broken=broken,
            speakers=len(set(self.references.speakers)),
            mistakes=self._mistakes(metric_name, best, featured),
        )

    def _test(self, kinds: Mapping[str, Kind], metric_name: str, best: str) -> dict[tuple[str, str], Difference]:
        """The best member was picked on this data, so the correction counts every pair of members."""
        tested = [system for system, kind in kinds.items() if kind != "selection" and system != ORACLE]
        baselines = [best, AVERAGE] if kinds.get(AVERAGE) == "combiner" else [best]
        pairs = [(system, baseline) for baseline in baselines for system in tested if system != baseline]
        pairs += combinations([name for name in self._members if name != best], 2)
        return paired_test(self._metrics[metric_name], self._statistics[metric_name], pairs, self.references.speakers)

    def _mistakes(self, metric_name: str, member: str, ensemble: str) -> Mistakes:
        confusions = {
            system: [(*pair, count) for pair, count in self._edits[system].confusions.most_common(_COMMONEST)]
            for system in (member, ensemble)
        }
        before, after = (self._edits[system].is_right for system in (member, ensemble))
        mended, broken = (Counter(self._words[mask].tolist()) for mask in (after & ~before, before & ~after))
        words = np.array([len(text.split()) for text in self.truth])
        score = self._metrics[metric_name].score
        shown = {system: self._statistics[metric_name][system] for system in (ensemble, *self._members)}
        groups: dict[str, list[Group]] = {}
        for column, grouping in self.references.groupings(words).items():
            for name, rows in grouping.items():
                scores = {system: score(statistics[rows]) for system, statistics in shown.items()}
                groups.setdefault(column, []).append(Group(name, len(rows), int(words[rows].sum()), scores))
        commonest = mended.most_common(_COMMONEST), broken.most_common(_COMMONEST)
        return Mistakes(confusions, *commonest, mended.total(), broken.total(), groups)

    def _examples(self, gains: np.ndarray, member: str, ensemble: str) -> list[Example]:
        examples = []
        for row in np.argsort(-gains, kind="stable")[:_EXAMPLES]:
            if gains[row] > 0:
                marked = (mark_words(self.truth[row], self.scored[system][row]) for system in (member, ensemble))
                examples.append(Example(self.references.ids[row], self.truth[row], *marked))
        return examples

    def hypothesis_files(self) -> dict[str, str]:
        """Every system's texts as JSON lines and as CSV, by path within the report's folder."""
        rows = list(zip(self.references.ids, self.references.texts, *self.texts.values(), strict=True))
        records = (
            {"id": name, "reference": text, "hypotheses": dict(zip(self.texts, rest, strict=True))}
            for name, text, *rest in rows
        )
        stem = file_stem(self.subset)
        return {
            f"hypotheses/{stem}.jsonl": json_lines(records),
            f"hypotheses/{stem}.csv": as_csv([("id", "reference", *self.texts), *rows]),
        }
