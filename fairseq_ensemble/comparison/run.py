"""Comparing an ensemble's members and rules: fitting, recommending, testing and writing the report."""

import logging
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..analysis.comparison import AVERAGE, ORACLE, ROVER, Comparison, Kind, Recommendation
from ..analysis.metrics import metrics_for, signatures_of
from ..analysis.rover import rover
from ..analysis.significance import paired_test
from ..combiners import Combiner
from ..combiners.state import serialize_combiner
from ..engine.engine import Engine
from ..engine.results import System
from ..options import CompareOptions
from ..selection.building import serialize_selector
from ..support.errors import EnsembleError
from ..support.files import file_stem
from ..support.naming import name_members, read_names
from ..support.registry import source_files
from .candidates import SelectorCandidates, candidates_from_file, parse_candidates
from .differences import differences_of
from .fit_set import FitSet
from .passes import TestRun, parse_levels, references_of
from .report import ENSEMBLE_FILE, STATES_FOLDER, open_report_folder, write_report
from .reproducing import Recommended, checksum_of_subset, checksums_of_files, command_for, settings_for
from .scoring import ScoredSubset

logger = logging.getLogger(__name__)

_PROGRESS_FOLDER = ".progress"


class ComparisonRun:
    """Runs a comparison. Its inputs are checked when it is built."""

    def __init__(
        self, engine: Engine, fit_subset: str, tests: Sequence[str], output: Path, options: CompareOptions, force: bool
    ) -> None:
        self._engine, self._spec, self._options = engine, engine.spec, options
        self._fit_subset, self._tests, self._output = fit_subset, tests, output
        self._notes = [options.note] if options.note else []
        self._notes += _check_inputs(engine, fit_subset, tests)
        self._bleu_tokenizer = engine.spec.bleu_tokenizer_for(references_of(engine, tests[0]).texts)
        all_metrics = metrics_for(self._bleu_tokenizer)
        self._metric_name = options.metric or engine.corpus.metric_names[0]
        self._metrics = {name: all_metrics[name] for name in (*engine.corpus.metric_names, self._metric_name)}
        self._metric = all_metrics[self._metric_name]

        candidates = parse_candidates(options.combiners, engine.spec.search) + candidates_from_file(engine.spec)
        self._candidates = {candidate.label: candidate for candidate in candidates}
        if len(self._candidates) < len(candidates):
            raise EnsembleError("Two of the combiners have the same file name and class. Rename one of them.")
        self._unfitted = {candidate.label: candidate.build() for candidate in candidates if candidate.is_ready}
        asked = "none" if options.selectors is None and options.combiners is not None else options.selectors
        self._selector_candidates = SelectorCandidates(asked, len(engine.members))
        if "bleu" in self._metrics and self._bleu_tokenizer != "13a":
            self._notes.append(f"BLEU uses sacreBLEU's {self._bleu_tokenizer} tokeniser.")
        if outside := [system.name for system in engine.corpus.outside_systems]:
            self._notes.append(f"Only the systems under consensus search judge the words of {', '.join(outside)}.")
        self._decibels = [] if options.noise is None else parse_levels(options.noise)
        if self._decibels:
            _require_recordings(engine, tests[0])

        self._paths = [member.name for member in engine.members]
        rules = [*self._candidates, *self._selector_candidates.specs, ROVER, ORACLE]
        self._names, self._renamed = read_names(options.names or (), name_members(self._paths, taken=rules), rules)
        self._members = {name: System(members=[position], search="beam") for position, name in enumerate(self._names)}
        states = [_combiner_file(label) for label in self._candidates]
        states += map(_selector_file, self._selector_candidates.specs)
        self._folder = open_report_folder(output, tests, force, more=[ENSEMBLE_FILE, *states])
        self._progress = output / _PROGRESS_FOLDER / self._digest()
        if self._progress.is_dir():
            logger.info("resuming the stopped run in %s", output)
        self._fit_set = FitSet(engine, fit_subset, self._names, self._metric, self._progress, options.max_fit_tokens)
        self._files: dict[str, str | bytes] = {}
        self._differences: dict[str, dict[str, object]] = {}
        # The Python files of users' own combiners and selectors, as they were typed and as they were found.
        names = [each.name for each in candidates] + [name for name, _ in self._selector_candidates.specs.values()]
        classes = [type(each.build()) for each in candidates] + self._selector_candidates.classes
        typed = [name.rpartition(":")[0] for name in names if ".py:" in name]
        self._user_files = [*typed, *(str(file) for cls in classes for file in source_files(cls))]

    def _digest(self) -> str:
        """A digest of all that a stopped run's work depends on."""
        engine, spec = self._engine, self._spec
        subsets = (self._fit_subset, *self._tests)
        data = [(engine.corpus.describe_data(engine.subset(subset)), subset) for subset in subsets]
        combiners = [candidate.fingerprint() for candidate in self._candidates.values()]
        scorers = spec.provenance(self._fit_subset), combiners
        selectors, flags = self._selector_candidates.fingerprint(), engine.options.changed_values()
        return spec.digest(scorers, selectors, flags, self._options.max_fit_tokens, data)

    def finish(self) -> Comparison:
        """Fits, recommends and tests, and on the first rank writes the report."""
        self._fit()
        comparison = self._describe(self._recommend())
        self._test(comparison)
        comparison.signatures = signatures_of(self._metrics)
        if self._engine.ranks.rank == 0:
            options = self._spec.options
            paths = [*options.named_files, *options.folders, *self._user_files]
            recordings = [audio for subset in self._tests for audio in references_of(self._engine, subset).audio]
            write_report(self._folder, comparison, self._differences, self._files, paths, recordings)
            shutil.rmtree(self._output / _PROGRESS_FOLDER, ignore_errors=True)
        return comparison

    def _fit(self) -> None:
        fit_set, unfitted = self._fit_set, self._unfitted
        logger.info("decoding %s with %d members and %d combiners", self._fit_subset, len(self._members), len(unfitted))
        fit_set.decode(self._members | self._systems(unfitted))
        to_fit = [candidate for label, candidate in self._candidates.items() if label not in unfitted]
        self._fitted = fit_set.cross_validate(to_fit)
        self._selection, self._selected = fit_set.select_members(self._options.select_members)
        self._combiners = unfitted | self._fitted
        under_beam = [label for label in self._combiners if self._candidates[label].search == "beam"]
        self._pooling = self._best_on_fit_set(under_beam)  # whose hypotheses the selectors choose from
        pooling = self._combiners[self._pooling]
        self._selectors = fit_set.cross_validate_selectors(self._selector_candidates, pooling, self._pooling)
        if self._selectors:
            note = f"The selectors choose from the members' own texts and the hypotheses of {self._pooling}."
            self._notes.append(note)

    def _systems(self, combiners: Mapping[str, Combiner]) -> dict[str, System]:
        return {label: self._candidates[label].system(combiner) for label, combiner in combiners.items()}

    def _best_on_fit_set(self, systems: Iterable[str]) -> str:
        scores = self._fit_set.scores
        return self._metric.best({system: scores[system] for system in systems})

    def _store_states(self) -> dict[str, Path]:
        """Adds the fitted states' files to the report's, and returns where each will be."""
        stored = {}
        for label, combiner in self._combiners.items():
            if label in self._fitted or (self._candidates[label].given and combiner.has_state):
                stored[label] = name = _combiner_file(label)
                provenance = self._spec.provenance(self._fit_subset, self._candidates[label].search)
                self._files[name] = serialize_combiner(combiner, provenance if label in self._fitted else None)
        for label, selector in self._selectors.items():
            if selector.state:
                stored[label] = name = _selector_file(label)
                self._files[name] = serialize_selector(selector, self._spec.provenance(self._fit_subset, "beam"))
        return {label: self._output / name for label, name in stored.items()}

    def _recommend(self) -> Recommendation:
        choices = [*self._unfitted, *self._members, *self._fitted, *self._selectors]  # the simpler wins a tie
        chosen, best_member = self._best_on_fit_set(choices), self._best_on_fit_set(self._members)
        pairs = [(system, baseline) for baseline in (AVERAGE, best_member) for system in choices if system != baseline]
        speakers = references_of(self._engine, self._fit_subset).speakers
        differences = paired_test(self._metric, self._fit_set.statistics, pairs, speakers)

        states = self._store_states()
        combiner = self._pooling if chosen in self._selectors else chosen
        settings: dict[str, object] = {}
        if candidate := self._candidates.get(combiner):
            settings |= settings_for("combiner", candidate.name, candidate.options, states.get(combiner))
        if candidate and candidate.is_from_file and chosen == combiner:  # the calibration is for this combiner
            settings["word_confidence"] = self._spec.options.word_confidence
        if candidate and candidate.search == "consensus":
            settings["search"] = candidate.search
        else:
            settings |= dict.fromkeys(("search", "on_demand", "doubt", "propose"))
        if chosen in self._selectors:
            settings |= settings_for("selector", *self._selector_candidates.specs[chosen], states.get(chosen))
        if "bleu" in self._metrics and self._bleu_tokenizer != self._spec.bleu_tokenizer:
            settings["bleu_tokenizer"] = self._bleu_tokenizer
        only_member = self._names.index(chosen) if chosen in self._members else None
        recommended = Recommended(self._spec, only_member, settings)
        self._files[ENSEMBLE_FILE] = recommended.ensemble_file(self._output / ENSEMBLE_FILE)
        return Recommendation(
            system=chosen,
            command=recommended.command(self._tests[0], self._metric_name),
            state_file=str(states[chosen]) if chosen in states else None,
            against_average=differences.get((chosen, AVERAGE)),
            against_best_member=differences.get((chosen, best_member)),
            ensemble_file=str(self._output / ENSEMBLE_FILE),
            own_rules=recommended.own_rules(),
        )

    def _describe(self, recommendation: Recommendation) -> Comparison:
        """The comparison, with all but its results on the test sets."""
        identities = [
            f"revision {member.location.revision}" if member.location.revision else f"fingerprint {member.fingerprint}"
            for member in self._spec.members
        ]
        subsets = dict.fromkeys((self._fit_subset, *self._tests))
        checksums = {f"subset {subset}": checksum_of_subset(self._engine, subset) for subset in subsets}
        return Comparison(
            metric_name=self._metric_name,
            members=dict(zip(self._names, self._paths, strict=True)),
            beam=self._engine.options.beam,
            fit_subset=self._fit_subset,
            fit_scores=self._fit_set.scores,
            recommendation=recommendation,
            selection=self._selection,
            tests=[],
            notes=self._notes + self._fit_set.notes,
            normalizer=self._spec.options.normalizer,
            fit_speakers=len(set(references_of(self._engine, self._fit_subset).speakers)),
            identities=dict(zip(self._names, identities, strict=True)),
            command=command_for(self._spec.options, self._options, self._fit_subset, self._tests, self._output),
            checksums=checksums
            | checksums_of_files([*self._user_files, *self._spec.added_files, self._spec.options.equivalents]),
            names=self._renamed,
        )

    def _test(self, comparison: Comparison) -> None:
        groups: dict[Kind, Iterable[str]] = {
            "member": self._members,
            "combiner": self._unfitted,
            "fitted": self._fitted,
            "selector": self._selectors,
            "baseline": [ROVER, ORACLE],
        }
        kinds = {system: kind for kind, group in groups.items() for system in group}
        kinds |= {system: "selection" for system in self._selected if system not in kinds}
        compared = self._members | self._systems(self._combiners)
        member_subsets = {name: system for name, system in self._selected.items() if name not in compared}
        test_run = TestRun(self._engine, compared | member_subsets, self._selectors, self._pooling, self._progress)
        ranked = sorted(self._names, key=comparison.fit_scores.__getitem__, reverse=not self._metric.lower_is_better)
        for subset in self._tests:
            decoded = test_run.decode(subset, teacher_forcing=True)
            references = references_of(self._engine, subset)
            scored = ScoredSubset(subset, references, ranked, self._metrics, self._metric_name, self._spec.normalize)
            for system, texts in decoded.hypotheses().items():
                scored.add(system, texts)
            voted = list(map(rover, zip(*(scored.edits[name].texts for name in ranked), strict=True)))
            scored.add(ROVER, voted, normalized=voted)
            scored.add_oracle()
            results = scored.results(kinds, comparison.featured, decoded.seconds, decoded.diversity(), decoded.tokens)
            comparison.tests.append(results)
            self._files |= scored.hypothesis_files()
            self._differences[subset] = differences_of(scored, results, comparison.featured, self._output)
        if self._decibels:
            clean = {row.system: row.scores[self._metric_name] for row in comparison.tests[0].rows}
            test_run.systems = compared
            comparison.robustness = test_run.in_noise(self._tests[0], self._decibels, self._metric, clean)


