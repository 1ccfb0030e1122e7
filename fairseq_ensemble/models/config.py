"""The two architectures' settings. Flags are named as in `s2t_transformer`."""

from dataclasses import dataclass
from typing import Optional

from fairseq.dataclass import FairseqDataclass

from ..flags import flag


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
