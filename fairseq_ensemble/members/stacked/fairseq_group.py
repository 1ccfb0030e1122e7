"""A stack of fairseq's encoder-decoders."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ...models.encoder import padding_mask, subsample
from ...runtime.encoder import as_attention_mask, run_layers
from ...runtime.heap import keep_heap_small
from ..capabilities import EncodedGroup
from ..member import Member
from .fairseq_weights import stack_weights
from .group import Stack, StackEncoded
from .support import halvings

# A CPU encodes pieces whose widest activation has about this many numbers, so that they stay in its cache.
_CPU_PIECE_SIZE = 1_000_000


class StackedGroup(Stack):
    def __init__(self, members: Sequence[Member], use_graphs: bool = False) -> None:
        with torch.no_grad():
            with_ctc = all(member.ctc_weight or member.spec.has_ctc_head for member in members)
            weights = stack_weights([member.model for member in members], with_ctc)
        super().__init__(members, weights, use_graphs)
        self._halvings = halvings(members[0].model)

    def encode(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> EncodedGroup:
        states = padding = None
        running = range(first, first + len(inputs))
        for members, sentences in self._pieces(running, inputs[0], lengths):
            keep_heap_small()
            # Text may be padded on either side, and is short. Speech is cut to the piece's longest utterance.
            frames = int(lengths[sentences].max()) if self._halvings and not lengths.is_cuda else None
            embedded = [
                _embed(self.members[m].model, inputs[m - first][sentences, :frames], lengths[sentences])
                for m in members
            ]
            x = torch.stack([x for x, _ in embedded])
            own_padding = embedded[0][1]
            weights = self.part(members).weights
            mask = as_attention_mask(own_padding, x.dtype) if x.is_cuda or own_padding.any() else None
            encoded = run_layers(weights.encoder_layers, weights.encoder_norm, x, mask)
            if states is None or padding is None:
                positions = self._positions(inputs[0].size(1))
                states = encoded.new_zeros(len(inputs), len(lengths), positions, encoded.size(3))
                padding = own_padding.new_ones(len(lengths), positions)
            states[members.start - first : members.stop - first, sentences, : encoded.size(2)] = encoded
            padding[sentences, : encoded.size(2)] = own_padding
        assert states is not None and padding is not None
        return StackEncoded(self, running, states, as_attention_mask(padding, states.dtype))

    def _positions(self, source_length: int) -> int:
        return -(-source_length // 2**self._halvings)

    def _pieces(self, running: range, source: Tensor, lengths: Tensor) -> Iterator[tuple[range, slice]]:
        if source.is_cuda or not self.weights.encoder_layers:
            yield running, slice(None)
            return
        per_sentence = self._positions(source.size(1)) * self.weights.encoder_layers[0].expand.outputs
        sentences = min(len(lengths), max(1, _CPU_PIECE_SIZE // per_sentence))
        members = max(1, _CPU_PIECE_SIZE // (sentences * per_sentence))
        for first_member in range(0, len(running), members):
            for first in range(0, len(lengths), sentences):
                yield running[first_member : first_member + members], slice(first, first + sentences)


def _embed(model: Any, source: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """One member's input to its first layer, [sentences, positions, width], and the padding."""
    encoder = model.encoder
    if not source.is_floating_point():
        return encoder.forward_embedding(source)[0], source == encoder.padding_idx
    convolutions = encoder.subsample.conv_layers
    x, lengths = subsample(convolutions, source.to(convolutions[0].weight.dtype), lengths)
    padding = padding_mask(lengths, x.size(1))
    return encoder.embed_positions(padding).add(x, alpha=encoder.embed_scale), padding
