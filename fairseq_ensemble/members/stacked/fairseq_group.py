"""A stack of fairseq's encoder-decoders."""

from collections.abc import Iterator, Sequence

import torch
from fairseq.models import FairseqEncoderDecoderModel
from torch import Tensor

from ...models.encoder import padding_mask, subsample
from ...runtime.encoder import as_attention_mask, run_layers
from ...runtime.heap import keep_heap_small
from ..capabilities import EncodedGroup
from ..member import Member
from .fairseq_weights import stack_weights
from .group import Stack, StackEncoded
from .support import halvings

# A CPU encodes blocks whose widest activation has about this many numbers, so that they stay in its cache.
_CPU_BLOCK_SIZE = 1_000_000


class StackedGroup(Stack):
    """Runs fairseq Transformers of one shape as a single batched model."""

    def __init__(self, members: Sequence[Member], use_graphs: bool) -> None:
        with torch.no_grad():
            with_ctc = all(member.ctc_weight or member.spec.has_ctc_head for member in members)
            weights = stack_weights([member.model for member in members], with_ctc)
        super().__init__(members, weights, use_graphs)
        self._halvings = halvings(members[0].model)

    def encode(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> EncodedGroup:
        states = padding = None
        running = range(first, first + len(inputs))
        for members, sentences in self._blocks(running, inputs[0], lengths):
            keep_heap_small()
            # Text may be padded on either side, and is short. Speech is cut to the block's longest utterance.
            frames = int(lengths[sentences].max()) if self._halvings and not lengths.is_cuda else None
            sources = {member: inputs[member - first][sentences, :frames] for member in members}
            embedded = [_embed(self.members[member].model, sources[member], lengths[sentences]) for member in members]
            x = torch.stack([x for x, _ in embedded])
            block_padding = embedded[0][1]
            weights = self.part(members).weights
            mask = as_attention_mask(block_padding, x.dtype) if x.is_cuda or block_padding.any() else None
            encoded = run_layers(weights.encoder_layers, weights.encoder_norm, x, mask)
            if states is None or padding is None:
                positions = self._positions(inputs[0].size(1))
                states = encoded.new_zeros(len(inputs), len(lengths), positions, encoded.size(3))
                padding = block_padding.new_ones(len(lengths), positions)
            states[members.start - first : members.stop - first, sentences, : encoded.size(2)] = encoded
            padding[sentences, : encoded.size(2)] = block_padding
        assert states is not None and padding is not None
        return StackEncoded(self, running, states, as_attention_mask(padding, states.dtype))

    def _positions(self, source_length: int) -> int:
        return -(-source_length // 2**self._halvings)

    def _blocks(self, running: range, source: Tensor, lengths: Tensor) -> Iterator[tuple[range, slice]]:
        if source.is_cuda or not self.weights.encoder_layers:
            yield running, slice(None)
            return
        per_sentence = self._positions(source.size(1)) * self.weights.encoder_layers[0].expand.outputs
        sentences = min(len(lengths), max(1, _CPU_BLOCK_SIZE // per_sentence))
        members = max(1, _CPU_BLOCK_SIZE // (sentences * per_sentence))
        for first_member in range(0, len(running), members):
            for first in range(0, len(lengths), sentences):
                yield running[first_member : first_member + members], slice(first, first + sentences)


def _embed(model: FairseqEncoderDecoderModel, source: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """One member's input to its first layer, [sentences, positions, width], and the padding."""
    encoder = model.encoder
    if not source.is_floating_point():
        return encoder.forward_embedding(source)[0], source == encoder.padding_idx
    convolutions = encoder.subsample.conv_layers
    x, lengths = subsample(convolutions, source.to(convolutions[0].weight.dtype), lengths)
    padding = padding_mask(lengths, x.size(1))
    return encoder.embed_positions(padding).add(x, alpha=encoder.embed_scale), padding
