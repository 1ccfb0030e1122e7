"""One pass of the members along a subset's references, from which any combiner can fit."""

import logging
from functools import cache
from typing import Any

import numpy as np
import torch

from ..combiners import FitData, ProfileBatch
from ..data.corruption import Corrupter
from ..data.sampled_dataset import SampledDataset
from ..decoding.engine import InputFilter, steps_along
from ..errors import EnsembleError
from .results import System
from .runner import Runner

logger = logging.getLogger(__name__)


def collect_fit_data(runner: Runner, subset: str, max_tokens: int) -> FitData:
    if max_tokens < 1:
        raise EnsembleError(f"--max-fit-tokens must be at least 1, not {max_tokens}.")
    whole = runner.dataset(subset)
    ids, references = runner.references(whole)
    if not any(references):
        raise EnsembleError(f"The subset '{subset}' has no reference texts, which fitting needs.")
    dataset = SampledDataset(whole, _draw_utterances(whole, subset, max_tokens))

    @cache
    def measure_error_rates() -> list[float]:
        alone = {str(member): System(members=[member]) for member in range(runner.members)}
        decoded = runner.decode(dataset, alone, "Decoding with each member")
        rates = [decoded.errors(name).rate for name in alone]
        logger.info("members' error rates on %s: %s", subset, ", ".join(f"{rate:.2%}" for rate in rates))
        return rates

    @cache
    def run_corrupted() -> ProfileBatch:
        return _profiles(runner, dataset, "Running corrupted members", Corrupter(runner.members))

    samples = _profiles(runner, dataset, f"Running the members on {subset}")
    return FitData(samples, ids, not runner.task.is_speech, measure_error_rates, run_corrupted)


def _draw_utterances(dataset: Any, subset: str, max_tokens: int) -> np.ndarray:
    order = np.random.default_rng(0).permutation(len(dataset))
    totals = np.cumsum([dataset.size(index)[1] for index in order])
    kept = max(1, int(np.searchsorted(totals, max_tokens, side="right")))
    if kept < len(order):
        logger.info(
            "fitting on a random sample of %s: %d of %d tokens, in %d of %d utterances (--max-fit-tokens %d)",
            *(subset, totals[kept - 1], totals[-1], kept, len(order), max_tokens),
        )
    else:
        logger.info("fitting on all of %s: %d tokens in %d utterances", subset, totals[-1], kept)
    return np.sort(order[:kept])


@torch.no_grad()
def _profiles(runner: Runner, dataset: Any, title: str, alter: InputFilter | None = None) -> ProfileBatch:
    dictionary, collected = runner.task.vocabulary.dictionary, []
    for batch in runner.batches(dataset, title, alter):
        profiler, steps = batch.encoded.start(), []
        for rows, prefixes, tokens in steps_along(
            batch.sample["target"], dictionary.pad(), dictionary.eos(), profiler.reorder
        ):
            step = ProfileBatch.from_profile(profiler.step(prefixes), tokens, batch.sample["id"][rows])
            # No member can be right about a word outside the vocabulary, and the best response is only to be vague.
            steps.append(step[step.targets != dictionary.unk()])
        collected.append(ProfileBatch.join(steps))
    return ProfileBatch.join(collected)