def _combiner_file(label: str) -> str:
    return f"{STATES_FOLDER}{file_stem(label)}.safetensors"


def _selector_file(label: str) -> str:
    return f"{STATES_FOLDER}{file_stem(label)}.json"


def _require_recordings(engine: Engine, subset: str) -> None:
    """Refuses text and stored features, to which no noise can be added. Reading one row raises that error early."""
    unchanged = engine.corpus.add_damaged("", subset, [lambda audio, _: audio], keeps_originals=False)
    engine.subset(unchanged)[0]


def _check_inputs(engine: Engine, fit_subset: str, tests: Sequence[str]) -> list[str]:
    """Refuse what would fail later, and return any warnings."""
    if len(engine.members) < 2 or not tests:
        raise EnsembleError("A comparison needs at least two members in --path, and a test set.")
    if engine.options.nbest:
        raise EnsembleError("nbest would have no effect on a comparison. Leave it out.")
    for subset in (fit_subset, *tests):
        if not any(engine.corpus.references(engine.subset(subset))[1]):
            raise EnsembleError(f"The subset '{subset}' has no reference texts, which a comparison needs.")
    if fit_subset not in tests:
        return []
    warning = f"{fit_subset} is both the fitting set and a test set, so fitted rules' scores on it flatter."
    logger.warning(warning)
    return [warning]
