"""The engine: an ensemble's loaded members, which turn batches into encoder outputs, and systems into setups."""

import logging
import time
from argparse import Namespace
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..data.datasets import Dataset
from ..data.vocabulary import PAD
from ..members import Member
from ..members.groups import build_group, build_groups
from ..members.member import EncoderCache, GroupRunner, is_fairseq_model
from ..options import Options
from ..runtime.machine import adapt_threads, sharing_cores, with_float64
from ..search.beam.search import warn_of_cut_outputs
from ..search.encoded import Encoded, InputFilter, encode
from ..search.languages import find_languages, language_identifier
from ..search.setup import DecodingSetup
from ..search.sources import Sources
from ..support.arguments import as_flag
from ..support.errors import EnsembleError
from ..support.hub import without_commit
from ..support.progress import track
from .devices import Ranks, explaining_full_gpu, load_model, log_precision, require_cpu_for_int8
from .results import System
from .spec import EnsembleSpec

logger = logging.getLogger(__name__)

_DEFAULT_MAX_TOKENS = 12_000  # as in fairseq-generate
_MAX_TOKENS_WITH_CONSENSUS = 6000  # on a CPU, where more saves no time, and each frame keeps a CTC vocabulary
_ONLY_IN_FAIRSEQS_COMMANDS = {
    "score_reference": "From Python, call Ensemble.score.",
    "print_alignment": "Results here have no alignments.",
    "constraints": "fairseq-interactive reads them from its input.",
}


@dataclass
class Batch:
    """Some rows of a dataset, with the members' encoder output."""

    rows: list[int]
    targets: Tensor | None  # the references' tokens, padded
    encoded: Encoded
    encoding_seconds: float = 0.0

    @property
    def references(self) -> list[Tensor]:
        """Each row's reference tokens, without padding."""
        assert self.targets is not None
        return [row[row != PAD] for row in self.targets]


