"""Which members run together (`--engine`), and the wrappers that fit a group to the search."""

import logging
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import cache, partial

import torch
from torch import Tensor

from ..options import Options
from ..runtime.heap import release_freed_memory
from ..runtime.machine import with_float64
from ..support.errors import EnsembleError
from ..support.hub import without_commit
from .capabilities import BestPath, BranchDecoder, Detection, EncodedGroup, GroupDecoder, TokenFrames
from .checkpoints.stacking import StackedGroup, shape_of, why_unstackable
from .member import Group, Member
from .stacked import LazyStackedModel


class DeferredGroup(Group):
    """Holds its weights only while it is in use, so that a member on demand costs nothing at other times."""

    def __init__(self, members: list[Member], build: Callable[[], Group]) -> None:
        self.members, self._built, self._was_run = members, cache(build), False

    def encode(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> EncodedGroup:
        self._was_run = True
        release_freed_memory()  # its weights come on top of the others' peak
        return self._built().encode(inputs, lengths, first)

    def begin_batch(self) -> None:
        """Frees the weights, unless it was run on the last batch. Loading them takes less than one recording."""
        if not self._was_run and self.members[0].model.is_int8:  # others would have to be converted or moved again
            self._built.cache_clear()
        self._was_run = False


class RemoteGroup(Group):
    """Runs a group on another device than the search's. Only tokens and distributions cross at each step."""

    def __init__(self, group: Group, device: torch.device) -> None:
        self.members, self._group, self._device = group.members, group, device

    def encode(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> EncodedGroup:
        encoded = self._group.encode([source.to(self._device) for source in inputs], lengths.to(self._device), first)
        return _RemoteEncoded(encoded, self._device, lengths.device)


class _RemoteEncoded(EncodedGroup):
    def __init__(self, encoded: EncodedGroup, device: torch.device, home: torch.device) -> None:
        self._encoded, self._device, self._home = encoded, device, home
        if (detection := encoded.detection) is not None:
            self.detection = Detection(detection.probs, lambda told: _RemoteEncoded(detection.told(told), device, home))

    def start(self, beam: int, attention: bool) -> GroupDecoder:
        return _RemoteDecoder(self._encoded.start(beam, attention), self._device)

    def score_texts(self, texts: Sequence[Tensor], beam: int) -> GroupDecoder:
        return _RemoteDecoder(self._encoded.score_texts([text.to(self._device) for text in texts], beam), self._device)

    def ctc_probs(self) -> tuple[Tensor, Tensor]:
        probs, lengths = self._encoded.ctc_probs()
        return probs.to(self._home), lengths.to(self._home)

    def branches(self) -> BranchDecoder | None:
        return self._encoded.branches()

    def attention_along(self, texts: Sequence[Tensor]) -> list[Tensor] | None:
        return self._encoded.attention_along([text.to(self._device) for text in texts])

    def no_speech(self) -> Tensor | None:
        return self._encoded.no_speech()

    def best_paths(self) -> list[BestPath] | None:
        return self._encoded.best_paths()

    def token_frames(self, texts: Sequence[Tensor]) -> list[TokenFrames] | None:
        return self._encoded.token_frames(texts)

    def part(self, members: slice) -> EncodedGroup:
        return _RemoteEncoded(self._encoded.part(members), self._device, self._home)


class _RemoteDecoder(GroupDecoder):
    def __init__(self, decoder: GroupDecoder, device: torch.device) -> None:
        self._decoder, self._device = decoder, device

    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor | None]:
        log_probs, attention = self._decoder.step(tokens.to(self._device))
        return log_probs.to(tokens.device), None if attention is None else attention.to(tokens.device)

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self._decoder.reorder(rows.to(self._device), None if sentences is None else sentences.to(self._device))


class ReorderedGroup(Group):
    """Puts a group's tokens in the ensemble's order. `order` is the member's index of each of the ensemble's tokens."""

    def __init__(self, group: Group, order: Tensor) -> None:
        self.members, self._group, self._order = group.members, group, order

    def encode(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> EncodedGroup:
        return _ReorderedEncoded(self._group.encode(inputs, lengths, first), self._order.to(lengths.device))


class _ReorderedEncoded(EncodedGroup):
    def __init__(self, encoded: EncodedGroup, order: Tensor) -> None:
        self._encoded, self._order = encoded, order

    def start(self, beam: int, attention: bool) -> GroupDecoder:
        return _ReorderedDecoder(self._encoded.start(beam, attention), self._order)

    def score_texts(self, texts: Sequence[Tensor], beam: int) -> GroupDecoder:
        return _ReorderedDecoder(self._encoded.score_texts([self._order[text] for text in texts], beam), self._order)

    def ctc_probs(self) -> tuple[Tensor, Tensor]:
        probs, lengths = self._encoded.ctc_probs()
        return probs[..., self._order], lengths

    def attention_along(self, texts: Sequence[Tensor]) -> list[Tensor] | None:
        return self._encoded.attention_along([self._order[text] for text in texts])

    def no_speech(self) -> Tensor | None:
        return self._encoded.no_speech()


class _ReorderedDecoder(GroupDecoder):
    def __init__(self, decoder: GroupDecoder, order: Tensor) -> None:
        self._decoder, self._order = decoder, order

    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor | None]:
        log_probs, attention = self._decoder.step(self._order[tokens])
        return log_probs[..., self._order], attention

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self._decoder.reorder(rows, sentences)


logger = logging.getLogger(__name__)


def build_groups(members: Sequence[Member], used: Collection[int], options: Options) -> list[Group]:
    """Groups the members at the positions `used`. `--engine stacked` refuses any that `auto` would not stack."""
    groups: list[Group] = []
    by_shape: dict[Hashable, list[Member]] = {}
    for position, member in enumerate(members):
        reason = "--engine generic was given" if options.engine == "generic" else why_unstackable(member)
        if position not in used:
            logger.info("not run: %s, because its weight is 0", without_commit(member.name))
        elif reason is None:
            by_shape.setdefault(shape_of(member), []).append(member)
        elif options.engine == "stacked":
            raise EnsembleError(f"The stacked engine cannot run {member.name}: {reason}. Use --engine auto.")
        else:
            logger.debug("generic engine: %s, because %s", member.name, reason)
            groups.append(build_group(member))
    for alike in by_shape.values():
        logger.debug("stacked engine: %s", ", ".join(member.name for member in alike))
        is_waiting = isinstance(alike[0].model, LazyStackedModel) and options.is_on_demand(alike[0].name)
        build = partial(_stack, alike, options.cuda_graphs)
        groups.append(DeferredGroup(alike, build) if is_waiting and len(alike) == 1 else build())
    groups.sort(key=lambda group: [member is group.members[0] for member in members].index(True))
    home = with_float64(members[0].device)
    return [group if (device := group.members[0].device) == home else RemoteGroup(group, device) for group in groups]


def build_group(member: Member) -> Group:
    """Builds what runs one member alone, in the ensemble's order of tokens."""
    if isinstance(member.model, LazyStackedModel):
        return _stack([member], graphs=False)
    return _in_order(member.spec.build_group(member))


def _stack(members: Sequence[Member], graphs: bool) -> Group:
    model = members[0].model
    is_lazy = isinstance(model, LazyStackedModel)
    return _in_order(model.stack(members, graphs) if is_lazy else StackedGroup(members, graphs))


def _in_order(group: Group) -> Group:
    order = group.members[0].target_order
    return group if order is None else ReorderedGroup(group, order)
