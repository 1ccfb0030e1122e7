"""Which members run together (`--engine`), and the wrappers that fit a group to the search."""

import logging
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from ..options import Options
from ..runtime.heap import release_freed_memory
from ..runtime.machine import with_float64
from ..support.errors import EnsembleError
from ..support.hub import without_commit
from .capabilities import BestPath, Branch, BranchScorer, Capabilities, GroupDecoder, ScoredBranches
from .member import GroupRunner, Member, is_fairseq_model
from .stacked import LazyStackedModel

logger = logging.getLogger(__name__)


def build_groups(members: Sequence[Member], used: Collection[int], options: Options) -> list[GroupRunner]:
    """Groups the members at the positions `used`. `--engine stacked` refuses any that `auto` would not stack.

    A model is in one group, under the first of its views that is used.
    """
    groups: list[GroupRunner] = []
    by_shape: dict[Hashable, list[Member]] = {}
    for position, member in enumerate(members):
        if position in used and any(members[other].model is member.model for other in used if other < position):
            continue
        reason = "--engine generic was given" if options.engine == "generic" else _why_unstackable(member)
        if position not in used:
            logger.info("not run: %s, because its weight is 0", without_commit(member.name))
        elif reason is None:
            by_shape.setdefault(_shape_of(member), []).append(member)
        elif options.engine == "stacked":
            raise EnsembleError(f"The stacked engine cannot run {member.name}: {reason}. Use --engine auto.")
        else:
            logger.debug("generic engine: %s, because %s", member.name, reason)
            groups.append(build_group(member))
    for stackable in by_shape.values():
        logger.debug("stacked engine: %s", ", ".join(member.name for member in stackable))
        first, build = stackable[0], partial(_stack, stackable, options.cuda_graphs)
        can_defer = len(stackable) == 1 and isinstance(first.model, LazyStackedModel)
        groups.append(DeferredGroup(stackable, build) if can_defer and options.is_on_demand(first.name) else build())
    position_of = {id(member): position for position, member in enumerate(members)}
    groups.sort(key=lambda group: position_of[id(group.members[0])])
    search_device = with_float64(members[0].device)
    return [
        group if group.members[0].device == search_device else RemoteGroup(group, group.members[0].device)
        for group in groups
    ]


def build_group(member: Member) -> GroupRunner:
    """Builds what runs one member alone, in the ensemble's order of tokens."""
    if isinstance(member.model, LazyStackedModel):
        return _stack([member], graphs=False)
    return _in_ensemble_order(member.spec.build_group(member))


def _why_unstackable(member: Member) -> str | None:
    if isinstance(member.model, LazyStackedModel):
        return None
    if is_fairseq_model(member.model):
        from .checkpoints.stacking import why_unstackable

        return why_unstackable(member)
    return member.spec.traits.why_not_stacked or f"{type(member.model).__name__} is not a plain Transformer"


def _shape_of(member: Member) -> Hashable:
    """A key that is equal for members that can share a stack."""
    if not isinstance(member.model, LazyStackedModel):
        from .checkpoints.stacking import shape_of

        return shape_of(member)
    return id(member) if member.target_order is not None else (member.model.shape(), member.device, member.token_set)


def _stack(members: Sequence[Member], graphs: bool) -> GroupRunner:
    if isinstance(members[0].model, LazyStackedModel):
        return _in_ensemble_order(members[0].model.stack(members, graphs))
    from .checkpoints.stacking import StackedGroup

    return StackedGroup(members, graphs)


def _in_ensemble_order(group: GroupRunner) -> GroupRunner:
    order = group.members[0].target_order
    return group if order is None else ReorderedGroup(group, order)


