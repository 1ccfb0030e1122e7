"""The steps of a comparison, in order."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...analysis.comparison import AVERAGE, ORACLE, ROVER, Comparison, Kind, Recommendation
from ...analysis.naming import name_members
from ...analysis.report.folder import ENSEMBLE_FILE, write_report
from ...analysis.scoring import ScoredSubset
from ...analysis.significance import paired_test
from ...combiners import Combiner
from ...combiners.state import serialize
from ...data.clips import clips_of
from ...errors import EnsembleError
from ...files import digest, file_stem, require_writable
from ...flags import DEFAULT_MAX_FIT_TOKENS
from ...selection.building import serialize_selector
from ..results import System
from ..runner import Runner
from .candidates import parse_candidates
from .contest import Contest, diversity_of, parse_levels, references_of
from .fit_set import FitSet
from .pools import SelectorCandidates
from .recommending import Recommended, flags_of

logger = logging.getLogger(__name__)

_PROGRESS_FOLDER = ".progress"


@dataclass
class CompareOptions:
    combiners: str | Sequence[str | Combiner] | None = None  # `name`, `name[key=value]` or built; by default all
    metric: str | None = None  # the one that decides; by default wer for speech and bleu for translation
    select_members: bool = True
    max_fit_tokens: int = DEFAULT_MAX_FIT_TOKENS
    note: str | None = None  # shown in the report
    selectors: str | Sequence[str] | None = None  # or "none"; by default all, unless `combiners` are named
    noise: str | Sequence[float] | None = None  # levels of white noise for the first test set, in decibels


def compare(
    runner: Runner,
    fit_subset: str,
    tests: Sequence[str],
    output: Path,
    options: CompareOptions,
    flags: Mapping[str, Any],
) -> Comparison:
    """`flags` are the ones that the members were loaded with, which the recommended command repeats."""
    lineup, medium = runner.lineup, runner.medium
    metric_name = options.metric or medium.metric_names[0]
    if metric_name not in lineup.metrics:
        raise EnsembleError(f"Unknown metric '{metric_name}'. Choose from: {', '.join(lineup.metrics)}.")
    metrics = {name: lineup.metrics[name] for name in (*medium.metric_names, metric_name)}
    metric = metrics[metric_name]
    candidates = {candidate.label: candidate for candidate in parse_candidates(options.combiners)}
    built = {label: candidate.build() for label, candidate in candidates.items()}
    asked = "none" if options.selectors is None and options.combiners is not None else options.selectors
    selector_candidates = SelectorCandidates(asked, runner.members)
    notes = [options.note] if options.note else []
    if "bleu" in metrics and lineup.bleu_tokenizer != "13a":
        notes.append(f"BLEU uses sacreBLEU's {lineup.bleu_tokenizer} tokeniser.")
    notes += _check_inputs(runner, fit_subset, tests, output)
    if decibels := [] if options.noise is None else parse_levels(options.noise):
        runner.dataset(runner.add_damaged("", tests[0], [lambda audio, _: audio], keeps_originals=False))[
            0
        ]  # or refuse
    paths = [member.name for member in runner.engine.members]
    names = name_members(paths, taken=[*candidates, ROVER, ORACLE])
    data = [(medium.describe_data(runner.dataset(subset)), subset) for subset in (fit_subset, *tests)]
    language_model = lineup.language_model and lineup.language_model.fingerprint
    scorers = lineup.provenance(fit_subset), language_model, [own.fingerprint() for own in candidates.values()]
    settings = digest(scorers, selector_candidates.fingerprint(), sorted(flags.items()), options.max_fit_tokens, data)
    progress = output / _PROGRESS_FOLDER / settings
    if progress.is_dir():
        logger.info("resuming the stopped run in %s", output)

    members = {name: System(members=[position]) for position, name in enumerate(names)}
    unfitted = {label: System(combiner) for label, combiner in built.items() if candidates[label].is_ready}
    fit_set = FitSet(runner, fit_subset, names, metric, progress, options.max_fit_tokens)
    logger.info("decoding %s with %d members and %d rules", fit_subset, len(members), len(unfitted))
    fit_set.decode(members | unfitted)
    fitted = fit_set.cross_validate([candidate for label, candidate in candidates.items() if label not in unfitted])
    selection, selected = fit_set.select_members(options.select_members)

    combiners = {label: built[label] for label in unfitted} | fitted
    pooling = metric.best({label: fit_set.scores[label] for label in combiners})
    selectors = fit_set.cross_validate_selectors(selector_candidates, combiners[pooling], pooling)
    if selectors:
        notes.append(f"The selectors choose from the members' own texts and the hypotheses of {pooling}.")
    choices = [*unfitted, *members, *fitted, *selectors]
    chosen = metric.best({system: fit_set.scores[system] for system in choices})  # a tie goes to the plainer
    best, speakers = (
        metric.best({name: fit_set.scores[name] for name in names}),
        references_of(runner, fit_subset).speakers,
    )
    pairs = [(system, rival) for rival in (AVERAGE, best) for system in choices if system != rival]
    leads = paired_test(metric, fit_set.statistics, pairs, speakers)
    saved = fitted | {label: built[label] for label in unfitted if candidates[label].given and built[label].has_state}
    states = {label: output / "states" / f"{file_stem(label)}.safetensors" for label in saved}
    states |= {label: output / "states" / f"{file_stem(label)}.json" for label in selectors if selectors[label].state}
    rule = pooling if chosen in selectors else chosen
    given: dict[str, Any] = {}
    if rule in candidates:
        given |= flags_of("combiner", candidates[rule].name, candidates[rule].options, states.get(rule))
    if chosen in selectors:
        given |= flags_of("selector", *selector_candidates.specs[chosen], states.get(chosen))
    recommended = Recommended(runner, names.index(chosen) if chosen in members else None, given, flags)
    recommendation = Recommendation(
        *(chosen, recommended.command(tests[0], metric_name), str(states[chosen]) if chosen in states else None),
        *(leads.get((chosen, AVERAGE)), leads.get((chosen, best)), str(output / ENSEMBLE_FILE)),
    )
    comparison = Comparison(
        metric_name=metric_name,
        members=dict(zip(names, paths, strict=True)),
        beam=runner.search.beam,
        fit_subset=fit_subset,
        fit_scores=fit_set.scores,
        recommendation=recommendation,
        selection=selection,
        tests=[],
        notes=notes + fit_set.notes,
        normalizer=lineup.options.normalizer,
        fit_speakers=len(set(speakers)),
        identities={
            name: f"revision {spec.location.revision}" if spec.location.revision else f"fingerprint {spec.fingerprint}"
            for name, spec in zip(names, lineup.specs, strict=True)
        },
    )

    systems = selected | members | unfitted | {label: System(combiner) for label, combiner in fitted.items()}
    groups: dict[Kind, Any] = {"member": members, "combiner": unfitted, "fitted": fitted}
    groups |= {"selector": selectors, "baseline": [ROVER, ORACLE]}
    kinds = {system: kind for kind, group in groups.items() for system in group}
    kinds |= {system: "selection" for system in selected if system not in kinds}
    ranked = sorted(names, key=fit_set.scores.__getitem__, reverse=not metric.lower_is_better)
    contest = Contest(runner, {own: systems[own] for own in kinds if own in systems}, selectors, pooling, progress)
    files: dict[str, str | bytes] = {ENSEMBLE_FILE: recommended.ensemble_file(output / ENSEMBLE_FILE)}
    clips: dict[tuple[str, str], bytes] = {}
    for subset in tests:
        decoded, references = contest.decode(subset, follow_references=True), references_of(runner, subset)
        scored = ScoredSubset(subset, references, decoded.hypotheses(), ranked, metrics, lineup.normalize)
        results = scored.results(kinds, metric_name, comparison.featured, decoded.seconds, *diversity_of(decoded))
        comparison.tests.append(results)
        files |= scored.hypothesis_files()
        clips |= clips_of(results, references)
    if decibels:
        rivals = replace(contest, systems={own: systems[own] for own in contest.systems if kinds[own] != "selection"})
        clean = {row.system: row.scores[metric_name] for row in comparison.tests[0].rows}
        comparison.robustness = rivals.in_noise(tests[0], decibels, metric, clean)
    comparison.signatures = {name: signature for name, own in metrics.items() if (signature := own.signature())}

    if runner.ranks.own == 0:
        provenance = lineup.provenance(fit_subset)
        for label, path in states.items():
            files[str(path.relative_to(output))] = (
                serialize_selector(selectors[label], provenance)
                if label in selectors
                else serialize(saved[label], provenance if label in fitted else None)
            )
        write_report(output, comparison, clips, files)
        shutil.rmtree(output / _PROGRESS_FOLDER, ignore_errors=True)
    return comparison


def _check_inputs(runner: Runner, fit_subset: str, tests: Sequence[str], output: Path) -> list[str]:
    """Refuse what would fail later, and return any warnings."""
    if runner.members < 2 or not tests:
        raise EnsembleError("A comparison needs at least two members in --path, and a test set.")
    if runner.search.nbest:
        raise EnsembleError("nbest would have no effect on a comparison. Leave it out.")
    require_writable(output / "report.html")
    for subset in (fit_subset, *tests):
        if not any(runner.references(runner.dataset(subset))[1]):
            raise EnsembleError(f"The subset '{subset}' has no reference texts, which a comparison needs.")
    if fit_subset not in tests:
        return []
    warning = f"{fit_subset} is both the fitting set and a test set, so fitted rules' scores on it flatter."
    logger.warning(warning)
    return [warning]
