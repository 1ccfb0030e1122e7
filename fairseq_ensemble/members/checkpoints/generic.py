"""The generic engine: any fairseq encoder-decoder or language model, run alone through its own `forward`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from fairseq.models import BaseFairseqModel, FairseqIncrementalDecoder
from fairseq.modules import BeamableMM, MultiheadAttention
from torch import Tensor

from ...runtime.operations import without_cudnn_attention
from ..capabilities import EncodedGroup, GroupDecoder, softmax_in_place
from ..member import Group, Member


class _CachedDecoder(GroupDecoder):
    """A fairseq decoder with its cache, if it has one."""

    def __init__(self, model: BaseFairseqModel) -> None:
        self._model = model
        self._cache: dict[str, object] | None = {} if isinstance(model.decoder, FairseqIncrementalDecoder) else None

    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor | None]:
        return self._forward(tokens)[0], None

    @torch.inference_mode()
    def _forward(self, tokens: Tensor, **inputs: object) -> tuple[Tensor, object]:
        """The next token's log-probabilities [1, rows, vocabulary], and the decoder's extra output."""
        if self._cache is not None:
            inputs["incremental_state"] = self._cache
        with without_cudnn_attention(tokens.device):
            logits, *rest = self._model.decoder.forward(tokens, **inputs)
        extra = rest[0] if rest else None
        log_probs = self._model.get_normalized_probs((logits[:, -1:], extra), log_probs=True, sample=None)
        return log_probs[None, :, -1].float(), extra

    @torch.inference_mode()
    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        if self._cache is not None:
            self._model.decoder.reorder_incremental_state_scripting(self._cache, rows)


class GenericGroup(Group):
    """Runs one fairseq encoder-decoder of any architecture."""

    def __init__(self, member: Member) -> None:
        self.members = [member]

    def encode(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> EncodedGroup:
        member, source = self.members[0], inputs[0]
        if source.is_floating_point():
            source = source.to(next(member.model.parameters()).dtype)
        output = member.model.encoder.forward_torchscript({"src_tokens": source, "src_lengths": lengths})
        # An LSTM moves the padding from the left to the right, and reports its attention in that layout.
        moved = source.size(1) - lengths if getattr(member.model.encoder, "left_pad", False) else lengths * 0
        return _GenericEncoded(member.model, output, moved)


class _GenericEncoded(EncodedGroup):
    def __init__(self, model: BaseFairseqModel, output: Any, moved_padding: Tensor) -> None:
        self._model, self._output, self._moved_padding = model, output, moved_padding
        self._sentences = torch.arange(len(moved_padding), device=moved_padding.device)

    def start(self, beam: int, attention: bool) -> GroupDecoder:
        for module in self._model.modules():
            if isinstance(module, BeamableMM):  # fconv assumes the beam that the command line gave
                module.set_beam_size(beam)
        # Some encoders reorder their output's containers in place.
        output = self._output
        if isinstance(output, dict):
            output = {key: list(value) if isinstance(value, list) else value for key, value in output.items()}
        output = self._model.encoder.reorder_encoder_out(output, self._sentences.repeat_interleave(beam))
        shifts = self._moved_padding.repeat_interleave(beam) if attention else None
        return _DecoderWithSource(self._model, output, beam, shifts)

    def ctc_probs(self) -> tuple[Tensor, Tensor]:
        states = self._output["encoder_out"][0].transpose(0, 1)
        masks = self._output["encoder_padding_mask"]
        lengths = (~masks[0]).sum(1) if masks else torch.full_like(self._sentences, states.size(1))
        return softmax_in_place(self._model.encoder.ctc_proj(states))[None], lengths


class _DecoderWithSource(_CachedDecoder):
    """A fairseq decoder that attends to its encoder's output. `shifts` undoes an LSTM's move of the padding."""

    def __init__(self, model: BaseFairseqModel, encoder_out: object, beam: int, shifts: Tensor | None) -> None:
        super().__init__(model)
        self._encoder_out, self._beam, self._shifts = encoder_out, beam, shifts
        layers = [module.encoder_attn for module in model.decoder.modules() if hasattr(module, "encoder_attn")]
        self._cross_attention = [layer for layer in layers if type(layer) is MultiheadAttention]

    @contextmanager
    def _beams_sharing_keys(self) -> Iterator[None]:
        """fairseq's attention can keep one copy of the source for a sentence's beams, if it is given the beam size."""
        for layer in self._cross_attention:
            layer.set_beam_size(self._beam)
        try:
            yield
        finally:
            for layer in self._cross_attention:
                layer.set_beam_size(1)

    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor | None]:
        with self._beams_sharing_keys():
            log_probs, extra = self._forward(tokens, encoder_out=self._encoder_out)
        return log_probs, None if self._shifts is None else _last_attention(extra, self._shifts)

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        with self._beams_sharing_keys():
            super().reorder(rows, sentences)
        if sentences is not None:  # the rows of one sentence share their encoder output
            self._encoder_out = self._model.encoder.reorder_encoder_out(self._encoder_out, rows)
            self._shifts = None if self._shifts is None else self._shifts[rows]


def _last_attention(extra: Any, shifts: Tensor) -> Tensor | None:
    attention = extra.get("attn") if isinstance(extra, dict) else extra
    if isinstance(attention, list):
        attention = attention[0] if attention else None
    if attention is None:
        return None
    positions = torch.arange(attention.size(2), device=shifts.device)
    return attention[:, -1].gather(1, (positions - shifts[:, None]) % len(positions))[None].float()


class LanguageModelGroup(Group, EncodedGroup):
    """Runs a fairseq language model. `members` is empty for one that a program loaded itself."""

    def __init__(self, model: BaseFairseqModel, members: Sequence[Member] = ()) -> None:
        self.members, self._model = list(members), model

    def encode(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> EncodedGroup:
        return self

    def start(self, beam: int, attention: bool) -> GroupDecoder:
        return _CachedDecoder(self._model)
