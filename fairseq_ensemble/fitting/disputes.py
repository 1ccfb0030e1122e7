"""What is fitted under consensus search: combiners on the disputes, and weights and confidence on the texts."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch

from ..analysis.error_rates import count_errors
from ..combiners import ProfileBatch
from ..data.datasets import Dataset
from ..engine.engine import Engine
from ..engine.results import System
from ..engine.words import consensus_cues, fit_confidence, wrong_words
from ..search.consensus.deciding import DisputeScores
from ..search.consensus.disputes import against_reference
from ..search.consensus.network import ConfusionNetwork
from ..search.encoded import InputFilter
from ..search.pipeline import consensus_hypotheses, scored_networks
from ..search.setup import DecodingSetup
from ..search.words import Words, as_printed, text_of
from .sweep import Settings, coordinate_search, other_settings


class ScoredBatch(NamedTuple):
    """Some rows of a dataset, with a scored network for each."""

    rows: list[int]
    networks: list[ConfusionNetwork]
    setup: DecodingSetup


def collect_disputes(
    engine: Engine, dataset: Dataset, title: str, alter: InputFilter | None = None, **overrides: object
) -> Iterator[ScoredBatch]:
    """Runs consensus search on each batch, up to where a combiner would decide."""
    with engine.searching(System(search="consensus"), **overrides) as (setup,):
        for batch in engine.batches(dataset, title, alter, positions=setup.needed_positions):
            yield ScoredBatch(batch.rows, scored_networks(batch.encoded, setup).networks, setup)


def settled_disputes(batch: ScoredBatch, references: Sequence[str], utterances: Sequence[int]) -> ProfileBatch:
    """The disputes in which the reference prefers one alternative, with that as the true class."""
    scores, settled, targets = DisputeScores.of(batch.networks, batch.setup), [], []
    by_network = (against_reference(batch.setup, *pair)[0] for pair in zip(batch.networks, references, strict=True))
    for index, dispute in enumerate(chain(*by_network)):
        errors = np.array([alternative.errors for alternative in dispute.alternatives])
        if (errors == errors.min()).sum() == 1 and not dispute.alternatives[errors.argmin()].is_barred:
            settled.append(index)
            targets.append(int(errors.argmin()))
    of_dispute = torch.from_numpy(np.repeat(utterances, [len(network.disputes) for network in batch.networks]))
    kept = torch.tensor(settled).long()
    profiles = ProfileBatch.from_profile(scores.profile[:, kept], torch.tensor(targets), of_dispute[kept])
    return replace(profiles, context=scores.context[kept].cpu())


class ConsensusSweep:
    """Decides the same disputes under other settings, and counts the errors. `references` are by row."""

    def __init__(self, setup: DecodingSetup, batches: Sequence[ScoredBatch], references: Sequence[str]) -> None:
        self._setup = copy.copy(setup)
        self._setup.combiner = combiner = copy.deepcopy(setup.combiner)
        self._scores = DisputeScores.of([network for batch in batches for network in batch.networks], setup)
        self.references = [references[row] for batch in batches for row in batch.rows]
        self._truth = list(map(setup.normalize, self.references))
        self.can_reweigh = combiner.takes_weights and not combiner.has_state_beyond_weights
        self._decided = cache(self._decide)

    def run(self, settings: Settings) -> Settings:
        """Improves on these settings, one at a time."""
        members = len(self._setup.members)
        choices: list[int | str] = [*range(members if self.can_reweigh and members > 1 else 0)]
        choices += ["lm_weight", "word_bonus"] if self._setup.language_model else []
        return coordinate_search(settings, choices, partial(other_settings, members=members), self.errors)

    def errors(self, settings: Settings) -> int:
        """The word errors of the texts that these settings give."""
        texts = [self._setup.normalize(text_of(words)) for words in self._decided(settings)]
        return int(count_errors(self._truth, texts).errors.sum())

    def word_confidence(self, settings: Settings) -> list[float] | None:
        """Fits the chance that a word of those texts is right."""
        cues, is_wrong = [], []
        for words, reference in zip(map(as_printed, self._decided(settings)), self.references, strict=True):
            cues.append(consensus_cues(words))
            is_wrong.append(wrong_words(reference, [word.text for word in words], self._setup.normalize))
        return fit_confidence(np.concatenate(cues), np.concatenate(is_wrong))

    def _decide(self, settings: Settings) -> list[Words]:
        setup, weights = self._setup, settings.combiner_weights
        if self.can_reweigh:
            setup.combiner.weights = None if weights is None else torch.tensor(weights)
        setup.options = replace(setup.options, lm_weight=settings.lm_weight, word_bonus=settings.word_bonus)
        return [nbest[0].words or () for nbest in consensus_hypotheses(setup, self._scores)]
