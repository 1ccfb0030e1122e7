"""Padding leaks through `s2t_transformer`'s convolutions, so its output depends on the rest of the batch."""

from typing import Any

from fairseq.models.speech_to_text.s2t_transformer import Conv1dSubsampler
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
