"""The steps of a comparison, in order."""

import logging
import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...analysis.comparison import AVERAGE, ORACLE, ROVER, Comparison, Kind, Recommendation
from ...analysis.report import report_files
from ...analysis.significance import paired_bootstrap
from ...combiners import Combiner
from ...combiners.state import serialize
from ...errors import EnsembleError
from ...files import digest, file_stem, require_writable, write_files
from ...flags import DEFAULT_MAX_FIT_TOKENS, as_flag, split_paths
from ...selection.building import serialize_selector
from ..results import System
from ..runner import Runner
from .candidates import name_members, parse_candidates
from .earlier_report import files_of_earlier_report
from .fit_set import FitSet
from .passes import run_pass, run_pooling
from .pools import SelectorCandidates
from .scored_subset import ScoredSubset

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
    leads = paired_bootstrap(metric, fit_set.statistics, [(system, AVERAGE) for system in choices if system != AVERAGE])
    saved = fitted | {label: built[label] for label in unfitted if candidates[label].given and built[label].has_state}
    states = {label: output / "states" / f"{file_stem(label)}.safetensors" for label in saved}
    used_paths = [paths[names.index(chosen)]] if chosen in members else paths
    states |= {label: output / "states" / f"{file_stem(label)}.json" for label in selectors if selectors[label].state}
    rule = pooling if chosen in selectors else chosen
    given: dict[str, Any] = {}
    if rule in candidates:
        given |= _flags_of("combiner", candidates[rule].name, candidates[rule].options, states.get(rule))
    if chosen in selectors:
        given |= _flags_of("selector", *selector_candidates.specs[chosen], states.get(chosen))
    command = _command(runner, used_paths, given, tests[0], metric_name, flags)
    state_file = str(states[chosen]) if chosen in states else None
    recommendation = Recommendation(chosen, command, state_file, leads.get((chosen, AVERAGE)))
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
    )

    systems = selected | members | unfitted | {label: System(combiner) for label, combiner in fitted.items()}
    groups: dict[Kind, Any] = {"member": members, "combiner": unfitted, "fitted": fitted}
    groups |= {"selector": selectors, "baseline": [ROVER, ORACLE]}
    kinds = {system: kind for kind, group in groups.items() for system in group}
    kinds |= {system: "selection" for system in selected if system not in kinds}
    ranked = sorted(names, key=fit_set.scores.__getitem__, reverse=not metric.lower_is_better)
    scored = []
    for subset in tests:
        logger.info("decoding %s with %d systems", subset, len(systems))
        ordered = {system: systems[system] for system in kinds if system in systems}
        decoded = run_pass(runner, subset, ordered, progress, follow_references=True)
        if selectors:
            pools, seconds = run_pooling(runner, subset, combiners[pooling], pooling, progress)
            for label, selector in selectors.items():
                decoded.texts[label], decoded.seconds[label] = dict(enumerate(map(selector, pools))), seconds  # type: ignore[assignment]
        ids, references = runner.references(runner.dataset(subset))
        scored.append(ScoredSubset(subset, ids, references, decoded, ranked, metrics, lineup.normalize))
        comparison.tests.append(scored[-1].results(kinds, metric_name, comparison.featured))

    if runner.ranks.own == 0:
        files = {output / name: content for name, content in report_files(comparison).items()}
        for label, combiner in saved.items():
            files[states[label]] = serialize(combiner, lineup.provenance(fit_subset) if label in fitted else None)
        for label in selectors.keys() & states.keys():
            files[states[label]] = serialize_selector(selectors[label], lineup.provenance(fit_subset))
        for own in scored:
            files |= {output / "hypotheses" / name: content for name, content in own.hypothesis_files().items()}
        outdated = files_of_earlier_report(output) - files.keys()
        write_files(files)
        for path in outdated:
            path.unlink(missing_ok=True)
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


def _flags_of(noun: str, name: str, options: str | None, state: Path | None) -> dict[str, Any]:
    return {noun: name} | ({f"{noun}_options": options} if state is None else {f"{noun}_state": state})


def _command(
    runner: Runner, paths: list[str], chosen: Mapping[str, Any], subset: str, metric_name: str, flags: Mapping[str, Any]
) -> str:
    given = {"task": runner.medium.task_name, "path": ":".join(paths), **chosen}
    given |= {name: value for name, value in flags.items() if not name.startswith(("combiner", "selector"))}
    data = runner.lineup.options.data
    if len(paths) < runner.members:  # one member, so what is given for each is cut to its own
        position = [member.name for member in runner.engine.members].index(paths[0])
        own = runner.lineup.specs[position].options
        entries = split_paths(given.pop("member_tokenizers", None))
        kept = os.pathsep.join([*entries[position : position + 1], *entries[runner.members :]])
        given |= {"source_lang": own.source_lang, "member_tokenizers": (kept.strip(os.pathsep) and kept) or None}
        given |= {} if runner.lineup.language_model else {"candidates": None}
        data = own.data
    given |= {"gen_subset": subset, "scoring": {"bleu": "sacrebleu", "chrf": "chrf"}.get(metric_name, "wer")}
    words = []
    for name, value in given.items():
        if value is not None and value is not False:
            words += [as_flag(name), *([] if value is True else [str(value)])]
    return f'fairseq-generate {shlex.quote(str(data))} --user-dir "$(fairseq-ensemble user-dir)" {shlex.join(words)}'
