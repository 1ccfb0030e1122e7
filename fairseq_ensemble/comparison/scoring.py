"""Scoring a test set: from each system's texts to its errors, scores, significance tests and examples."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

import numpy as np
from rapidfuzz.distance import Levenshtein

from ..analysis.alignment import (
    UNIT_COSTS,
    Alignment,
    Costs,
    TextOrLattice,
    align,
    edits_between,
    first_reading,
    map_texts,
)
from ..analysis.comparison import AVERAGE, ORACLE, Example, Group, Kind, Mistakes, Row, SubsetResults
from ..analysis.diversity import Diversity, measure_diversity
from ..analysis.metrics import Metric
from ..analysis.normalizers import Normalizer
from ..analysis.references import References
from ..analysis.significance import Difference, paired_test, score_interval
from ..support.files import file_stem, json_lines
from .report.tables import as_csv

_MAX_EXAMPLES, _MAX_COMMONEST = 6, 12


class Edits:
    """Aligns each hypothesis with the nearest of its row's references, and counts the errors."""

    def __init__(
        self,
        references: Sequence[Sequence[TextOrLattice]],
        hypotheses: Sequence[TextOrLattice],
        costs: Costs,
        by_characters: bool = False,
    ) -> None:
        """`by_characters` is how the nearest of several references is found."""
        self._references, self._hypotheses = references, hypotheses
        self._costs, self._by_characters = costs, by_characters
        self.confusions: Counter[tuple[str, str]] = Counter()  # reference and hypothesis word; either may be empty
        self.truth: list[str] = []  # the references and the hypotheses, with their best alternatives chosen
        self.texts: list[str] = []
        counts, is_right = [], list[bool]()
        for row, accepted in enumerate(references):
            ref, hyp, edits = self.alignment(row)
            for kind, i, j in edits:
                self.confusions["" if kind == "insert" else ref[i], "" if kind == "delete" else hyp[j]] += 1
            counts.append((len(edits), len(ref)))
            self.truth.append(" ".join(ref))
            self.texts.append(" ".join(hyp))
            if (first := first_reading(accepted[0]).split()) != ref:
                edits = edits_between(first, hyp)
            wrong = {i for kind, i, _ in edits if kind != "insert"}
            is_right += [i not in wrong for i in range(len(first))]
        self.statistics = np.array(counts)  # errors and reference length, as WER takes them
        self.is_right = np.array(is_right, bool)  # for each word of the first references

    @property
    def counts(self) -> dict[str, int]:
        """How many substitutions, deletions and insertions there are."""
        counts = dict.fromkeys(("substitutions", "deletions", "insertions"), 0)
        for (ref, hyp), count in self.confusions.items():
            counts["insertions" if not ref else "substitutions" if hyp else "deletions"] += count
        return counts

    def alignment(self, row: int) -> Alignment:
        """A row's alignment. Of equally near references, the longest is taken."""
        alignments = [align(reference, self._hypotheses[row], self._costs) for reference in self._references[row]]
        return min(alignments, key=self._distance) if len(alignments) > 1 else alignments[0]

    def marked(self, row: int) -> list[tuple[str, str]]:
        """Mark each hypothesis word as equal, substitute or insert, and each missed reference word as delete."""
        ref, hyp, edits = self.alignment(row)
        marked = [(word, "equal") for word in hyp]
        for kind, i, j in reversed(edits):
            if kind == "delete":
                marked.insert(j, (ref[i], kind))
            else:
                marked[j] = hyp[j], "substitute" if kind == "replace" else kind
        return marked

    def _distance(self, alignment: Alignment) -> tuple[int, int, list[str]]:
        ref, hyp, edits = alignment
        if self._by_characters:
            return Levenshtein.distance(" ".join(ref), " ".join(hyp)), -len(" ".join(ref)), ref
        return len(edits), -len(ref), ref


