"""Loaded members at work: batches in, and each system's hypotheses out."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from fairseq.data.data_utils import numpy_seed
from torch import Tensor

from ..corpora import Speech
from ..data.damage import Damage, parse_damages
from ..errors import EnsembleError
from ..flags import as_flag
from ..options.ensemble import search_overrides
from ..progress import track
from ..search.combined import Rule
from ..search.encoded import Encoded, InputFilter, ProfileDecoder
from ..search.generator import EnsembleGenerator, warn_of_cut_outputs
from ..search.hypothesis import Hypotheses
from ..search.reference import unpad
from ..selection import ScoredText
from .loading import LoadedMembers
from .ranks import Ranks
from .results import Decoded, System

_DEFAULT_MAX_TOKENS = 12_000  # as in fairseq-generate
_FEWEST_SYSTEMS_TO_SHARE = 6
_ONLY_IN_FAIRSEQS_COMMANDS = {
    "score_reference": "From Python, call Ensemble.score.",
    "print_alignment": "Results here have no alignments.",
    "constraints": "fairseq-interactive reads them from its input.",
}


@dataclass
class Batch:
    rows: list[int]  # in the dataset
    targets: Tensor | None  # the references' tokens, padded
    encoded: Encoded
    encoding_seconds: float

    @property
    def references(self) -> list[Tensor]:
        assert self.targets is not None
        return unpad(self.targets)


@dataclass
class BatchOutput:
    """What one system found in one batch."""

    hypotheses: Hypotheses
    texts: list[str]  # of the best
    seconds: float
    nbest: list[tuple[ScoredText, ...]]  # empty ones, unless they were asked for


class Runner:
    def __init__(self, loaded: LoadedMembers, ranks: Ranks) -> None:
        self.loaded, self.ranks = loaded, ranks
        self.lineup, self.engine, self.device = loaded.lineup, loaded.engine, loaded.device
        self.medium, options = self.lineup.medium, self.lineup.options
        self.search = options.search
        self._datasets: dict[str, Any] = {}
        self._max_tokens = options.max_tokens or (None if options.batch_size else _DEFAULT_MAX_TOKENS)
        self._batch_size = options.batch_size or self.medium.most_sentences
        own = [member.limits for member in self.engine.members]
        leading = [member.limits for member in self.engine.members if member.lexicon is self.lineup.token_sets.leading]
        longest = options.max_source_positions or self.medium.longest_source
        stated = (
            min(filter(None, [longest, *(limits.source for limits in own)])),
            min(filter(None, [options.max_target_positions, *(limits.target for limits in leading)])),
        )
        self.limits = self.medium.limits_in_batches(stated, self._max_tokens)

    @property
    def members(self) -> int:
        return len(self.engine.members)

    def dataset(self, subset: str) -> Any:
        if not self.lineup.options.data:
            raise EnsembleError(f"The subset '{subset}' is in a data folder: give it to Ensemble.load as data=.")
        if subset not in self._datasets:
            dataset = self.medium.dataset(subset)
            self.plan_batches(dataset)  # refuses rows that are too long, before any work starts
            self._datasets[subset] = dataset
        return self._datasets[subset]

    def with_damage(self, subset: str, damage: str | None) -> str:
        """The name of a subset that holds these rows, and then a damaged copy of each. The kinds take turns."""
        if damage is None:
            return subset
        return self.add_damaged(f"{subset} with {damage} damage", subset, parse_damages(damage), keeps_originals=True)

    def add_damaged(self, name: str, subset: str, damages: Sequence[Damage], keeps_originals: bool) -> str:
        if not isinstance(self.medium, Speech):
            raise EnsembleError("Noise and other damage are for speech, and these members read text.")
        self._datasets[name] = self.medium.damaged(self.dataset(subset), damages, keeps_originals)
        return name

    def references(self, dataset: Any) -> tuple[list[str], list[str]]:
        """The ids and the true texts of a dataset's rows."""
        pairs = [self.medium.reference(dataset, row) for row in sorted(dataset.ordered_indices().tolist())]
        return [name for name, _ in pairs], [text for _, text in pairs]

    def plan_batches(self, dataset: Any) -> list[Any]:
        if not len(dataset):
            return []
        with numpy_seed(1):
            rows = dataset.ordered_indices()
        if too_long := dataset.filter_indices_by_size(rows, self.limits)[1]:
            raise EnsembleError(self.medium.explain_too_long(dataset, min(too_long), self.limits))
        return list(dataset.batch_by_size(rows, self._max_tokens, self._batch_size))

    def batches(
        self,
        dataset: Any,
        title: str = "",
        alter: InputFilter | None = None,
        shared: bool = False,
        members: Collection[int] | None = None,
    ) -> Iterator[Batch]:
        """Each batch with the members' encoder output, for any number of systems. `shared`: this rank's only."""
        planned = self.plan_batches(dataset)
        own = planned[self.ranks.own :: self.ranks.count] if shared else planned
        for rows in track(own, title if self.ranks.own == 0 else ""):
            sample, started = dataset.collater([dataset[int(row)] for row in rows]), self._now()
            sources = self.medium.sources(sample)
            sources.lengths = sources.lengths.to(self.device)
            targets = None if sample.get("target") is None else sample["target"].to(self.device)
            encoded = self.engine.encode(sources, alter, members)
            yield Batch(sample["id"].tolist(), targets, encoded, self._now() - started)

    def start_profile(self, batch: Batch) -> ProfileDecoder:
        """All the members, for one text of each row."""
        return batch.encoded.start(candidates=self.search.candidates)

    def rule(self, system: System) -> Rule:
        return self.loaded.rule(system.combiner, system.members, self.search)

    def generators(self, systems: Mapping[str, System], **overrides: Any) -> dict[str, EnsembleGenerator]:
        search = replace(self.search, **search_overrides(overrides))
        for name, remedy in _ONLY_IN_FAIRSEQS_COMMANDS.items():
            if getattr(search, name):
                raise EnsembleError(f"{as_flag(name)} belongs to fairseq's own commands. {remedy}")
        self.medium.check_search(search)
        if (search.nbest or 0) > search.beam:
            raise EnsembleError(f"--nbest {search.nbest} needs a --beam at least as wide, and that is {search.beam}.")
        return {name: self.loaded.generator(system, search, bool(search.nbest)) for name, system in systems.items()}

    @contextmanager
    def searching(self, systems: Mapping[str, System], **overrides: Any) -> Iterator[dict[str, EnsembleGenerator]]:
        """The generators for one pass, which ends with one warning for all the outputs that were cut."""
        generators = self.generators(systems, **overrides)
        with torch.random.fork_rng(enabled=(seed := self.lineup.options.seed) is not None):
            if seed is not None:
                torch.manual_seed(seed)
            yield generators
        warn_of_cut_outputs(sum(generator.outputs_at_limit for generator in generators.values()))

    def find(self, generator: EnsembleGenerator, batch: Batch) -> BatchOutput:
        started = self._now()
        hypotheses = generator.search(batch.encoded, self.prefixes(generator, batch))
        texts = [self.medium.detokenize(n_best[0].tokens, generator.lexicon) for n_best in hypotheses]
        listed = [
            tuple(own.scored for own in n_best[: generator.options.nbest or 0] if own.scored) for n_best in hypotheses
        ]
        return BatchOutput(hypotheses, texts, self._now() - started, listed)

    def prefixes(self, generator: EnsembleGenerator, batch: Batch) -> Tensor | None:
        prefixes = self.medium.prefixes(batch.targets, generator.options.prefix_size, batch.encoded.sources)
        if prefixes is not None:
            self.lineup.token_sets.require_leading(generator.lexicon, "A forced start")
        return prefixes

    def find_texts(
        self, generators: Mapping[str, EnsembleGenerator], batch: Batch
    ) -> tuple[dict[str, list[str]], dict[str, float]]:
        """Each system's texts, and its seconds. Systems that shared their members' steps have none of their own."""
        texts, seconds = {}, {}
        sharing = {name: generator for name, generator in generators.items() if generator.can_share_steps}
        if len(sharing) >= _FEWEST_SYSTEMS_TO_SHARE:
            outputs = EnsembleGenerator.search_together(list(sharing.values()), batch.encoded)
            texts = {name: list(map(self.medium.detokenize, own)) for name, own in zip(sharing, outputs, strict=True)}
        for name, generator in generators.items():
            if name not in texts:
                found = self.find(generator, batch)
                texts[name] = found.texts
                # The encoders ran once for all, and each system is charged for its members' share.
                by_member = batch.encoded.seconds
                share = sum(by_member[member] for member in generator.needed_members) / sum(by_member.values())
                seconds[name] = found.seconds + share * batch.encoding_seconds
        return {name: texts[name] for name in generators}, seconds

    def decode(
        self,
        dataset: Any,
        systems: Mapping[str, System],
        title: str,
        alter: InputFilter | None = None,
        **overrides: Any,
    ) -> Decoded:
        by_row: list[tuple[int, list[tuple[str, tuple[ScoredText, ...]]]]] = []
        with self.searching(systems, **overrides) as generators:
            members = {member for generator in generators.values() for member in generator.needed_members}
            lists_nbest = any(generator.options.nbest for generator in generators.values())
            for batch in self.batches(dataset, title, alter, shared=True, members=members):
                if lists_nbest:
                    outputs = [self.find(generator, batch) for generator in generators.values()]
                    found = [list(zip(own.texts, own.nbest, strict=True)) for own in outputs]
                else:
                    found = [[(text, ()) for text in own] for own in self.find_texts(generators, batch)[0].values()]
                by_row += [(row, own) for row, *own in zip(batch.rows, *found, strict=True)]
        ordered = [own for _, own in sorted(self.ranks.gather(by_row), key=lambda item: item[0])]
        hypotheses = {name: [own[column][0] for own in ordered] for column, name in enumerate(systems)}
        nbest = {name: [own[column][1] for own in ordered] for column, name in enumerate(systems) if lists_nbest}
        return Decoded(*self.references(dataset), hypotheses, self.lineup.normalize, nbest)

    def _now(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return time.perf_counter()
