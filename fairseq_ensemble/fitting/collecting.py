"""One pass of the members along a subset's references, from which any combiner can fit."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..analysis.error_rates import count_errors
from ..analysis.normalizers import composed
from ..combiners import FitData, ProfileBatch
from ..data.damage import Corrupter
from ..data.sampled_dataset import SampledDataset
from ..data.speech_dataset import RecordingDataset
from ..data.vocabulary import UNK
from ..engine.engine import Batch, Runner
from ..engine.results import System
from ..errors import EnsembleError
from ..search.drafts import context_of
from ..search.encoded import InputFilter
from ..search.reference import force
from ..search.selecting import SelectingGenerator
from ..search.styling import restyle
from ..selection import Pool

logger = logging.getLogger(__name__)


def collect_fit_data(
    runner: Runner,
    subset: str,
    max_tokens: int,
    alone: Sequence[Sequence[str]] | None = None,
    with_context: bool = False,
) -> FitData:
    """`alone` is each member's own output for every row, if that is known already."""
    whole, ids, references = with_references(runner, subset, max_tokens)
    rows = draw_utterances(whole, subset, max_tokens)
    dataset, normalize = SampledDataset(whole, rows), runner.lineup.normalize
    originals = (isinstance(whole, RecordingDataset) and whole.originals) or len(whole)

    @cache
    def decode_alone() -> dict[int, Sequence[str]]:
        if alone is not None:
            return {row: [texts[row] for texts in alone] for row in rows.tolist()}
        systems = {str(member): System(members=[member]) for member in range(runner.members)}
        by_member = runner.decode(dataset, systems, "Decoding with each member").hypotheses.values()
        return {row: texts for row, *texts in zip(rows.tolist(), *by_member, strict=True)}

    @cache
    def measure_error_rates() -> list[float]:
        truth = [normalize(references[row]) for row in decode_alone()]
        by_member = zip(*decode_alone().values(), strict=True)
        rates = [count_errors(truth, list(map(normalize, texts))).rate for texts in by_member]
        logger.info("members' error rates on %s: %s", subset, ", ".join(f"{rate:.2%}" for rate in rates))
        return rates

    @torch.no_grad()
    def collect(title: str, alter: InputFilter | None = None) -> ProfileBatch:
        outputs, collected = {} if normalize is composed else decode_alone(), []
        for batch in runner.batches(dataset, title, alter):
            steps, utterances = [], torch.tensor(batch.rows) % originals  # a copy is held out with its original
            context = context_of(batch.encoded, range(runner.members)).cpu() if with_context else None
            for step in force(runner.start_profile(batch), targets_in_style(runner, dataset, batch, outputs)):
                own = ProfileBatch.from_profile(step.log_probs, step.tokens, utterances[step.sentences.cpu()])
                own = replace(own, context=None if context is None else context[step.sentences.cpu()])
                # No member can be right about a word outside the vocabulary, and the best response is to be vague.
                steps.append(own[own.targets != UNK])
            collected.append(ProfileBatch.join(steps))
        return ProfileBatch.join(collected)

    @cache
    def run_corrupted() -> ProfileBatch:
        return collect("Running corrupted members", Corrupter(runner.members))

    with runner.loaded.memo.remembering():
        samples = collect(f"Running the members on {subset}")
    return FitData(samples, ids, runner.medium.reads == "text", measure_error_rates, run_corrupted)


def targets_in_style(runner: Runner, dataset: Any, batch: Batch, outputs: Mapping[int, Sequence[str]]) -> list[Tensor]:
    """The references' tokens. Under a normaliser they take the style of the members' `outputs` for each row."""
    medium, normalize = runner.medium, runner.lineup.normalize
    if normalize is composed or not medium.can_encode_output:
        return batch.references
    leading = [member.lexicon is runner.lineup.token_sets.leading for member in runner.engine.members]
    models = {row: list(compress(outputs[row], leading)) for row in batch.rows}
    texts = [restyle(medium.reference(dataset, row)[1], models[row], normalize, turn=row) for row in batch.rows]
    styled = zip(map(medium.tokenizer.encode, texts), batch.references, strict=True)
    return [own.to(runner.device) if len(own) <= runner.limits[1] else given for own, given in styled]


def collect_pools(runner: Runner, subset: str, system: System, max_tokens: int) -> tuple[list[Pool], list[str]]:
    """What a selector learns from: the pool that it would choose from for each utterance, and the true text."""
    whole, _, references = with_references(runner, subset, max_tokens)
    pools: dict[int, Pool] = {}
    with runner.searching({"": system}) as generators:
        generator = generators[""]
        assert isinstance(generator, SelectingGenerator)
        for batch in runner.batches(
            SampledDataset(whole, draw_utterances(whole, subset, max_tokens)), f"Decoding {subset}"
        ):
            pools |= zip(batch.rows, generator.pools(batch.encoded, runner.prefixes(generator, batch))[1], strict=True)
    return [pools[row] for row in sorted(pools)], [references[row] for row in sorted(pools)]


def with_references(runner: Runner, subset: str, max_tokens: int) -> tuple[Any, list[str], list[str]]:
    if max_tokens < 1:
        raise EnsembleError(f"--max-fit-tokens must be at least 1, not {max_tokens}.")
    dataset = runner.dataset(subset)
    ids, references = runner.references(dataset)
    if not any(references):
        raise EnsembleError(f"The subset '{subset}' has no reference texts, which fitting needs.")
    return dataset, ids, references


def draw_utterances(dataset: Any, subset: str, max_tokens: int) -> np.ndarray:
    order = np.random.default_rng(0).permutation(len(dataset))
    totals = np.cumsum([dataset.size(index)[1] for index in order])
    kept = max(1, int(np.searchsorted(totals, max_tokens, side="right")))
    if kept < len(order):
        logger.info(
            "fitting on a random sample of %s: %d of %d tokens, in %d of %d utterances (--max-fit-tokens %d)",
            subset,
            totals[kept - 1],
            totals[-1],
            kept,
            len(order),
            max_tokens,
        )
    else:
        logger.info("fitting on all of %s: %d tokens in %d utterances", subset, totals[-1], kept)
    return np.sort(order[:kept])
