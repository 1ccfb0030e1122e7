"""Which members the stacked engine can run, and which of them can share a stack."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence

import torch
from fairseq.models import FairseqEncoderDecoderModel
from fairseq.models.speech_to_text.s2t_transformer import S2TTransformerModel
from fairseq.models.transformer import TransformerModel, TransformerModelBase
from fairseq.modules import FairseqDropout, TransformerDecoderLayer, TransformerEncoderLayer
from torch import nn

from ...models.asr_transformer import AsrTransformer, TinyAsrTransformer
from ...runtime.weights import LayerStyle
from ..member import Group, Member

# Exact classes, because a subclass may compute anything.
_ARCHITECTURES = (AsrTransformer, TinyAsrTransformer, S2TTransformerModel, TransformerModel, TransformerModelBase)
_UNSUPPORTED_PARTS = (
    *("adaptive_softmax", "project_in_dim", "project_out_dim", "quant_noise", "cross_self_attention"),
    *("c_attn", "attn_ln", "ffn_layernorm", "w_resid", "use_xformers", "expert_network"),
)


class LazyStackedModel(nn.Module, ABC):
    """A model whose weights stay on disk until it is known which members share its stack."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self.placement = nn.Parameter(torch.empty(1, device=device, dtype=dtype), requires_grad=False)

    def shape(self) -> Hashable:
        """A key that is equal for models that can share a stack. By default, each has a stack to itself."""
        return id(self)

    @abstractmethod
    def stack(self, members: Sequence[Member], use_graphs: bool) -> Group:
        """Loads the weights of `members` into one group. The first of them holds this model."""


def halvings(model: FairseqEncoderDecoderModel) -> int:
    """How many convolutions halve a speech encoder's input. A text encoder has none."""
    return len(model.encoder.subsample.conv_layers) if isinstance(model, AsrTransformer | S2TTransformerModel) else 0


def encoder_layers(model: FairseqEncoderDecoderModel) -> list[nn.Module]:
    """The Transformer layers of a speech or text encoder."""
    return list(model.encoder.transformer_layers if halvings(model) else model.encoder.layers)


def why_unstackable(member: Member) -> str | None:
    """Why the stacked engine cannot run a member, or None if it can."""
    model = member.model
    if isinstance(model, LazyStackedModel):
        return None
    if type(model) not in _ARCHITECTURES:
        return member.spec.traits.why_not_stacked or f"{type(model).__name__} is not a plain Transformer"
    if getattr(model.encoder, "conv_version", "s2t_transformer") != "s2t_transformer":  # a choice on fairseq's main
        return "its input convolutions are two-dimensional"
    if member.target_order is not None:
        return "its dictionary is in another order"
    if type(model.decoder.embed_tokens) is not nn.Embedding or model.decoder.embed_positions is None:
        return "its decoder has no plain token and position embeddings"
    for module in model.modules():
        if isinstance(module, FairseqDropout) and module.apply_during_inference:
            return "it keeps dropout while decoding"
        for part in _UNSUPPORTED_PARTS:
            if getattr(module, part, None) is not None and getattr(module, part) not in (False, 0):
                return f"it uses {part}"
    return None


def shape_of(member: Member) -> Hashable:
    """A key that is equal for members that can share a stack. Their input layers run apart, so those may differ."""
    model = member.model
    if isinstance(model, LazyStackedModel):
        return id(member) if member.target_order is not None else (model.shape(), member.device, member.lexicon)
    layers = [*encoder_layers(model), *model.decoder.layers]
    modules = [*layers, model.decoder, model.encoder.layer_norm, model.encoder.ctc_proj if member.ctc_weight else None]
    sizes = [m and tuple((name, p.shape, p.dtype, p.device) for name, p in m.named_parameters()) for m in modules]
    return (
        tuple(sizes),
        tuple(map(layer_style, layers)),
        model.decoder.embed_scale,
        halvings(model),
        member.spec.sample_rate,  # the number of frames depends on it
        member.spec.traits.source_index,
        member.lexicon,
    )


def layer_style(layer: TransformerEncoderLayer | TransformerDecoderLayer) -> LayerStyle:
    """A layer's heads, place of norm and activation. Our own layers state only the first: they are pre-norm ReLU."""
    activation = getattr(layer, "activation_fn", nn.functional.relu)
    return LayerStyle(layer.self_attn.num_heads, getattr(layer, "normalize_before", True), activation)
