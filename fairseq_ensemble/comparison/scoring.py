"""From a test set's hypotheses to its results."""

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

_VERDICTS = {"replace": "substitute"}
_EXAMPLES, _COMMONEST = 6, 12


def mark_words(reference: str, hypothesis: str) -> list[tuple[str, str]]:
    """Each word with its verdict: equal, substitute or insert; and each missed reference word with delete."""
    true, own, marked = reference.split(), hypothesis.split(), []
    for chunk in Levenshtein.opcodes(true, own):
        words = (
            true[chunk.src_start : chunk.src_end] if chunk.tag == "delete" else own[chunk.dest_start : chunk.dest_end]
        )
        marked += [(word, _VERDICTS.get(chunk.tag, chunk.tag)) for word in words]
    return marked


class Edits:
    """One system's errors on a whole set."""

    def __init__(self, references: Sequence[str], hypotheses: Sequence[str]) -> None:
        self.confusions: Counter[tuple[str, str]] = Counter()  # the true word and the one written; either may be empty
        wrong, passed = [], 0
        for reference, hypothesis in zip(references, hypotheses, strict=True):
            true, own = reference.split(), hypothesis.split()
            for edit in Levenshtein.editops(true, own):
                kind, at, own_at = edit.tag, edit.src_pos, edit.dest_pos
                self.confusions["" if kind == "insert" else true[at], "" if kind == "delete" else own[own_at]] += 1
                if kind != "insert":
                    wrong.append(passed + at)
            passed += len(true)
        self.is_right = np.ones(passed, bool)  # for each word of the references
        self.is_right[wrong] = False

    @property
    def counts(self) -> dict[str, int]:
        counts = dict.fromkeys(("substitutions", "deletions", "insertions"), 0)
        for (true, written), count in self.confusions.items():
            counts["insertions" if not true else "substitutions" if written else "deletions"] += count
        return counts


class ScoredSubset:
    """It adds ROVER and the oracle to `texts`. Their ties go to the earliest of `members`."""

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
        self.scored = {system: list(map(normalize, own)) for system, own in texts.items()}
        closest = np.stack([count_errors(self.truth, self.scored[name]).errors for name in members]).argmin(0)
        self.add(ROVER, self.vote(members))
        for own in (self.texts, self.scored):
            own[ORACLE] = [own[members[member]][row] for row, member in enumerate(closest)]

    def add(self, system: str, normalized: list[str]) -> None:
        self.texts[system] = self.scored[system] = normalized

    def vote(self, members: Sequence[str]) -> list[str]:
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
        metric, statistics = self._metrics[metric_name], self._statistics[metric_name]
        best = metric.best({name: metric.score(statistics[name]) for name in self._members})
        differences = self._test(kinds, metric_name, best)
        rows = [
            Row(
                system,
                kind,
                {name: own.score(self._statistics[name][system]) for name, own in self._metrics.items()},
                seconds.get(system),
                differences.get((system, best)),
                differences.get((system, AVERAGE)),
                self._edits[system].counts,
            )
            for system, kind in kinds.items()
        ]
        before, after = (count_errors(self.truth, self.scored[system]).errors for system in (best, featured))
        mended, broken = (self._examples(sign * (before - after), best, featured) for sign in (1, -1))
        token_counts = sorted(tokens.items(), key=lambda item: (-item[1], item[0]))
        return SubsetResults(
            subset=self.subset,
            utterances=len(self.truth),
            words=len(self._words),
            best_member=best,
            rows=rows,
            diversity=diversity,
            token_counts=token_counts,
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
        mended, broken = (Counter(self._words[own].tolist()) for own in (after & ~before, before & ~after))
        words = np.array([len(text.split()) for text in self.truth])
        score = self._metrics[metric_name].score
        shown = {system: self._statistics[metric_name][system] for system in (ensemble, *self._members)}
        groups = {
            column: [
                Group(
                    name, len(rows), int(words[rows].sum()), {system: score(own[rows]) for system, own in shown.items()}
                )
                for name, rows in grouping.items()
            ]
            for column, grouping in self.references.groupings(words).items()
        }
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
