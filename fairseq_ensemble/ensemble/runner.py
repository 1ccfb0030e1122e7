"""Loaded members at work: batches in, and each system's hypotheses out."""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from fairseq import utils
from torch import Tensor

from ..decoding.combined import Rule
from ..decoding.engine import Encoded, InputFilter
from ..decoding.generator import warn_of_cut_outputs
from ..errors import EnsembleError
from ..progress import track
from ..tasks.base import EnsembleTask
from .ranks import Ranks
from .results import Decoded, Result, System

_DEFAULT_MAX_TOKENS = 12_000  # as in fairseq-generate


@dataclass
class Batch:
    rows: list[int]  # in the dataset
    sample: dict[str, Any]
    encoded: Encoded
    encoding_seconds: float


@dataclass
class Found:
    """One system's best hypotheses for one batch."""

    results: list[Result]
    tokens: list[Tensor]
    seconds: float


class Runner:
    def __init__(
        self,
        task: EnsembleTask,
        models: list[Any],
        search: Any,
        max_tokens: int | None,
        batch_size: int | None,
        ranks: Ranks,
    ) -> None:
        self.task = task
        self.search = search
        self.ranks = ranks
        self.engine = task.build_engine(models, range(len(models)))
        self.device = next(models[0].parameters()).device
        self._language_model = task.load_language_model(like=models[0])
        self._max_tokens = max_tokens or (None if batch_size else _DEFAULT_MAX_TOKENS)
        self._batch_size = batch_size
        limits = [model.max_positions() for model in models]
        self.max_positions = utils.resolve_max_positions(task.max_positions(), *limits)
        self.max_frames = min(self.max_positions[0], self._max_tokens or self.max_positions[0])

    @property
    def members(self) -> int:
        return len(self.engine.members)

    def dataset(self, subset: str) -> Any:
        if not self.task.cfg.data:
            raise EnsembleError(f"The subset '{subset}' is in a data folder: give it to Ensemble.load as data=.")
        if subset not in self.task.datasets:
            self.task.load_dataset(subset)
            self._iterator(self.task.dataset(subset))  # refuses rows that are too long, before any work starts
        return self.task.dataset(subset)

    def references(self, dataset: Any) -> tuple[list[str], list[str]]:
        """The ids and the true texts of a dataset's rows."""
        pairs = [self.task.reference(dataset, row) for row in sorted(dataset.ordered_indices().tolist())]
        return [name for name, _ in pairs], [text for _, text in pairs]

    def _iterator(self, dataset: Any, shared: bool = False) -> Any:
        shard = {"num_shards": self.ranks.count, "shard_id": self.ranks.own} if shared else {}
        limits = {
            "max_tokens": self._max_tokens,
            "max_sentences": self._batch_size,
            "max_positions": self.max_positions,
        }
        return self.task.get_batch_iterator(dataset, disable_iterator_cache=True, **limits, **shard)

    def batches(
        self,
        dataset: Any,
        title: str,
        alter: InputFilter | None = None,
        shared: bool = False,
        members: Collection[int] | None = None,
    ) -> Iterator[Batch]:
        """Each batch with the members' encoder output, for any number of systems. `shared`: this rank's only."""
        for sample in track(
            self._iterator(dataset, shared).next_epoch_itr(shuffle=False), title * (self.ranks.own == 0)
        ):
            if not sample:  # fairseq pads the shorter shards
                continue
            started = self._now()
            sample = utils.move_to_cuda(sample, self.device) if self.device.type == "cuda" else sample
            source = sample["net_input"]
            encoded = self.engine.encode(source["src_tokens"], source["src_lengths"], alter, members)
            yield Batch(sample["id"].tolist(), sample, encoded, self._now() - started)

    def rule(self, system: System, search: Any = None) -> Rule:
        members = range(self.members) if system.members is None else system.members
        if not members or len(set(members)) < len(members) or not set(members) <= set(range(self.members)):
            raise EnsembleError(f"A system's members are distinct positions below {self.members}, not {list(members)}.")
        system.combiner.check_member_count(len(members))
        return self.task.build_rule(system.combiner, members, search or self.search, self._language_model)

    def generators(self, systems: Mapping[str, System], **overrides: Any) -> dict[str, Any]:
        search = replace(self.search, **overrides)
        if search.score_reference:
            raise EnsembleError("score_reference belongs to fairseq-generate. From Python, call Ensemble.score.")
        return {
            name: self.task.build_search(self.engine, self.rule(system, search), search)
            for name, system in systems.items()
        }

    @contextmanager
    def searching(self, systems: Mapping[str, System], **overrides: Any) -> Iterator[dict[str, Any]]:
        """The generators for one pass, which ends with one warning for all the outputs that were cut."""
        generators = self.generators(systems, **overrides)
        for generator in generators.values():
            generator.warns_of_each_batch = False
        yield generators
        warn_of_cut_outputs(sum(generator.outputs_at_limit for generator in generators.values()))

    def find(self, generator: Any, batch: Batch) -> Found:
        started, targets = self._now(), batch.sample.get("target")
        prefixes = targets[:, : self.search.prefix_size] if self.search.prefix_size and targets is not None else None
        best = [
            hypotheses[0] for hypotheses in generator.search_from(batch.encoded, batch.sample, prefix_tokens=prefixes)
        ]
        results = [Result(self.task.detokenize(found["tokens"]), float(found["score"])) for found in best]
        return Found(results, [found["tokens"] for found in best], self._now() - started)

    def decode(self, dataset: Any, systems: Mapping[str, System], title: str, **overrides: Any) -> Decoded:
        by_row: list[tuple[int, list[str]]] = []
        with self.searching(systems, **overrides) as generators:
            members = {member for generator in generators.values() for member in generator.rule.members}
            for batch in self.batches(dataset, title, shared=True, members=members):
                found = [self.find(generator, batch).results for generator in generators.values()]
                by_row += [(row, [best.text for best in own]) for row, *own in zip(batch.rows, *found, strict=True)]
        by_row = sorted(self.ranks.gather(by_row))
        hypotheses = {name: [texts[column] for _, texts in by_row] for column, name in enumerate(systems)}
        return Decoded(*self.references(dataset), hypotheses)

    def _now(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return time.perf_counter()
