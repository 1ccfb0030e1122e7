"""What is fitted under consensus search: combiners on the disputes, and weights and confidence on the texts."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch

from ..analysis.error_rates import count_errors
from ..analysis.normalizers import Normalizer
from ..combiners import Combiner, ProfileBatch
from ..data.datasets import Dataset
from ..engine.engine import Engine
from ..engine.results import System
from ..engine.words import consensus_cues, fit_confidence, wrong_words
from ..search.consensus.deciding import DisputeScores
from ..search.consensus.network import ConfusionNetwork
from ..search.encoded import InputFilter
from ..search.pipeline import consensus_hypotheses, scored_networks
from ..search.words import Words, as_printed, text_of
from .sweep import coordinate_search, other_weights


class ScoredBatch(NamedTuple):
    """Some rows of a dataset, with a network for each, and all their disputes as one profile."""

    rows: list[int]
    networks: list[ConfusionNetwork]
    scores: DisputeScores


def collect_disputes(
    engine: Engine, dataset: Dataset, title: str, alter: InputFilter | None = None
) -> Iterator[ScoredBatch]:
    """Runs consensus search on each batch, up to where a combiner would decide."""
    with engine.searching(System(search="consensus")) as (setup,):
        for batch in engine.batches(dataset, title, alter, positions=setup.needed_positions):
            networks = scored_networks(batch.encoded, setup).networks
            yield ScoredBatch(batch.rows, networks, DisputeScores.of_drafts(networks, setup))


def settled_disputes(
    batch: ScoredBatch, references: Sequence[str], utterances: Sequence[int], normalize: Normalizer
) -> ProfileBatch:
    """The disputes in which the reference prefers one alternative, with that as the true class."""
    disputes = [(row, slot) for row, network in enumerate(batch.networks) for slot in network.disputes]
    settled, targets = [], []
    for index, (row, slot) in enumerate(disputes):
        backbone = batch.networks[row].backbone
        before, after = backbone[: slot.part.start], backbone[slot.part.stop :]
        texts = [normalize(text_of([*before, *alternative.words, *after])) for alternative in slot.alternatives]
        errors = count_errors([normalize(references[row])] * len(texts), texts).errors
        if (errors == errors.min()).sum() == 1 and not slot.alternatives[errors.argmin()].is_barred:
            settled.append(index)
            targets.append(int(errors.argmin()))
    kept, of_dispute = torch.tensor(settled).long(), torch.tensor([utterances[row] for row, _ in disputes]).long()
    profiles = ProfileBatch.from_profile(batch.scores.profile[:, kept], torch.tensor(targets), of_dispute[kept])
    assert batch.scores.context is not None
    return replace(profiles, context=batch.scores.context[kept].cpu())


class ConsensusSweep:
    """Decides the same disputes under other weights, and counts the errors. `references` are by row."""

    def __init__(
        self, engine: Engine, combiner: Combiner, batches: Sequence[ScoredBatch], references: Sequence[str]
    ) -> None:
        self._setup = engine.setup(System(copy.deepcopy(combiner), search="consensus"))
        self._batches = batches
        self.references = [references[row] for batch in batches for row in batch.rows]
        self._truth = list(map(self._setup.normalize, self.references))
        self.can_reweigh = combiner.takes_weights and not combiner.has_state_beyond_weights
        self._decided = cache(self._decide)

    def run(self, weights: tuple[float, ...] | None) -> tuple[float, ...] | None:
        """Improves on these weights, one at a time."""
        members = len(self._setup.members)
        choices = range(members if self.can_reweigh and members > 1 else 0)
        return coordinate_search(weights, choices, partial(other_weights, members=members), self.errors)

    def errors(self, weights: tuple[float, ...] | None) -> int:
        """The word errors of the texts that these weights give."""
        texts = [self._setup.normalize(text_of(words)) for words in self._decided(weights)]
        return int(count_errors(self._truth, texts).errors.sum())

    def word_confidence(self, weights: tuple[float, ...] | None) -> list[float] | None:
        """Fits the chance that a word of those texts is right."""
        cues, is_wrong = [], []
        for words, reference in zip(map(as_printed, self._decided(weights)), self.references, strict=True):
            cues.append(consensus_cues(words))
            is_wrong.append(wrong_words(reference, [word.text for word in words], self._setup.normalize))
        return fit_confidence(np.concatenate(cues), np.concatenate(is_wrong))

    def _decide(self, weights: tuple[float, ...] | None) -> list[Words]:
        if self.can_reweigh:
            self._setup.combiner.weights = None if weights is None else torch.tensor(weights)
        found = (consensus_hypotheses(self._setup, batch.networks, batch.scores) for batch in self._batches)
        return [nbest[0].words or () for hypotheses in found for nbest in hypotheses]