class Engine:
    """Runs a spec's members, given their loaded `models`. `used` are the positions to run, by default all."""

    def __init__(
        self,
        spec: EnsembleSpec,
        models: Sequence[nn.Module],
        used: Sequence[int] | None = None,
        ranks: Ranks | None = None,
    ) -> None:
        self.spec, self.options, self.corpus = spec, spec.options, spec.corpus
        self.ranks, self.memo = ranks or Ranks(), EncoderCache()
        self._abstentions_logged: set[tuple[str, str | None]] = set()
        token_sets, orders, options = spec.token_sets.token_sets, spec.token_sets.orders, spec.options
        self.members = [
            Member(
                member, models[position], token_sets[position], spec.ctc_weights[position], orders[position], self.memo
            )
            for position, member in enumerate(spec.members)
        ]
        self.device = with_float64(self.members[0].device)  # the search's
        require_cpu_for_int8(self.members[0].device, options)  # fairseq's commands move the members after they load
        log_precision(self.members, options)
        self.groups = build_groups(self.members, range(len(models)) if used is None else used, options)
        self.language_model: GroupRunner | None = None
        if (language_model := spec.language_model) is not None:
            model = _prepared(load_model(language_model, self.device), options)
            self.language_model = build_group(Member(language_model, model, token_sets[-1], target_order=orders[-1]))
            if not options.lm_weight:
                logger.warning("--lm-path has no effect while --lm-weight is 0, unless that is being fitted.")
        is_small = (
            spec.search == "consensus" and self.device.type == "cpu" and "max_source_positions" not in options.given
        )
        usual = _MAX_TOKENS_WITH_CONSENSUS if is_small else _DEFAULT_MAX_TOKENS
        self._max_tokens = options.max_tokens or (None if options.batch_size else usual)
        self.limits = self.corpus.limits_in_batches(self._stated_limits(), self._max_tokens)

    @classmethod
    def load(cls, spec: EnsembleSpec, devices: Sequence[torch.device], ranks: Ranks | None = None) -> "Engine":
        """Loads the members. Neighbours in `--path` share a device, so that they can still be stacked."""
        distinct = list(dict.fromkeys(map(spec.model_of, spec.members)))  # views share their model's weights
        # Models are built with random weights before theirs load, which must not move the program's random state.
        gpus = [device for device in devices if device.type == "cuda"]
        with torch.random.fork_rng(gpus), sharing_cores(), explaining_full_gpu(), ThreadPoolExecutor(1) as background:
            if not spec.options.language and len({member.traits.languages for member in distinct} - {None}) > 1:
                background.submit(language_identifier)  # which takes as long to unpack as the members do to load
            models = {
                member: _prepared(load_model(member, devices[index * len(devices) // len(distinct)]), spec.options)
                for index, member in enumerate(distinct)
            }
            return cls(spec, [models[spec.model_of(member)] for member in spec.members], ranks=ranks)

    def setup(self, system: System, options: Options | None = None, lists_scores: bool = False) -> DecodingSetup:
        """A system, ready to search under these options, or else the ensemble's own."""
        options, count = options or self.options, len(self.members)
        positions = range(count) if system.members is None else system.members
        if not positions or len(set(positions)) < len(positions) or not set(positions) <= set(range(count)):
            raise EnsembleError(f"A system's members are distinct positions below {count}, not {list(positions)}.")
        if len(positions) < count:
            options = replace(options, word_confidence=None)  # which was fitted for them all
        if options.lm_weight and self.language_model is None:
            raise EnsembleError("--lm-weight would have no effect without --lm-path. Give both, or neither.")
        if options.candidates and not self.spec.token_sets.has_followers:
            raise EnsembleError("--candidates would have no effect: all the members have the same tokens.")
        search = system.search or self.spec.search_under(options, system.selector is not None)
        if search == "consensus":
            options.require_suitable_for_consensus(self.corpus.reads, system.selector is not None)
        elif search != "beam":
            raise EnsembleError(f"Unknown search '{search}'. Choose from: beam, consensus.")
        return DecodingSetup(
            self.members,
            positions,
            system.combiner,
            options,
            language_model=self.language_model if options.lm_weight else None,
            selector=system.selector,
            terms=system.terms or self.spec.terms,
            proposers=system.proposers,
            outside_systems=self.corpus.outside_systems,
            lists_scores=lists_scores,
            search=search,
            normalize=self.spec.normalize,
            detokenize=self.corpus.codec.detokenize,
        )

    @contextmanager
    def searching(self, *systems: System, **overrides: object) -> Iterator[list[DecodingSetup]]:
        """The systems' setups for one pass over data, which ends with one warning for all outputs that were cut."""
        options = self.options.with_search(overrides)
        for name, remedy in _ONLY_IN_FAIRSEQS_COMMANDS.items():
            if getattr(options, name):
                raise EnsembleError(f"{as_flag(name)} belongs to fairseq's own commands. {remedy}")
        self.corpus.check_search(options)
        setups = [self.setup(system, options, lists_scores=bool(options.nbest)) for system in systems]
        if (options.nbest or 0) > options.beam and not all(setup.is_consensus for setup in setups):
            raise EnsembleError(f"--nbest {options.nbest} needs a --beam at least as wide, and that is {options.beam}.")
        with torch.random.fork_rng(enabled=options.seed is not None), explaining_full_gpu():
            if options.seed is not None:
                torch.manual_seed(options.seed)
            yield setups
        warn_of_cut_outputs(sum(setup.outputs_at_limit for setup in setups))

    def subset(self, name: str) -> Dataset:
        """A subset of the data folder. Rows that are too long are refused here, before any work starts."""
        self.plan_batches(dataset := self.corpus.subset(name))
        return dataset

    def plan_batches(self, dataset: Dataset) -> list[np.ndarray]:
        """The rows of each batch. It refuses a row beyond the limits."""
        if not len(dataset):
            return []
        rows = self.corpus.ordered_rows(dataset)
        if too_long := dataset.filter_indices_by_size(rows, self.limits)[1]:
            raise EnsembleError(self.corpus.explain_too_long(dataset, min(too_long), self.limits))
        max_sentences = self.options.batch_size or self.corpus.max_sentences
        return list(dataset.batch_by_size(rows, self._max_tokens, max_sentences))

    def batches(
        self,
        dataset: Dataset,
        title: str = "",
        alter: InputFilter | None = None,
        shared: bool = False,
        positions: Collection[int] | None = None,
        only: int | None = None,
    ) -> Iterator[Batch]:
        """Each batch, encoded by the members at these positions or by all.

        With `shared`, only this rank's batches. `only` is the one row to take.
        """
        planned = self.plan_batches(dataset) if only is None else [np.array([only])]
        planned = planned[self.ranks.rank :: self.ranks.count] if shared else planned
        with sharing_cores(), explaining_full_gpu():
            for rows in track(planned, title if self.ranks.rank == 0 else ""):
                adapt_threads()
                sample, started = dataset.collater([dataset[int(row)] for row in rows]), self.now()
                sources = self.corpus.sources(sample)
                sources.lengths = sources.lengths.to(self.device)
                targets = None if sample.get("target") is None else sample["target"].to(self.device)
                yield Batch(
                    sample["id"].tolist(), targets, self.encode(sources, positions, alter), self.now() - started
                )

    def encode(
        self, sources: Sources, positions: Collection[int] | None = None, alter: InputFilter | None = None
    ) -> Encoded:
        """Runs the encoders on one batch, and finds its languages."""
        for group in self.groups:
            group.begin_batch()
        encoded = encode(self.members, self.groups, sources, positions, alter)
        find_languages(encoded, self.options.language)
        for member, language in product(encoded.members, dict.fromkeys(encoded.languages)):
            if not member.spec.knows(language) and (member.name, language) not in self._abstentions_logged:
                self._abstentions_logged.add((member.name, language))
                logger.info(
                    "%s does not know the language '%s'. Members that do decide.", without_commit(member.name), language
                )
        return encoded

    def prefixes(self, setup: DecodingSetup, batch: Batch) -> Tensor | None:
        """What the options force each of a batch's outputs to start with."""
        prefixes = self.corpus.prefixes(batch.targets, setup.options.prefix_size, batch.encoded.sources)
        if prefixes is not None:
            self.spec.token_sets.require_leading(setup.token_set, "A forced start")
        return prefixes

    def now(self) -> float:
        """The time, once the device has done its work."""
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return time.perf_counter()

    def _stated_limits(self) -> tuple[int, int]:
        sources = [member.limits.source for member in self.members]
        targets = [member.limits.target for member in self.members if member.token_set is self.spec.token_sets.leading]
        longest = self.options.max_source_positions or self.corpus.longest_source
        return min(filter(None, [longest, *sources])), min(filter(None, [self.options.max_target_positions, *targets]))


def _prepared(model: Any, options: Options) -> nn.Module:
    if is_fairseq_model(model):
        model.prepare_for_inference_(Namespace(generation=options))
    return model
