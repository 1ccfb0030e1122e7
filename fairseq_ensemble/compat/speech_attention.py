"""`s2t_transformer`'s decoder throws its attention away, so `--print-alignment` crashes."""

from typing import Any

from fairseq.models.speech_to_text.s2t_transformer import TransformerDecoderScriptable
from fairseq.models.transformer import TransformerDecoder


class _AttendingDecoder(TransformerDecoderScriptable):
    def extract_features(self, prev_output_tokens: Any, encoder_out: Any = None, **options: Any) -> tuple[Any, Any]:
        states, extra = TransformerDecoder.extract_features(self, prev_output_tokens, encoder_out, **options)
        return states, extra | {"encoder_out": encoder_out}


def report_attention(model: Any) -> None:
    if type(getattr(model, "decoder", None)) is TransformerDecoderScriptable:
        model.decoder.__class__ = _AttendingDecoder
