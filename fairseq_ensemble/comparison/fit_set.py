"""Everything that is decided on the fitting set alone: fitted states, scores and the choice of members."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ..analysis.comparison import AVERAGE, Selection
from ..analysis.error_rates import count_errors
from ..analysis.metrics import Metric
from ..combiners import Combiner, FitData, save_combiner
from ..combiners.building import build_fittable, fit_combiner
from ..combiners.state import CombinerStateFile
from ..engine.engine import Engine
from ..engine.results import System
from ..fitting.collecting import collect_fit_data
from ..options import FitOptions
from ..selection import Selector
from ..support.errors import EnsembleError
from ..support.files import digest, file_stem
from ..support.progress import track
from .candidates import Candidate, SelectorCandidates
from .passes import Pass, run_pass, run_pooling

FOLDS = 3


class FitSet:
    """Scores systems on the fitting set, and fits those that need it under cross-validation."""

    def __init__(
        self, engine: Engine, subset: str, names: list[str], metric: Metric, progress: Path, max_tokens: int
    ) -> None:
        self._engine, self._subset, self._names, self._metric = engine, subset, names, metric
        self._progress, self._max_tokens = progress, max_tokens
        self._normalize = engine.spec.normalize
        self._references = list(map(self._normalize, engine.corpus.references(engine.subset(subset))[1]))
        self._folds = np.random.default_rng(0).permutation(len(self._references)) % FOLDS
        self._hypotheses: dict[str, list[str]] = {}
        self.statistics: dict[str, np.ndarray] = {}
        self.notes: list[str] = []
        self._needs_context = False
        self._data: dict[str, FitData] = {}  # by search

    @property
    def scores(self) -> dict[str, float]:
        return {name: self._metric.score(statistics) for name, statistics in self.statistics.items()}

    def decode(self, systems: Mapping[str, System]) -> None:
        """Decodes and scores those of the systems that have no score yet."""
        new = {name: system for name, system in systems.items() if name not in self.statistics}
        self._record(run_pass(self._engine, self._subset, new, self._progress).hypotheses())

    def _record(self, hypotheses: dict[str, list[str]]) -> None:
        self._hypotheses |= hypotheses
        for name, texts in hypotheses.items():
            self.statistics[name] = self._metric.statistics(self._references, list(map(self._normalize, texts)))

    def cross_validate(self, candidates: Sequence[Candidate]) -> dict[str, Combiner]:
        """Score each rule on utterances that it was not fitted on, and return it fitted on them all.

        The members must have been decoded first. A rule that cannot be fitted is left out, with a note.
        """
        self._needs_context = any(candidate.build().takes_context for candidate in candidates)
        held_out = [np.flatnonzero(self._folds == fold) for fold in np.unique(self._folds)]
        fitted: dict[str, list[Combiner]] = {}  # without each fold, and then on all rows
        for candidate in track(candidates, "Fitting"):
            try:
                fitted[candidate.label] = [self._fit(candidate, rows) for rows in (*held_out, np.arange(0))]
            except EnsembleError as error:
                if isinstance(error.__cause__, OSError):
                    raise
                self.notes.append(f"{candidate.label} was left out. {error}")
        decoded = Pass({label: {} for label in fitted})
        for fold, rows in enumerate(held_out):
            systems = {each.label: each.system(fitted[each.label][fold]) for each in candidates if each.label in fitted}
            for label, by_row in run_pass(self._engine, self._subset, systems, self._progress, rows).texts.items():
                decoded.texts[label] |= by_row
        self._record(decoded.hypotheses())
        return {label: by_fold[-1] for label, by_fold in fitted.items()}

    def cross_validate_selectors(
        self, selectors: SelectorCandidates, combiner: Combiner, label: str
    ) -> dict[str, Selector]:
        """Cross-validates selectors, which choose from what this combiner finds, and returns them fitted."""
        if not selectors.specs:
            return {}
        pools, _ = run_pooling(self._engine, self._subset, combiner, label, self._progress)
        references = self._engine.corpus.references(self._engine.subset(self._subset))[1]
        choices, fitted = selectors.cross_validate(pools, references, self._folds)
        self._record(choices)
        return fitted

    def _data_for(self, search: str) -> FitData:
        if search not in self._data:
            texts, options = [self._hypotheses[name] for name in self._names], FitOptions(self._max_tokens)
            self._data[search] = collect_fit_data(
                self._engine, self._subset, options, texts, self._needs_context, search
            )
        return self._data[search]

    def _fit(self, candidate: Candidate, held_out: np.ndarray) -> Combiner:
        path = self._progress / f"{file_stem(candidate.name)[-40:]}-{digest(candidate, held_out.tolist())}.safetensors"
        if not path.is_file():
            data = self._data_for(candidate.search)
            samples = data.samples[~torch.isin(data.samples.utterances, torch.from_numpy(held_out))]
            rows = samples.utterances.unique().tolist()
            combiner = build_fittable(candidate.build())
            fit_combiner(combiner, replace(data, samples=samples, measure_error_rates=lambda: self._error_rates(rows)))
            save_combiner(combiner, path)
        restored = candidate.build()
        CombinerStateFile.read(path).load_into(restored)
        return restored

    def _error_rates(self, rows: list[int]) -> list[float]:
        references = [self._references[row] for row in rows]
        by_member = ([self._normalize(self._hypotheses[name][row]) for row in rows] for name in self._names)
        return [count_errors(references, texts).rate for texts in by_member]

    def select_members(self, thorough: bool) -> tuple[Selection, dict[str, System]]:
        """Leave each member out, and grow the best ensemble one member at a time. Returns the systems to test too."""
        all_members = list(range(len(self._names)))
        chosen = [self._names.index(self._metric.best({name: self.scores[name] for name in self._names}))]
        steps, leave_one_out = [chosen], {}
        if thorough:
            leave_one_out = {name: all_members[:m] + all_members[m + 1 :] for m, name in enumerate(self._names)}
            self.decode(self._averages(list(leave_one_out.values())))
            while len(chosen) < len(all_members) - 1:
                larger = [[*chosen, member] for member in all_members if member not in chosen]
                grown = {self._name(members): members for members in larger}
                self.decode(self._averages(larger))
                chosen = grown[self._metric.best({name: self.scores[name] for name in grown})]
                steps.append(chosen)
        steps.append(chosen + [member for member in all_members if member not in chosen])
        selection = Selection(
            [(self._name(members), [self._names[member] for member in members]) for members in steps],
            {name: self._name(members) for name, members in leave_one_out.items()},
        )
        return selection, self._averages([*steps, *leave_one_out.values()])

    def _name(self, members: list[int]) -> str:
        return AVERAGE if len(members) == len(self._names) else "+".join(self._names[m] for m in sorted(members))

    def _averages(self, member_sets: list[list[int]]) -> dict[str, System]:
        return {self._name(members): System(members=sorted(members), search="beam") for members in member_sets}
