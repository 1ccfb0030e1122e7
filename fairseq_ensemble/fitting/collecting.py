"""One pass of the members over held-out data, from which any combiner or selector can fit."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from ..analysis.error_rates import count_errors
from ..analysis.normalizers import composed
from ..combiners import FitData, ProfileBatch
from ..data.damage import MemberInputCorrupter
from ..data.datasets import Dataset, RecordingDataset, SampledDataset
from ..data.vocabulary import UNK
from ..engine.decoding import decode_systems
from ..engine.engine import Batch, Engine
from ..engine.results import System
from ..options import FitOptions
from ..search.beam.scoring import walk_profiles
from ..search.beam.search import search as beam_search
from ..search.beam.selecting import build_pools, restyle
from ..search.drafts import context_of
from ..search.encoded import InputFilter
from ..search.hypothesis import Hypotheses
from ..search.setup import DecodingSetup
from ..selection import Pool
from ..support.errors import EnsembleError
from ..support.text import split_words
from .disputes import collect_disputes, settled_disputes

logger = logging.getLogger(__name__)

_ROWS_TRIED, _MISMATCH_ERROR_RATE, _AGREEING_ERROR_RATE = 8, 0.85, 0.5


class FitSample:
    """The rows of a subset that fitting reads: all, or a random sample, and any damaged copies."""

    def __init__(self, engine: Engine, subset: str, options: FitOptions) -> None:
        self.name = engine.corpus.with_damage(subset, options.damage)
        whole = engine.subset(self.name)
        self.ids, self.references = engine.corpus.references(whole)
        if not any(self.references):
            raise EnsembleError(f"The subset '{self.name}' has no reference texts, which fitting needs.")
        self.rows = _draw_rows(whole, self.name, options.max_fit_tokens)
        self.dataset = SampledDataset(whole, self.rows)
        self.originals = (isinstance(whole, RecordingDataset) and whole.originals) or len(whole)


def require_matching_references(engine: Engine, subset: str) -> None:
    """Refuses references of which two members get almost every word wrong, while they agree with each other."""
    whole = engine.subset(subset)
    if engine.corpus.reads != "speech" or len(engine.members) < 2 or not any(engine.corpus.references(whole)[1]):
        return
    rows = np.sort(np.random.default_rng(0).permutation(len(whole))[:_ROWS_TRIED])
    systems = {str(member): System(members=[member], search="beam") for member in (len(engine.members) - 1, 0)}
    decoded = decode_systems(engine, SampledDataset(whole, rows), systems, "", beam=1)
    truth, first, second = (
        [" ".join(split_words(engine.spec.normalize(text))) for text in texts]
        for texts in (decoded.references, *decoded.hypotheses.values())
    )
    error_rate = min(count_errors(truth, first).rate, count_errors(truth, second).rate)
    if error_rate >= _MISMATCH_ERROR_RATE and any(first) and count_errors(first, second).rate < _AGREEING_ERROR_RATE:
        raise EnsembleError(
            f"The references of '{subset}' do not match the members' words or the audio: where one has '{truth[0]}', "
            f"a member writes '{first[0]}'. If only case and punctuation differ, give --normalizer basic. Otherwise "
            "check that each row has its own text."
        )


def collect_fit_data(
    engine: Engine,
    subset: str,
    options: FitOptions,
    alone: Sequence[Sequence[str]] | None = None,
    with_context: bool = False,
    search: str | None = None,
) -> FitData:
    """The profiles along the references, or at the disputes. `alone` is each member's text for each row, if known."""
    sample, normalize, members = FitSample(engine, subset, options), engine.spec.normalize, range(len(engine.members))

    @cache
    def decode_alone() -> dict[int, Sequence[str]]:
        if alone is not None:
            return {row: [texts[row] for texts in alone] for row in sample.rows.tolist()}
        systems = {str(member): System(members=[member], search=search) for member in members}
        by_member = decode_systems(engine, sample.dataset, systems, "Decoding with each member").hypotheses.values()
        return {row: texts for row, *texts in zip(sample.rows.tolist(), *by_member, strict=True)}

    @cache
    def measure_error_rates() -> list[float]:
        truth = [normalize(sample.references[row]) for row in decode_alone()]
        by_member = zip(*decode_alone().values(), strict=True)
        rates = [count_errors(truth, list(map(normalize, texts))).rate for texts in by_member]
        logger.info("members' error rates on %s: %s", sample.name, ", ".join(f"{rate:.2%}" for rate in rates))
        return rates

    @torch.no_grad()
    def along_references(title: str, alter: InputFilter | None = None) -> ProfileBatch:
        outputs, collected = {} if normalize is composed else decode_alone(), []
        for batch in engine.batches(sample.dataset, title, alter):
            steps, utterances = [], torch.tensor(batch.rows) % sample.originals  # a copy is held out with its original
            context = context_of(batch.encoded, members).cpu() if with_context else None
            targets = targets_in_style(engine, sample.dataset, batch, outputs)
            for step in walk_profiles(batch.encoded, targets, engine.options.candidates):
                profiles = ProfileBatch.from_profile(step.log_probs, step.tokens, utterances[step.rows.cpu()])
                profiles = replace(profiles, context=None if context is None else context[step.rows.cpu()])
                # No member can be right about a word outside the vocabulary, and the best response is to be vague.
                steps.append(profiles[profiles.targets != UNK])
            collected.append(ProfileBatch.join(steps))
        return ProfileBatch.join(collected)

    def at_disputes(title: str, alter: InputFilter | None = None) -> ProfileBatch:
        collected = []
        for batch in collect_disputes(engine, sample.dataset, title, alter):
            references = [sample.references[row] for row in batch.rows]
            utterances = [row % sample.originals for row in batch.rows]
            collected.append(settled_disputes(batch, references, utterances))
        if not any(map(len, collected)):
            raise EnsembleError(f"{sample.name} has no dispute that its references settle. Fit on more data.")
        return ProfileBatch.join(collected)

    collect = at_disputes if (search or engine.spec.search) == "consensus" else along_references

    @cache
    def run_corrupted() -> ProfileBatch:
        return collect("Running corrupted members", MemberInputCorrupter(len(members)))

    with engine.memo.remembering():
        samples = collect(f"Running the members on {sample.name}")
    return FitData(samples, sample.ids, engine.corpus.reads == "text", measure_error_rates, run_corrupted)


