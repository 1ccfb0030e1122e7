"""Repairs to stock speech Transformers: padding leaks through their convolutions, and their attention is dropped."""

from fairseq.models.speech_to_text.s2t_transformer import Conv1dSubsampler, TransformerDecoderScriptable
from fairseq.models.transformer import TransformerDecoder
from torch import Tensor, nn

from .asr_transformer import subsample


class _MaskedSubsampler(Conv1dSubsampler):
    def forward(self, src_tokens: Tensor, src_lengths: Tensor) -> tuple[Tensor, Tensor]:
        states, lengths = subsample(self.conv_layers, src_tokens, src_lengths)
        return states.transpose(0, 1).contiguous(), lengths


class _AttendingDecoder(TransformerDecoderScriptable):
    def extract_features(
        self, prev_output_tokens: Tensor, encoder_out: object = None, **options: object
    ) -> tuple[Tensor, dict]:
        states, extra = TransformerDecoder.extract_features(self, prev_output_tokens, encoder_out, **options)
        return states, extra | {"encoder_out": encoder_out}


def mask_padding(model: nn.Module) -> None:
    """Make a stock model's convolutions ignore padding, so that its output does not depend on the batch."""
    for module in model.modules():
        if type(module) is Conv1dSubsampler:
            module.__class__ = _MaskedSubsampler


def report_attention(model: nn.Module) -> None:
    """Make a stock model's decoder return its attention, which it computes and then drops."""
    if type(getattr(model, "decoder", None)) is TransformerDecoderScriptable:
        model.decoder.__class__ = _AttendingDecoder
