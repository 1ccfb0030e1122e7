"""Settings for the fewest errors. The members run once, and every setting then only ranks what they wrote."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..combiners.state import serialize_combiner
from ..engine.engine import Engine
from ..engine.ensemble_file import SUFFIXES, format_ensemble, settings_of
from ..engine.results import System
from ..engine.words import fit_confidence, word_cues, wrong_words
from ..options import FitOptions
from ..search.drafts import context_of
from ..selection import Selector
from ..selection.building import serialize_selector
from ..support.errors import EnsembleError
from ..support.files import OutputFolder
from ..support.text import split_words
from .collecting import FitSample, pool_batches, require_matching_references
from .disputes import ConsensusSweep, collect_disputes
from .sweep import Settings, Sweep, TuningUtterance, profiles_along


@dataclass(frozen=True)
class Tuning:
    """What tuning found."""

    settings: dict[str, object]  # as written
    # Errors for each word of the references, when choosing among what that one pass found.
    before: float
    after: float


def tune(engine: Engine, system: System, subset: str, options: FitOptions, output: Path, force: bool) -> Tuning:
    """Finds the settings, and writes them as an ensemble file with any fitted states beside it."""
    if output.suffix.lower() not in SUFFIXES:
        raise EnsembleError(f"The result is an ensemble file, so name it {output.with_suffix('.yaml')}.")
    spec = engine.spec
    if len((setup := engine.setup(system)).positions) < len(engine.members):
        raise EnsembleError("A member of weight 0 is not run, so its weight cannot be tuned. Start it above 0.")
    system = replace(system, combiner=setup.combiner)  # which has the weights that views share by default
    combiner_state, selector_state = output.with_suffix(".safetensors"), output.with_suffix(".json")
    folder = OutputFolder(output.parent, "fit", force)
    folder.check(output.name)
    if system.combiner.has_state:
        folder.check(combiner_state.name)
    if system.selector is not None and system.selector.can_fit():
        folder.check(selector_state.name)
    require_matching_references(engine, subset)
    search = "consensus" if setup.is_consensus else "beam"
    found = (_tune_consensus if setup.is_consensus else _tune_beam)(engine, system, FitSample(engine, subset, options))
    given = engine.options.given_values().items()
    settings = {name: value for name, value in given if not name.startswith(("combiner", "selector", "data"))}
    settings["members"] = [member.pinned_name for member in spec.members]
    settings |= settings_of(system.combiner, "combiner") | found.settings
    settings |= {"data": engine.options.data} if any(member.tokenizer is None for member in spec.members) else {}
    files: dict[str, str | bytes] = {}
    if "combiner_weights" not in settings and system.combiner.has_state:
        settings["combiner_state"] = combiner_state
        files[combiner_state.name] = serialize_combiner(system.combiner, spec.provenance(subset, search))
    if (selector := system.selector) is not None:
        settings |= settings_of(selector, "selector")
        if selector.can_fit():
            settings["selector_state"] = selector_state
            files[selector_state.name] = serialize_selector(selector, spec.provenance(subset, search))
    folder.write(files | {output.name: format_ensemble(settings, output)})
    return replace(found, settings=settings)


def _tune_consensus(engine: Engine, system: System, sample: FitSample) -> Tuning:
    options = engine.options
    overrides = {"lm_weight": 1.0} if options.lm_path else {}  # so that it is run, even if its weight starts at 0
    batches = list(collect_disputes(engine, sample.dataset, f"Decoding {sample.name}", None, **overrides))
    sweep = ConsensusSweep(engine.setup(system, options.overridden(overrides)), batches, sample.references)
    best = sweep.run(start := Settings(_weights_of(system), None, 1.0, options.lm_weight, options.word_bonus))
    settings: dict[str, object] = {"search": "consensus", "word_confidence": sweep.word_confidence(best)}
    settings |= {"combiner_weights": best.combiner_weights} if sweep.can_reweigh else {}
    if options.lm_path:
        settings |= {"lm_weight": best.lm_weight, "word_bonus": best.word_bonus}
        settings |= {} if best.lm_weight else {"lm_path": None}
    words = _count_words(engine, sweep.references)
    return Tuning(settings, sweep.errors(start) / words, sweep.errors(best) / words)


def _tune_beam(engine: Engine, system: System, sample: FitSample) -> Tuning:
    utterances, search = _collect(engine, system, sample), engine.options
    ctc_weights = [member.ctc_weight for member in engine.members if member.has_joint_ctc]
    sweep = Sweep(utterances, system.combiner, search, has_language_model=bool(search.lm_weight))
    start = Settings(
        _weights_of(system), ctc_weights[0] if ctc_weights else None, search.lenpen, search.lm_weight, search.word_bonus
    )
    best = sweep.run(start)
    before, after = sweep.errors(start), sweep.errors(best)
    settings = {name: value for name, value in vars(best).items() if value != getattr(start, name)}
    settings |= {"combiner_weights": best.combiner_weights} if sweep.can_reweigh else {}
    if (selector := system.selector) is not None:
        before = sum(utterance.loss_of(selector(utterance.pool)) for utterance in utterances)
        if selector.can_fit():
            selector.fit(
                [utterance.pool for utterance in utterances], [utterance.reference for utterance in utterances]
            )
        after = sum(utterance.loss_of(selector(utterance.pool)) for utterance in utterances)
    cues, is_wrong = (
        np.concatenate([getattr(utterance, name) for utterance in utterances]) for name in ("word_cues", "is_wrong")
    )
    settings["word_confidence"] = fit_confidence(cues, is_wrong)
    words = _count_words(engine, [utterance.reference for utterance in utterances])
    return Tuning(settings, before / words, after / words)


def _weights_of(system: System) -> tuple[float, ...] | None:
    return None if system.combiner.weights is None else tuple(system.combiner.weights.tolist())


def _count_words(engine: Engine, references: list[str]) -> int:
    return max(1, sum(len(engine.spec.normalize(reference).split()) for reference in references))


def _collect(engine: Engine, system: System, sample: FitSample) -> list[TuningUtterance]:
    pooling, utterances = System(system.combiner, selector=system.selector or Selector()), []
    for setup, batch, found, pools in pool_batches(engine, sample.dataset, pooling, f"Decoding {sample.name}"):
        context = context_of(batch.encoded, setup.positions).cpu()
        by_utterance = profiles_along(
            batch.encoded, setup, [[hypothesis.tokens for hypothesis in nbest] for nbest in found]
        )
        for index, (row, pool, profiles) in enumerate(zip(batch.rows, pools, by_utterance, strict=True)):
            reference = sample.references[row]
            cues = word_cues(batch.encoded, setup, index, found[index][0].tokens, by_member=profiles[0][0, :, :, 0])
            is_wrong = wrong_words(reference, split_words(pool.hypotheses[0].text), setup.normalize)
            totals = [float(hypothesis.token_scores.sum()) for hypothesis in found[index]]
            utterances.append(
                TuningUtterance(pool, reference, profiles, totals, context[index : index + 1], cues, is_wrong)
            )
    return utterances