def targets_in_style(
    engine: Engine, dataset: Dataset, batch: Batch, outputs: Mapping[int, Sequence[str]]
) -> list[Tensor]:
    """The references' tokens. Under a normaliser they take the style of the members' `outputs` for each row."""
    corpus, normalize = engine.corpus, engine.spec.normalize
    if normalize is composed or not corpus.codec.is_reversible:
        return batch.references
    leading = [member.token_set is engine.spec.token_sets.leading for member in engine.members]
    by_leaders = {row: list(compress(outputs[row], leading)) for row in batch.rows}
    texts = [restyle(corpus.reference(dataset, row)[1], by_leaders[row], normalize, turn=row) for row in batch.rows]
    pairs = zip(map(corpus.tokenizer.encode, texts), batch.references, strict=True)
    return [styled.to(engine.device) if len(styled) <= engine.limits[1] else given for styled, given in pairs]


def pool_batches(
    engine: Engine, dataset: Dataset, system: System, title: str, shared: bool = False
) -> Iterator[tuple[DecodingSetup, Batch, Hypotheses, list[Pool]]]:
    """Each batch, with the hypotheses and the pools that the system's selector would choose from."""
    with engine.searching(system) as (setup,):
        for batch in engine.batches(dataset, title, shared=shared):
            prefixes = engine.prefixes(setup, batch)
            found = beam_search(batch.encoded, setup, prefixes)
            yield setup, batch, *build_pools(batch.encoded, setup, found, prefixes)


def collect_pools(engine: Engine, subset: str, system: System, options: FitOptions) -> tuple[list[Pool], list[str]]:
    """What a selector learns from: the pool that it would choose from for each utterance, and the true text."""
    sample = FitSample(engine, subset, options)
    pools: dict[int, Pool] = {}
    for _, batch, _, found in pool_batches(engine, sample.dataset, system, f"Decoding {sample.name}"):
        pools |= zip(batch.rows, found, strict=True)
    return [pools[row] for row in sorted(pools)], [sample.references[row] for row in sorted(pools)]


def fit_on_pools(engine: Engine, subset: str, system: System, options: FitOptions) -> None:
    """Fits a system's selector."""
    assert system.selector is not None
    system.selector.fit(*collect_pools(engine, subset, system, options))


def _draw_rows(dataset: Dataset, subset: str, max_tokens: int) -> np.ndarray:
    order = np.random.default_rng(0).permutation(len(dataset))
    totals = np.cumsum([dataset.size(index)[1] for index in order])
    kept = max(1, int(np.searchsorted(totals, max_tokens, side="right")))
    if kept < len(order):
        share = f"{totals[kept - 1]} of {totals[-1]} tokens, in {kept} of {len(order)} utterances"
        logger.info("fitting on a random sample of %s: %s (--max-fit-tokens %d)", subset, share, max_tokens)
    else:
        logger.info("fitting on all of %s: %d tokens in %d utterances", subset, totals[-1], kept)
    return np.sort(order[:kept])
