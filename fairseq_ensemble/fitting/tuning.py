"""Settings for the fewest errors. One pass finds a pool for each utterance, and every setting then only ranks those."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..combiners.state import serialize
from ..data.sampled_dataset import SampledDataset
from ..engine.engine import Runner
from ..engine.ensemble_file import SUFFIXES, format_ensemble, pinned, settings_of
from ..engine.inputs import cues_of_words
from ..engine.results import System
from ..engine.words import fit_confidence, wrong_words
from ..errors import EnsembleError
from ..files import OutputFolder
from ..search.drafts import context_of
from ..search.selecting import SelectingGenerator
from ..selection import Selector
from ..selection.building import serialize_selector
from ..text import split_words
from .collecting import draw_utterances, with_references
from .sweep import Case, Settings, Sweep, profiles_along

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tuning:
    settings: dict[str, Any]  # as written
    # Errors for each word of the references, when choosing among the pools.
    before: float
    after: float


def tune(
    runner: Runner,
    system: System,
    subset: str,
    damage: str | None,
    max_tokens: int,
    flags: Mapping[str, Any],
    output: Path,
    force: bool,
) -> Tuning:
    """`flags` are the ones that the members were loaded with."""
    if output.suffix.lower() not in SUFFIXES:
        raise EnsembleError(f"The result is an ensemble file, so name it {output.with_suffix('.yaml')}.")
    lineup, search = runner.lineup, runner.search
    if len(runner.rule(system).members) < runner.members:
        raise EnsembleError("A member of weight 0 is not run, so its weight cannot be tuned. Start it above 0.")
    combiner_state, selector_state = output.with_suffix(".safetensors"), output.with_suffix(".json")
    folder = OutputFolder(output.parent, "fit", force)
    folder.check(output.name)
    if system.combiner.has_state:
        folder.check(combiner_state.name)
    if system.selector is not None and system.selector.can_fit():
        folder.check(selector_state.name)
    cases = _collect(runner, system, runner.with_damage(subset, damage), max_tokens)
    shares = [member.ctc_weight for member in runner.engine.members if member.spec.has_decoder and member.ctc_weight]
    sweep = Sweep(cases, system.combiner, search, has_language_model=bool(search.lm_weight))
    weights = system.combiner.weights
    start = Settings(
        combiner_weights=None if weights is None else tuple(weights.tolist()),
        joint_ctc_weight=shares[0] if shares else None,
        lenpen=search.lenpen,
        lm_weight=search.lm_weight,
        word_bonus=search.word_bonus,
    )
    best = sweep.run(start)
    before, after = sweep.errors(start), sweep.errors(best)
    settings = {"members": [pinned(spec.location) for spec in lineup.specs]} | settings_of(system.combiner, "combiner")
    settings |= {name: value for name, value in flags.items() if not name.startswith(("combiner", "selector"))}
    settings |= {name: value for name, value in vars(best).items() if value != getattr(start, name)}
    settings |= {"data": lineup.options.data} if any(spec.tokenizer is None for spec in lineup.specs) else {}
    files: dict[str, str | bytes] = {}
    if sweep.can_reweigh:
        settings["combiner_weights"] = best.combiner_weights
    elif system.combiner.has_state:
        settings["combiner_state"] = combiner_state
        files[combiner_state.name] = serialize(system.combiner, lineup.provenance(subset))
    selector: Any = system.selector
    if selector is not None:
        settings |= settings_of(selector, "selector")
        before = sum(case.loss_of(selector(case.pool)) for case in cases)
        if selector.can_fit():
            selector.fit([case.pool for case in cases], [case.reference for case in cases])
            settings["selector_state"] = selector_state
            files[selector_state.name] = serialize_selector(selector, lineup.provenance(subset))
        after = sum(case.loss_of(selector(case.pool)) for case in cases)
    cues, is_wrong = (np.concatenate([getattr(case, name) for case in cases]) for name in ("word_cues", "is_wrong"))
    settings["word_confidence"] = fit_confidence(cues, is_wrong)
    folder.write(files | {output.name: format_ensemble(settings, output)})
    words = max(1, sum(len(lineup.normalize(case.reference).split()) for case in cases))
    return Tuning(settings, before / words, after / words)


def _collect(runner: Runner, system: System, subset: str, max_tokens: int) -> list[Case]:
    whole, _, references = with_references(runner, subset, max_tokens)
    dataset, cases = SampledDataset(whole, draw_utterances(whole, subset, max_tokens)), []
    with runner.searching({"": System(system.combiner, selector=system.selector or Selector())}) as generators:
        generator = generators[""]
        assert isinstance(generator, SelectingGenerator)
        for batch in runner.batches(dataset, f"Decoding {subset}"):
            found, pools = generator.pools(batch.encoded, runner.prefixes(generator, batch))
            context = context_of(batch.encoded, generator.rule.members).cpu()
            along = profiles_along(batch.encoded, generator.rule, [[own.tokens for own in pool] for pool in found])
            for place, (row, pool, profiles) in enumerate(zip(batch.rows, pools, along, strict=True)):
                by_member = profiles[0][0, :, :, 0]
                cues = cues_of_words(runner, generator, batch.encoded, place, found[place][0].tokens, by_member)
                is_wrong = wrong_words(references[row], split_words(pool.hypotheses[0].text), runner.lineup.normalize)
                totals = [float(own.token_scores.sum()) for own in found[place]]
                cases.append(Case(pool, references[row], profiles, totals, context[place : place + 1], cues, is_wrong))
    return cases
