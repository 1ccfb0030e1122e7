"""`asr_transformer` and `asr_transformer_tiny`."""

from argparse import Namespace
from typing import Protocol, runtime_checkable

from fairseq.data import Dictionary
from fairseq.models import FairseqEncoderDecoderModel, register_model
from fairseq.models.transformer import Embedding, TransformerConfig, TransformerDecoderBase
from torch import Tensor

from ..errors import EnsembleError
from .config import AsrTransformerConfig, TinyAsrTransformerConfig
from .encoder import AsrEncoder


@runtime_checkable
class ReadsFeatures(Protocol):
    """A task that knows the width of the model's input."""

    input_width: int
    target_dictionary: Dictionary


@register_model("asr_transformer", dataclass=AsrTransformerConfig)
class AsrTransformer(FairseqEncoderDecoderModel):
    """A pre-norm Transformer over subsampled frames, with an optional CTC head."""

    @classmethod
    def build_model(cls, cfg: AsrTransformerConfig, task: object) -> "AsrTransformer":
        if not isinstance(task, ReadsFeatures):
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