class DeferredGroup(GroupRunner):
    """Holds its weights only while it is in use, so that a member on demand costs nothing at other times."""

    def __init__(self, members: list[Member], build: Callable[[], GroupRunner]) -> None:
        self.members, self._built, self._was_run = members, cache(build), False

    def run(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> Capabilities:
        self._was_run = True
        release_freed_memory()  # its weights come on top of the others' peak
        return self._built().run(inputs, lengths, first)

    def begin_batch(self) -> None:
        """Frees the weights, unless it was run on the last batch. Loading them takes less than one recording."""
        if not self._was_run and self.members[0].model.is_int8:  # others would have to be converted or moved again
            self._built.cache_clear()
        self._was_run = False


class RemoteGroup(GroupRunner):
    """Runs a group on another device than the search's. Only tokens and distributions cross at each step."""

    def __init__(self, group: GroupRunner, device: torch.device) -> None:
        self.members, self._group, self._device = group.members, group, device

    def run(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> Capabilities:
        output = self._group.run([source.to(self._device) for source in inputs], lengths.to(self._device), first)
        return _Adapter(self._device, lengths.device).adapt(output)


class ReorderedGroup(GroupRunner):
    """Puts a group's tokens in the ensemble's order. `order` is the member's index of each of the ensemble's tokens."""

    def __init__(self, group: GroupRunner, order: Tensor) -> None:
        self.members, self._group, self._order = group.members, group, order

    def run(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> Capabilities:
        adapter = _Adapter(lengths.device, lengths.device, self._order.to(lengths.device))
        return adapter.adapt(self._group.run(inputs, lengths, first))


@dataclass(frozen=True)
class _Adapter:
    """Converts between the search's device and order of tokens, and a group's.

    It has a method for each field of `Capabilities`, which takes the group's own function and then its arguments.
    """

    group_device: torch.device
    search_device: torch.device
    order: Tensor | None = None

    def adapt(self, capabilities: Capabilities) -> Capabilities:
        """The same capabilities, no more and no fewer, in the search's terms."""
        own = {field.name: getattr(capabilities, field.name) for field in fields(Capabilities)}
        return Capabilities(**{name: partial(getattr(self, name), call) for name, call in own.items() if call})

    def group_tokens(self, tokens: Tensor) -> Tensor:
        tokens = tokens.to(self.group_device)
        return tokens if self.order is None else self.order[tokens]

    def in_search_order(self, scores: Tensor) -> Tensor:
        return scores if self.order is None else scores[..., self.order.to(scores.device)]

    def part(self, call: Callable, members: slice) -> Capabilities:
        return self.adapt(call(members))

    def with_languages(self, call: Callable, languages: Sequence[str]) -> Capabilities:
        return self.adapt(call(languages))

    def start(self, call: Callable, beam: int, attention: bool) -> GroupDecoder:
        return _AdaptedDecoder(call(beam, attention), self)

    def score_texts(self, call: Callable, texts: Sequence[Tensor], beam: int) -> GroupDecoder:
        return _AdaptedDecoder(call(list(map(self.group_tokens, texts)), beam), self)

    def ctc_probs(self, call: Callable) -> tuple[Tensor, Tensor]:
        probs, lengths = call()
        return self.in_search_order(probs).to(self.search_device), lengths.to(self.search_device)

    def branches(self, call: Callable) -> BranchScorer:
        if self.order is None:
            return call()
        score, order = call(), self.order.tolist()

        def score_reordered(branches: Sequence[Branch]) -> Iterator[ScoredBranches]:
            for scored in score([branch._replace(token=order[branch.token]) for branch in branches]):
                yield scored._replace(log_probs=self.in_search_order(scored.log_probs))

        return score_reordered

    def best_paths(self, call: Callable) -> list[BestPath]:
        if self.order is None:
            return call()
        search_token = self.order.argsort().tolist()
        return [path._replace(tokens=[search_token[token] for token in path.tokens]) for path in call()]

    def _with_texts(self, call: Callable, texts: Sequence[Tensor]) -> Any:
        return call(list(map(self.group_tokens, texts)))

    def _unchanged(self, call: Callable) -> Any:
        return call()

    attention_along = token_frames = _with_texts
    no_speech = language_probs = _unchanged


class _AdaptedDecoder(GroupDecoder):
    def __init__(self, decoder: GroupDecoder, adapter: _Adapter) -> None:
        self._decoder, self._adapter = decoder, adapter

    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor | None]:
        log_probs, attention = self._decoder.step(self._adapter.group_tokens(tokens))
        log_probs = self._adapter.in_search_order(log_probs)
        return log_probs.to(tokens.device), None if attention is None else attention.to(tokens.device)

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        device = self._adapter.group_device
        self._decoder.reorder(rows.to(device), None if sentences is None else sentences.to(device))
