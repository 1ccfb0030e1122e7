"""`asr_transformer` and `asr_transformer_tiny`. Their flags and parameters are named as in `s2t_transformer`."""

import math
from argparse import Namespace
from dataclasses import dataclass
from typing import Optional

import torch
from fairseq.data import Dictionary
from fairseq.dataclass import FairseqDataclass
from fairseq.models import FairseqEncoder, FairseqEncoderDecoderModel, register_model
from fairseq.models.transformer import Embedding, TransformerConfig, TransformerDecoderBase
from fairseq.modules import SinusoidalPositionalEmbedding
from fairseq.tasks import FairseqTask
from torch import Tensor, nn
from torch.nn import functional

from ..support.arguments import flag
from ..support.errors import EnsembleError


@dataclass
class AsrTransformerConfig(FairseqDataclass):
    """The settings of `asr_transformer`. The defaults are the thesis's model."""

    conv_layers: int = flag(2, "convolutions before the encoder; each halves the frame rate")
    conv_channels: int = flag(1024, "channels of those convolutions, before the GLU")
    encoder_embed_dim: int = flag(256, "width of the encoder and the decoder")
    encoder_ffn_embed_dim: int = flag(2048, "feed-forward width of the encoder and the decoder")
    encoder_attention_heads: int = flag(4, "attention heads of the encoder and the decoder")
    encoder_layers: int = flag(12, "encoder layers")
    decoder_layers: int = flag(6, "decoder layers")
    encoder_conv_kernel: int = flag(0, "odd kernel size of a depthwise convolution in each encoder layer; 0 for none")
    dropout: float = flag(0.1, "dropout on embeddings and on each block's output")
    attention_dropout: float = flag(0.1, "dropout on attention weights")
    activation_dropout: float = flag(0.1, "dropout inside the feed-forward blocks")
    no_scale_embedding: bool = flag(False, "do not scale embeddings by the square root of the width")
    ctc_head: Optional[bool] = flag(None, "add a CTC head (default: if the criterion has a --ctc-weight)")


@dataclass
class TinyAsrTransformerConfig(AsrTransformerConfig):
    """The settings of `asr_transformer_tiny`, which is small enough to train on a CPU."""

    conv_channels: int = 192
    encoder_embed_dim: int = 96
    encoder_ffn_embed_dim: int = 256
    encoder_layers: int = 3
    decoder_layers: int = 1
    encoder_conv_kernel: int = 7
    attention_dropout: float = 0.0
    activation_dropout: float = 0.0
    no_scale_embedding: bool = True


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
        dropout = self.dropout if self.training else 0.0
        mixed = functional.scaled_dot_product_attention(query, key, value, visible, dropout)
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


@register_model("asr_transformer", dataclass=AsrTransformerConfig)
class AsrTransformer(FairseqEncoderDecoderModel):
    """A pre-norm Transformer over subsampled frames, with an optional CTC head."""

    @classmethod
    def build_model(cls, cfg: AsrTransformerConfig, task: FairseqTask) -> "AsrTransformer":
        if not hasattr(task, "input_width"):
            raise EnsembleError("The asr_transformer architectures need --task ensemble_speech_to_text.")
        if cfg.encoder_conv_kernel and cfg.encoder_conv_kernel % 2 == 0:
            raise EnsembleError(f"--encoder-conv-kernel must be odd or 0, not {cfg.encoder_conv_kernel}.")
        if cfg.encoder_embed_dim % cfg.encoder_attention_heads:
            raise EnsembleError(
                f"--encoder-embed-dim ({cfg.encoder_embed_dim}) must be a multiple of "
                f"--encoder-attention-heads ({cfg.encoder_attention_heads})."
            )
        dictionary = task.target_dictionary
        return cls(AsrEncoder(cfg, task.input_width, len(dictionary)), _build_decoder(cfg, dictionary))

    def forward(self, src_tokens: Tensor, src_lengths: Tensor, prev_output_tokens: Tensor) -> tuple[Tensor, dict]:
        encoder_out = self.encoder(src_tokens, src_lengths)
        logits, extra = self.decoder(prev_output_tokens, encoder_out=encoder_out)
        return logits, extra | {"encoder_out": encoder_out}

    def get_ctc_target(self, sample: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The targets and their lengths, for fairseq's `label_smoothed_cross_entropy_with_ctc`."""
        return sample["target"], sample["target_lengths"]

    def get_ctc_output(self, net_output: tuple[Tensor, dict], sample: object) -> tuple[Tensor, Tensor]:
        """The CTC head's log-probabilities, [frames, batch, vocabulary], and their lengths, for that criterion."""
        if self.encoder.ctc_proj is None:
            raise EnsembleError("The criterion has a CTC loss, but the model was built without a CTC head.")
        encoder_out = net_output[1]["encoder_out"]
        log_probs = self.encoder.ctc_proj(encoder_out["encoder_out"][0]).float().log_softmax(-1)
        return log_probs, (~encoder_out["encoder_padding_mask"][0]).sum(1)


@register_model("asr_transformer_tiny", dataclass=TinyAsrTransformerConfig)
class TinyAsrTransformer(AsrTransformer):
    """The same model with small defaults. It is no `--arch` preset, because hydra ignores presets."""


def _build_decoder(cfg: AsrTransformerConfig, dictionary: Dictionary) -> TransformerDecoderBase:
    width = cfg.encoder_embed_dim
    settings = Namespace(
        encoder_embed_dim=width,
        decoder_embed_dim=width,
        decoder_input_dim=width,
        decoder_output_dim=width,
        decoder_ffn_embed_dim=cfg.encoder_ffn_embed_dim,
        decoder_attention_heads=cfg.encoder_attention_heads,
        decoder_layers=cfg.decoder_layers,
        decoder_normalize_before=True,
        share_decoder_input_output_embed=True,
        no_scale_embedding=cfg.no_scale_embedding,
        dropout=cfg.dropout,
        attention_dropout=cfg.attention_dropout,
        activation_dropout=cfg.activation_dropout,
        max_target_positions=256,  # the first size of the table of positions, which grows as needed
    )
    embedding = Embedding(len(dictionary), width, dictionary.pad())
    decoder = TransformerDecoderBase(TransformerConfig.from_namespace(settings), dictionary, embedding)
    decoder.max_target_positions = 100_000  # the task sets the limit
    return decoder
