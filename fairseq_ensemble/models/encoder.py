"""The speech encoder. Its parameters are named as in `s2t_transformer`, without that model's unused copies."""

import math

import torch
from fairseq.models import FairseqEncoder
from fairseq.modules import SinusoidalPositionalEmbedding
from torch import Tensor, nn
from torch.nn import functional

from .config import AsrTransformerConfig


def padding_mask(lengths: Tensor, frames: int) -> Tensor:
    """A mask that is true on padding, [batch, frames]."""
    return torch.arange(frames, device=lengths.device) >= lengths[:, None]


def subsample(convolutions: nn.ModuleList, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Run strided GLU convolutions over [batch, frames, bins]. Each sees zeros past the end, as it would unbatched."""
    x = features.transpose(1, 2)
    for convolution in convolutions:
        x = functional.glu(convolution(x.masked_fill(padding_mask(lengths, x.size(2))[:, None], 0)), dim=1)
        lengths = (lengths + 1) // 2
    return x.transpose(1, 2), lengths


class Subsampler(nn.Module):
    """The convolutions before the encoder's layers. Each halves the frame rate."""

    def __init__(self, cfg: AsrTransformerConfig, input_width: int) -> None:
        super().__init__()
        widths = [input_width, *[cfg.conv_channels // 2] * (cfg.conv_layers - 1), cfg.encoder_embed_dim]
        self.conv_layers = nn.ModuleList(
            nn.Conv1d(widths[i], 2 * widths[i + 1], kernel_size=5, stride=2, padding=2) for i in range(cfg.conv_layers)
        )

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return subsample(self.conv_layers, features, lengths)


class SelfAttention(nn.Module):
    """Multi-head self-attention over [batch, frames, width]."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.num_heads = heads
        self.dropout = dropout
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (nn.Linear(width, width) for _ in range(4))

    def forward(self, x: Tensor, visible: Tensor) -> Tensor:
        query, key, value = (
            project(x).unflatten(2, (self.num_heads, -1)).transpose(1, 2)  # [batch, heads, frames, head width]
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        mixed = functional.scaled_dot_product_attention(query, key, value, visible, self.dropout * self.training)
        return self.out_proj(mixed.transpose(1, 2).flatten(2))


class LocalConvolution(nn.Module):
    """A gated depthwise convolution, after the Conformer's. On little data it generalises where attention memorises."""

    def __init__(self, width: int, kernel_size: int) -> None:
        super().__init__()
        self.layer_norm = nn.LayerNorm(width)
        self.gate = nn.Linear(width, 2 * width)
        self.depthwise = nn.Conv2d(width, width, (1, kernel_size), padding=(0, kernel_size // 2), groups=width)
        self.out_proj = nn.Linear(width, width)

    def forward(self, x: Tensor, padding: Tensor) -> Tensor:
        x = functional.glu(self.gate(self.layer_norm(x))).masked_fill(padding[:, :, None], 0)
        # As a channels-last image of height 1, which needs no copy and has the fastest CPU kernel.
        x = self.depthwise(x[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[:, 0]
        return self.out_proj(functional.silu(x))


class EncoderLayer(nn.Module):
    """A pre-norm Transformer layer, with an optional convolution after its attention."""

    def __init__(self, cfg: AsrTransformerConfig) -> None:
        super().__init__()
        width = cfg.encoder_embed_dim
        self.dropout = nn.Dropout(cfg.dropout)
        self.activation_dropout = nn.Dropout(cfg.activation_dropout)
        self.self_attn_layer_norm = nn.LayerNorm(width)
        self.self_attn = SelfAttention(width, cfg.encoder_attention_heads, cfg.attention_dropout)
        self.convolution = LocalConvolution(width, cfg.encoder_conv_kernel) if cfg.encoder_conv_kernel else None
        self.final_layer_norm = nn.LayerNorm(width)
        self.fc1 = nn.Linear(width, cfg.encoder_ffn_embed_dim)
        self.fc2 = nn.Linear(cfg.encoder_ffn_embed_dim, width)

    def forward(self, x: Tensor, padding: Tensor) -> Tensor:
        x = x + self.dropout(self.self_attn(self.self_attn_layer_norm(x), ~padding[:, None, None]))
        if self.convolution is not None:
            x = x + self.dropout(self.convolution(x, padding))
        return x + self.dropout(self.fc2(self.activation_dropout(self.fc1(self.final_layer_norm(x)).relu())))


class AsrEncoder(FairseqEncoder):
    """Encodes features, [batch, frames, bins], as states, [subsampled frames, batch, width]."""

    def __init__(self, cfg: AsrTransformerConfig, input_width: int, vocabulary_size: int) -> None:
        super().__init__(None)
        width = cfg.encoder_embed_dim
        self.embed_scale = 1.0 if cfg.no_scale_embedding else math.sqrt(width)
        self.subsample = Subsampler(cfg, input_width)
        self.embed_positions = SinusoidalPositionalEmbedding(width, padding_idx=1)
        self.dropout = nn.Dropout(cfg.dropout)
        self.transformer_layers = nn.ModuleList(EncoderLayer(cfg) for _ in range(cfg.encoder_layers))
        self.layer_norm = nn.LayerNorm(width)
        self.ctc_proj = nn.Linear(width, vocabulary_size) if cfg.ctc_head else None

    def forward(self, src_tokens: Tensor, src_lengths: Tensor, **_: object) -> dict[str, list[Tensor]]:
        x, lengths = self.subsample(src_tokens.to(self.layer_norm.weight.dtype), src_lengths)
        padding = padding_mask(lengths, x.size(1))
        x = self.dropout(self.embed_positions(padding) + self.embed_scale * x)
        for layer in self.transformer_layers:
            x = layer(x, padding)
        return {"encoder_out": [self.layer_norm(x).transpose(0, 1)], "encoder_padding_mask": [padding]}

    def reorder_encoder_out(self, encoder_out: dict[str, list[Tensor]], new_order: Tensor) -> dict[str, list[Tensor]]:
        return {
            "encoder_out": [encoder_out["encoder_out"][0].index_select(1, new_order)],
            "encoder_padding_mask": [encoder_out["encoder_padding_mask"][0].index_select(0, new_order)],
        }
