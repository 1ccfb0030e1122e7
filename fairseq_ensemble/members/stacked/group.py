"""A stack of members behind the engine's interface."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from ..member import BranchDecoder, EncodedGroup, Group, GroupDecoder, Member, softmax_in_place
from .branches import StackedBranches
from .decoder import StackedDecoder, project_source
from .encoder import as_attention_mask, embed, run_layers
from .graphs import Buckets, ReplayedDecoder
from .support import halvings
from .weights import Weights, of_members, stack_weights

# A CPU encodes pieces whose widest activation has about this many numbers, so that they stay in its cache.
_CPU_PIECE_SIZE = 1_000_000


class StackedGroup(Group):
    def __init__(self, members: Sequence[Member], use_graphs: bool = False) -> None:
        self.members = list(members)
        self.use_graphs = use_graphs
        with torch.no_grad():
            self._weights = stack_weights([member.model for member in members], with_ctc=members[0].ctc_weight > 0)
        self._halvings = halvings(members[0].model)
        self._parts: dict[range, Buckets] = {}

    def part(self, members: range) -> Buckets:
        """Some adjacent members' weights, with their graphs."""
        if members not in self._parts:
            self._parts[members] = Buckets(of_members(self._weights, slice(members.start, members.stop)))
        return self._parts[members]

    def encode(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> EncodedGroup:
        states = padding = None
        running = range(first, first + len(inputs))
        for members, sentences in self._pieces(running, inputs[0], lengths):
            # Text may be padded on either side, and is short. Speech is cut to the piece's longest utterance.
            frames = int(lengths[sentences].max()) if self._halvings and not lengths.is_cuda else None
            embedded = [
                embed(self.members[m].model, inputs[m - first][sentences, :frames], lengths[sentences]) for m in members
            ]
            own_padding = embedded[0][1]
            encoded = run_layers(self.part(members).weights, torch.stack([x for x, _ in embedded]), own_padding)
            if states is None or padding is None:
                positions = self._positions(inputs[0].size(1))
                states = encoded.new_zeros(len(inputs), len(lengths), positions, encoded.size(3))
                padding = own_padding.new_ones(len(lengths), positions)
            states[members.start - first : members.stop - first, sentences, : encoded.size(2)] = encoded
            padding[sentences, : encoded.size(2)] = own_padding
        assert states is not None and padding is not None
        return _Encoded(self, running, states, padding)

    def _positions(self, source_length: int) -> int:
        return -(-source_length // 2**self._halvings)

    def _pieces(self, running: range, source: Tensor, lengths: Tensor) -> Iterator[tuple[range, slice]]:
        if source.is_cuda or not self._weights.encoder_layers:
            yield running, slice(None)
            return
        per_sentence = self._positions(source.size(1)) * self._weights.encoder_layers[0].expand.weight.size(1)
        sentences = min(len(lengths), max(1, _CPU_PIECE_SIZE // per_sentence))
        members = max(1, _CPU_PIECE_SIZE // (sentences * per_sentence))
        for first_member in range(0, len(running), members):
            for first in range(0, len(lengths), sentences):
                yield running[first_member : first_member + members], slice(first, first + sentences)


class _Encoded(EncodedGroup):
    def __init__(self, group: StackedGroup, members: range, states: Tensor, padding: Tensor) -> None:
        self._group, self._members = group, members
        self._states, self._padding = states, padding  # [members, sentences, positions, width], [sentences, positions]

    @cached_property
    def _weights(self) -> Weights:
        return self._group.part(self._members).weights

    def start(self, beam: int, attention: bool) -> GroupDecoder:
        source = project_source(self._weights, self._states)
        mask = as_attention_mask(self._padding, self._states.dtype)
        if self._group.use_graphs and not attention:
            return ReplayedDecoder(self._group.part(self._members), source, mask, beam)
        return StackedDecoder(self._weights, source, mask, beam, attention)

    def branches(self) -> BranchDecoder:
        mask = as_attention_mask(self._padding, self._states.dtype)
        return StackedBranches(self._weights, project_source(self._weights, self._states), mask)

    def ctc_probs(self) -> tuple[Tensor, Tensor]:
        assert self._weights.ctc_head is not None
        logits = self._weights.ctc_head(self._states.flatten(1, 2)).view(*self._states.shape[:3], -1)
        return softmax_in_place(logits), (~self._padding).sum(1)

    def part(self, members: slice) -> EncodedGroup:
        return _Encoded(self._group, self._members[members], self._states[members], self._padding)
