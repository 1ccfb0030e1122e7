"""The steps of a comparison, in order."""

import logging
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
from ...files import file_stem, require_writable, write_files
from ...flags import DEFAULT_MAX_FIT_TOKENS, as_flag
from ..results import System
from ..runner import Runner
from .candidates import Candidate, name_members, parse_candidates
from .earlier_report import files_of_earlier_report
from .fit_set import FitSet
from .passes import digest, run_pass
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
    notes = [options.note] if options.note else []
    if "bleu" in metrics and lineup.bleu_tokenizer != "13a":
        notes.append(f"BLEU uses sacreBLEU's {lineup.bleu_tokenizer} tokeniser.")
    notes += _check_inputs(runner, fit_subset, tests, output)
    paths = [member.name for member in runner.engine.members]
    names = name_members(paths, taken=[*candidates, ROVER, ORACLE])
    data = [(medium.describe_data(runner.dataset(subset)), subset) for subset in (fit_subset, *tests)]
    language_model = lineup.language_model and lineup.language_model.fingerprint
    scorers = lineup.provenance(fit_subset), language_model, [own.fingerprint() for own in candidates.values()]
    settings = digest(scorers, sorted(flags.items()), options.max_fit_tokens, data)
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

    # A tie goes to the plainer system.
    choices = [*unfitted, *members, *fitted]
    chosen = metric.best({system: fit_set.scores[system] for system in choices})
    leads = paired_bootstrap(metric, fit_set.statistics, [(system, AVERAGE) for system in choices if system != AVERAGE])
    saved = fitted | {label: built[label] for label in unfitted if candidates[label].given and built[label].has_state}
    states = {label: output / "states" / f"{file_stem(label)}.safetensors" for label in saved}
    used_paths = [paths[names.index(chosen)]] if chosen in members else paths
    command = _command(runner, used_paths, candidates.get(chosen), states.get(chosen), tests[0], metric_name, flags)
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
    groups: dict[Kind, Any] = {"member": members, "combiner": unfitted, "fitted": fitted, "baseline": [ROVER, ORACLE]}
    kinds = {system: kind for kind, group in groups.items() for system in group}
    kinds |= {system: "selection" for system in selected if system not in kinds}
    ranked = sorted(names, key=fit_set.scores.__getitem__, reverse=not metric.lower_is_better)
    scored = []
    for subset in tests:
        logger.info("decoding %s with %d systems", subset, len(systems))
        ordered = {system: systems[system] for system in kinds if system in systems}
        decoded = run_pass(runner, subset, ordered, progress, follow_references=True)
        ids, references = runner.references(runner.dataset(subset))
        scored.append(ScoredSubset(subset, ids, references, decoded, ranked, metrics, lineup.normalize))
        comparison.tests.append(scored[-1].results(kinds, metric_name, comparison.featured))

    if runner.ranks.own == 0:
        files = {output / name: content for name, content in report_files(comparison).items()}
        for label, combiner in saved.items():
            files[states[label]] = serialize(combiner, lineup.provenance(fit_subset) if label in fitted else None)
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
    require_writable(output / "report.html")
    for subset in (fit_subset, *tests):
        if not any(runner.references(runner.dataset(subset))[1]):
            raise EnsembleError(f"The subset '{subset}' has no reference texts, which a comparison needs.")
    if fit_subset not in tests:
        return []
    warning = f"{fit_subset} is both the fitting set and a test set, so fitted rules' scores on it flatter."
    logger.warning(warning)
    return [warning]


def _command(
    runner: Runner,
    paths: list[str],
    candidate: Candidate | None,
    state: Path | None,
    subset: str,
    metric_name: str,
    flags: Mapping[str, Any],
) -> str:
    given = {"task": runner.medium.task_name, "path": ":".join(paths)}
    if candidate is not None:
        given["combiner"] = candidate.name
        if state is not None:
            given["combiner_state"] = str(state)
        elif candidate.options:
            given["combiner_options"] = candidate.options
    given |= {name: value for name, value in flags.items() if not name.startswith("combiner")}
    given |= {"gen_subset": subset, "scoring": {"bleu": "sacrebleu", "chrf": "chrf"}.get(metric_name, "wer")}
    words = []
    for name, value in given.items():
        if value is not None and value is not False:
            words += [as_flag(name), *([] if value is True else [str(value)])]
    data = shlex.quote(str(runner.lineup.options.data))
    return f'fairseq-generate {data} --user-dir "$(fairseq-ensemble user-dir)" {shlex.join(words)}'