@dataclass
class ScoredSubset:
    """Systems' texts on one test set, and their statistics under each metric."""

    subset: str
    references: References
    members: Sequence[str]  # the first wins a tie
    metrics: Mapping[str, Metric]
    metric_name: str  # the one that decides
    normalize: Normalizer
    costs: Costs = UNIT_COSTS
    texts: dict[str, list[str]] = field(default_factory=dict, init=False)  # as written
    normalized: dict[str, list[TextOrLattice]] = field(default_factory=dict, init=False)
    edits: dict[str, Edits] = field(default_factory=dict, init=False)
    _statistics: dict[tuple[str, str], np.ndarray] = field(default_factory=dict, init=False)  # by metric and system
    _ngram_counts: dict[tuple[str, int, str], np.ndarray] = field(default_factory=dict, init=False)  # metric, row, text

    @property
    def metric(self) -> Metric:
        return self.metrics[self.metric_name]

    @cached_property
    def accepted(self) -> list[tuple[TextOrLattice, ...]]:
        """Each row's references, normalised."""
        given = self.references.accepted or [(text,) for text in self.references.texts]
        return [tuple(map_texts(self.normalize, reference) for reference in references) for references in given]

    @cached_property
    def truth(self) -> list[str]:
        """Each row's first reference, normalised."""
        return [first_reading(references[0]) for references in self.accepted]

    def add(self, system: str, transcripts: Sequence[TextOrLattice], normalized: Sequence[TextOrLattice] = ()) -> None:
        """Add a system. Its texts are normalised here, unless that is given too."""
        self.texts[system] = list(map(first_reading, transcripts))
        self.normalized[system] = list(normalized) or [map_texts(self.normalize, text) for text in transcripts]
        self.edits[system] = Edits(self.accepted, self.normalized[system], self.costs, self.metric_name == "cer")

    def add_choice(self, system: str, chosen: Sequence[str]) -> None:
        """Add a system that takes each row's text from the member that is `chosen` there."""
        rows = list(enumerate(chosen))
        texts = [self.texts[name][row] for row, name in rows]
        self.add(system, texts, normalized=[self.normalized[name][row] for row, name in rows])

    def add_oracle(self) -> None:
        """Add the oracle, which takes each row's text from the member that is best there."""
        scores = np.stack([self.metric.utterance_scores(self.statistics(name)) for name in self.members])
        self.add_choice(ORACLE, [self.members[member] for member in scores.argmax(0)])

    def statistics(self, system: str, metric_name: str | None = None) -> np.ndarray:
        """A system's statistics for each row, by default under the deciding metric."""
        name, edits = metric_name or self.metric_name, self.edits[system]
        if name == "wer":
            return edits.statistics
        if (name, system) not in self._statistics:
            if name == "cer":
                self._statistics[name, system] = self.metrics[name].statistics(edits.truth, edits.texts)
            else:
                self._count_ngrams(name)
        return self._statistics[name, system]

    def _count_ngrams(self, name: str) -> None:
        """Compute BLEU's or chrF's statistics for all systems at once, since they often share texts."""
        keys = {system: [(name, *pair) for pair in enumerate(edits.texts)] for system, edits in self.edits.items()}
        new = sorted({key for system_keys in keys.values() for key in system_keys} - self._ngram_counts.keys())
        counts = self.metrics[name].statistics([self.accepted[row] for _, row, _ in new], [text for *_, text in new])
        self._ngram_counts.update(zip(new, counts, strict=True))
        self._statistics |= {
            (name, system): np.stack([self._ngram_counts[key] for key in keys[system]]) for system in keys
        }

    def best_of(self, systems: Sequence[str]) -> str:
        """The one with the best score. The first wins a tie."""
        return self.metric.best({system: self.metric.score(self.statistics(system)) for system in systems})

    @cached_property
    def _words(self) -> np.ndarray:
        return np.array([word for text in self.truth for word in text.split()], object)

    def word_diversity(self, members: Sequence[str]) -> tuple[Diversity, Counter[str]]:
        """Measure the members' diversity on the references' words, and count those words."""
        return measure_diversity([self.edits[name].is_right for name in members]), Counter(self._words.tolist())

    def results(
        self,
        kinds: Mapping[str, Kind],
        featured: str,
        seconds: Mapping[str, float],
        diversity: Diversity,
        tokens: Counter[str],
    ) -> SubsetResults:
        """Score and test the systems in `kinds`. The examples and mistakes set `featured` against the best member."""
        best, speakers = self.best_of(self.members), self.references.speakers
        differences, rows = self._test(kinds, best), []
        for system, kind in kinds.items():
            scores = {name: metric.score(self.statistics(system, name)) for name, metric in self.metrics.items()}
            against = differences.get((system, best)), differences.get((system, AVERAGE))
            interval = None if kind == "selection" else score_interval(self.metric, self.statistics(system), speakers)
            rows.append(Row(system, kind, scores, seconds.get(system), *against, self.edits[system].counts, interval))
        before, after = (self.metric.utterance_scores(self.statistics(system)) for system in (best, featured))
        mended, broken = (self._examples(sign * (after - before), best, featured) for sign in (1, -1))
        return SubsetResults(
            subset=self.subset,
            utterances=len(self.truth),
            words=int(self.edits[best].statistics[:, 1].sum()),
            best_member=best,
            rows=rows,
            diversity=diversity,
            token_counts=sorted(tokens.items(), key=lambda item: (-item[1], item[0])),
            mended=mended,
            broken=broken,
            speakers=len(set(speakers)),
            mistakes=self._mistakes(best, featured),
        )

    def _test(self, kinds: Mapping[str, Kind], best: str) -> dict[tuple[str, str], Difference]:
        """The best member was picked on this data, so the correction counts every pair of members."""
        others = [system for system, kind in kinds.items() if kind not in ("member", "selection") and system != ORACLE]
        tested = [*self.members, *others]
        baselines = [best, AVERAGE] if kinds.get(AVERAGE) == "combiner" else [best]
        pairs = [(system, baseline) for baseline in baselines for system in tested if system != baseline]
        pairs += combinations([name for name in self.members if name != best], 2)
        statistics = {system: self.statistics(system) for system in tested}
        return paired_test(self.metric, statistics, pairs, self.references.speakers)

    def _mistakes(self, member: str, ensemble: str) -> Mistakes:
        confusions = {
            system: [(*pair, count) for pair, count in self.edits[system].confusions.most_common(_MAX_COMMONEST)]
            for system in (member, ensemble)
        }
        before, after = (self.edits[system].is_right for system in (member, ensemble))
        mended, broken = (Counter(self._words[mask].tolist()) for mask in (after & ~before, before & ~after))
        words = np.array([len(text.split()) for text in self.truth])
        groups: dict[str, list[Group]] = {}
        statistics = {system: self.statistics(system) for system in (ensemble, *self.members)}
        for column, grouping in self.references.groupings(words).items():
            for name, rows in grouping.items():
                scores = {system: self.metric.score(by_row[rows]) for system, by_row in statistics.items()}
                groups.setdefault(column, []).append(Group(name, len(rows), int(words[rows].sum()), scores))
        commonest = mended.most_common(_MAX_COMMONEST), broken.most_common(_MAX_COMMONEST)
        return Mistakes(confusions, *commonest, mended.total(), broken.total(), groups)

    def _examples(self, gains: np.ndarray, member: str, ensemble: str) -> list[Example]:
        rows = [row for row in np.argsort(-gains, kind="stable")[:_MAX_EXAMPLES] if gains[row] > 0]
        ids, before, after = self.references.ids, self.edits[member], self.edits[ensemble]
        return [Example(ids[row], self.truth[row], before.marked(row), after.marked(row)) for row in rows]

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
