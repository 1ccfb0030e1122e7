"""Repairs to stock speech Transformers: padding leaks through their convolutions, and their attention is dropped."""

from typing import Any

from fairseq.models.speech_to_text.s2t_transformer import Conv1dSubsampler, TransformerDecoderScriptable
from fairseq.models.transformer import TransformerDecoder
from torch import Tensor

from ..models.encoder import subsample


class _MaskedSubsampler(Conv1dSubsampler):
    def forward(self, src_tokens: Tensor, src_lengths: Tensor) -> tuple[Tensor, Tensor]:
        states, lengths = subsample(self.conv_layers, src_tokens, src_lengths)
        return states.transpose(0, 1).contiguous(), lengths


def mask_padding(model: Any) -> None:
    for module in model.modules():
        if type(module) is Conv1dSubsampler:
            module.__class__ = _MaskedSubsampler


class _AttendingDecoder(TransformerDecoderScriptable):
    def extract_features(self, prev_output_tokens: Any, encoder_out: Any = None, **options: Any) -> tuple[Any, Any]:
        states, extra = TransformerDecoder.extract_features(self, prev_output_tokens, encoder_out, **options)
        return states, extra | {"encoder_out": encoder_out}


def report_attention(model: Any) -> None:
    if type(getattr(model, "decoder", None)) is TransformerDecoderScriptable:
        model.decoder.__class__ = _AttendingDecoder
