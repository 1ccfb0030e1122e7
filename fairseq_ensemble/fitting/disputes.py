"""What is fitted under consensus search: rules on the disputes, and weights and confidence on the texts."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from fairseq.data import FairseqDataset

from ..analysis.error_rates import count_errors
from ..analysis.normalizers import Normalizer
from ..combiners import Combiner, ProfileBatch
from ..engine.engine import Engine
from ..engine.results import System
from ..engine.words import fit_confidence, verdict_cues, wrong_words
from ..search.consensus.alignment import Stretch
from ..search.consensus.ballot import DisputeScores, ballot_of
from ..search.consensus.deciding import decide
from ..search.consensus.panel import Panel
from ..search.consensus.words import text_of
from ..search.encoded import InputFilter
from ..search.hypothesis import Hypothesis, verdicts_on
from ..support.text import split_words
from .sweep import coordinate_search, other_weights


def collect_ballots(
    engine: Engine, dataset: FairseqDataset, title: str, alter: InputFilter | None = None
) -> Iterator[tuple[list[int], DisputeScores]]:
    """Each batch's rows, with its ballot."""
    with engine.searching(System(search="consensus")) as (setup,):
        for batch in engine.batches(dataset, title, alter, positions=setup.needed_positions):
            yield batch.rows, ballot_of(batch.encoded, setup)


def settled_disputes(
    ballot: DisputeScores, references: Sequence[str], utterances: Sequence[int], normalize: Normalizer
) -> ProfileBatch:
    """The disputes in which the reference prefers one alternative, with that as the true class."""
    places, targets = [], []
    for place, (row, dispute) in enumerate(ballot.disputes):
        texts = [normalize(_with_choice(ballot.panels[row], dispute, writers[0])) for writers in dispute.alternatives]
        errors = count_errors([normalize(references[row])] * len(texts), texts).errors
        if (errors == errors.min()).sum() == 1 and ballot.is_allowed[place, errors.argmin()]:
            places.append(place)
            targets.append(int(errors.argmin()))
    kept, of_dispute = torch.tensor(places).long(), torch.tensor([utterances[row] for row, _ in ballot.disputes]).long()
    profiles = ProfileBatch.from_profile(ballot.profile[:, kept], torch.tensor(targets), of_dispute[kept])
    return replace(profiles, context=ballot.context[kept].cpu())


def _with_choice(panel: Panel, dispute: Stretch, writer: int) -> str:
    host, draft = next(iter(panel.drafts.items()))
    part = dispute.slices[host]
    return text_of([*draft[: part.start], *panel.words(dispute, writer), *draft[part.stop :]])


class ConsensusSweep:
    """Decides the same ballots under other weights, and counts the errors. `references` are by row."""

    def __init__(
        self,
        engine: Engine,
        combiner: Combiner,
        ballots: Sequence[tuple[list[int], DisputeScores]],
        references: Sequence[str],
    ) -> None:
        self._setup = engine.setup(System(copy.deepcopy(combiner), search="consensus"))
        self._ballots = [ballot for _, ballot in ballots]
        self.references = [references[row] for rows, _ in ballots for row in rows]
        self._truth = list(map(self._setup.normalize, self.references))
        self.can_reweigh = combiner.takes_weights and not set(combiner.state_dict()) - {"weights"}
        self._decided = cache(self._decide)

    def run(self, weights: tuple[float, ...] | None) -> tuple[float, ...] | None:
        """Improves on these weights, one at a time."""
        members = len(self._setup.members)
        choices = range(members if self.can_reweigh and members > 1 else 0)
        return coordinate_search(weights, choices, partial(other_weights, members=members), self.errors)

    def errors(self, weights: tuple[float, ...] | None) -> int:
        """The word errors of the texts that these weights give."""
        texts = [self._setup.normalize(text) for text, _ in self._decided(weights)]
        return int(count_errors(self._truth, texts).errors.sum())

    def word_confidence(self, weights: tuple[float, ...] | None) -> list[float] | None:
        """Fits the chance that a word of those texts is right."""
        cues, is_wrong = [], []
        for (text, found), reference in zip(self._decided(weights), self.references, strict=True):
            cues.append(verdict_cues(verdicts_on(words := split_words(text), found)))
            is_wrong.append(wrong_words(reference, words, self._setup.normalize))
        return fit_confidence(np.concatenate(cues), np.concatenate(is_wrong))

    def _decide(self, weights: tuple[float, ...] | None) -> list[tuple[str, Hypothesis]]:
        if self.can_reweigh:
            self._setup.combiner.weights = None if weights is None else torch.tensor(weights)
        found = (nbest[0] for ballot in self._ballots for nbest in decide(ballot, self._setup))
        return [(self._setup.detokenize(hypothesis.tokens), hypothesis) for hypothesis in found]
