"""fairseq's Transformers on the stacked engine: which can share a stack, their weights, and their encoders."""

from collections.abc import Hashable, Iterator, Sequence
from operator import attrgetter
from typing import Any

import torch
from fairseq.models import FairseqEncoderDecoderModel
from fairseq.models.speech_to_text.s2t_transformer import S2TTransformerModel
from fairseq.models.transformer import TransformerModel, TransformerModelBase
from fairseq.modules import FairseqDropout, TransformerDecoderLayer, TransformerEncoderLayer
from torch import Tensor, nn

from ...models.asr_transformer import AsrTransformer, TinyAsrTransformer, padding_mask, subsample
from ...runtime.heap import keep_heap_small, release_freed_memory
from ...runtime.int8 import Int8Linear
from ...runtime.int8_modules import Int8Module, drop_unused_copies
from ...runtime.layers import Convolution, Layer, Linear, Norm, Projection, as_attention_mask, run_layers
from ...runtime.weights import LayerStyle, Parameters, Weights
from ..capabilities import EncodedGroup
from ..member import Member
from ..stacked import Stack, StackEncoded

# Exact classes, because a subclass may compute anything.
_ARCHITECTURES = (AsrTransformer, TinyAsrTransformer, S2TTransformerModel, TransformerModel, TransformerModelBase)
_UNSUPPORTED_PARTS = (
    *("adaptive_softmax", "project_in_dim", "project_out_dim", "quant_noise", "cross_self_attention"),
    *("c_attn", "attn_ln", "ffn_layernorm", "w_resid", "use_xformers", "expert_network"),
)
# A CPU encodes blocks whose widest activation has about this many numbers, so that they stay in its cache.
_CPU_BLOCK_SIZE = 1_000_000


def subsampling_layers(model: FairseqEncoderDecoderModel) -> int:
    """How many convolutions halve a speech encoder's input. A text encoder has none."""
    return len(model.encoder.subsample.conv_layers) if isinstance(model, AsrTransformer | S2TTransformerModel) else 0


def encoder_layers(model: FairseqEncoderDecoderModel) -> list[nn.Module]:
    """The Transformer layers of a speech or text encoder."""
    return list(model.encoder.transformer_layers if subsampling_layers(model) else model.encoder.layers)


def why_unstackable(member: Member) -> str | None:
    """Why the stacked engine cannot run a member, or None if it can."""
    model = member.model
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
    layers = [*encoder_layers(model), *model.decoder.layers]
    modules = [*layers, model.decoder, model.encoder.layer_norm, model.encoder.ctc_proj if member.ctc_weight else None]
    sizes = [
        module and tuple((name, each.shape, each.dtype, each.device) for name, each in module.named_parameters())
        for module in modules
    ]
    return (
        tuple(sizes),
        tuple(map(layer_style, layers)),
        model.decoder.embed_scale,
        subsampling_layers(model),
        member.spec.sample_rate,  # the number of frames depends on it
        member.spec.traits.source_index,
        member.token_set,
    )


def layer_style(layer: TransformerEncoderLayer | TransformerDecoderLayer) -> LayerStyle:
    """A layer's heads, position of norm and activation. Our own layers state only the first: they are pre-norm ReLU."""
    activation = getattr(layer, "activation_fn", nn.functional.relu)
    return LayerStyle(layer.self_attn.num_heads, getattr(layer, "normalize_before", True), activation)


def stack_weights(models: Sequence[FairseqEncoderDecoderModel], with_ctc: bool) -> Weights:
    """Stacks the weights of fairseq models of one shape, with their CTC heads if `with_ctc`."""
    for model in models:
        drop_unused_copies(model)
    params, decoder = _ModuleParameters(models), models[0].decoder
    embeddings = params.tensor("decoder.embed_tokens.weight")
    is_tied = all(model.decoder.output_projection.weight is model.decoder.embed_tokens.weight for model in models)
    is_learned = isinstance(decoder.embed_positions, nn.Embedding)
    encoder = "encoder.transformer_layers" if subsampling_layers(models[0]) else "encoder.layers"
    return Weights(
        encoder_layers=[params.whole_layer(f"{encoder}.{index}") for index in range(len(encoder_layers(models[0])))],
        encoder_norm=params.optional_norm("encoder.layer_norm"),
        ctc_head=params.linear("encoder.ctc_proj") if with_ctc else None,
        embeddings=embeddings,
        embedding_scale=decoder.embed_scale,
        embedding_norm=params.optional_norm("decoder.layernorm_embedding"),
        learned_positions=params.tensor("decoder.embed_positions.weight") if is_learned else None,
        first_position=decoder.padding_idx + 1,
        decoder_layers=[params.whole_layer(f"decoder.layers.{index}") for index in range(len(decoder.layers))],
        decoder_norm=params.optional_norm("decoder.layer_norm"),
        output=Linear(embeddings, None) if is_tied else params.linear("decoder.output_projection"),
    )


class _ModuleParameters(Parameters):
    def __init__(self, models: Sequence[FairseqEncoderDecoderModel]) -> None:
        self._models = models

    def _first(self, path: str) -> Any:
        return attrgetter(path)(self._models[0])

    def tensor(self, name: str) -> Tensor:
        return self._stack([name])

    def linear(self, *paths: str) -> Projection:
        def stacked(name: str, along: int = 0) -> Tensor:
            return self._stack([f"{path}.{name}" for path in paths], along)

        if isinstance(first := self._first(paths[0]), Int8Module):
            return Int8Linear(stacked("values"), stacked("terms", along=1), first.in_features)
        return Linear(stacked("weight"), None if first.bias is None else stacked("bias")[:, None])

    def epsilon(self, path: str) -> float:
        return self._first(path).eps

    def optional_norm(self, path: str) -> Norm | None:
        """The layer norm at `path`, or None if the models have none there."""
        return None if self._first(path) is None else self.norm(path)

    def whole_layer(self, path: str) -> Layer:
        """The Transformer layer at `path`, with its convolution if it has one."""
        release_freed_memory()
        module = self._first(path)
        layer = self.layer(path, layer_style(module), reads_source=path.startswith("decoder"))
        if getattr(module, "convolution", None) is not None:
            layer.convolution = Convolution(
                self.norm(f"{path}.convolution.layer_norm"),
                self.linear(f"{path}.convolution.gate"),
                self.tensor(f"{path}.convolution.depthwise.weight"),
                self.tensor(f"{path}.convolution.depthwise.bias"),
                self.linear(f"{path}.convolution.out_proj"),
            )
        return layer

    def _stack(self, names: list[str], along: int = 0) -> Tensor:
        """Joins each model's parameters along a dimension, stacks the models, and frees the originals."""
        parameters = [[attrgetter(name)(model) for name in names] for model in self._models]
        joined = torch.cat(parameters[0], along)
        stacked = joined.new_empty(len(parameters), *joined.shape)
        for row, originals in zip(stacked, parameters, strict=True):
            for view, parameter in zip(row.chunk(len(names), along), originals, strict=True):
                parameter.data = view.copy_(parameter.detach())
        return stacked


class StackedGroup(Stack):
    """Runs fairseq Transformers of one shape as a single batched model."""

    def __init__(self, members: Sequence[Member], use_graphs: bool) -> None:
        with torch.no_grad():
            with_ctc = all(member.ctc_weight or member.spec.has_ctc_head for member in members)
            weights = stack_weights([member.model for member in members], with_ctc)
        super().__init__(members, weights, use_graphs)
        self._subsampling_layers = subsampling_layers(members[0].model)

    def encode(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> EncodedGroup:
        states = padding = None
        running = range(first, first + len(inputs))
        for members, sentences in self._blocks(running, inputs[0], lengths):
            keep_heap_small()
            # Text may be padded on either side, and is short. Speech is cut to the block's longest utterance.
            frames = int(lengths[sentences].max()) if self._subsampling_layers and not lengths.is_cuda else None
            sources = {member: inputs[member - first][sentences, :frames] for member in members}
            embedded = [_embed(self.members[member].model, sources[member], lengths[sentences]) for member in members]
            x = torch.stack([x for x, _ in embedded])
            block_padding = embedded[0][1]
            weights = self.part(members).weights
            mask = as_attention_mask(block_padding, x.dtype) if x.is_cuda or block_padding.any() else None
            encoded = run_layers(weights.encoder_layers, weights.encoder_norm, x, mask)
            if states is None or padding is None:
                positions = self._positions(inputs[0].size(1))
                states = encoded.new_zeros(len(inputs), len(lengths), positions, encoded.size(3))
                padding = block_padding.new_ones(len(lengths), positions)
            states[members.start - first : members.stop - first, sentences, : encoded.size(2)] = encoded
            padding[sentences, : encoded.size(2)] = block_padding
        assert states is not None and padding is not None
        return StackEncoded(self, running, states, as_attention_mask(padding, states.dtype))

    def _positions(self, source_length: int) -> int:
        return -(-source_length // 2**self._subsampling_layers)

    def _blocks(self, running: range, source: Tensor, lengths: Tensor) -> Iterator[tuple[range, slice]]:
        """The members and the sentences of each block that is encoded at once."""
        if source.is_cuda or not self.weights.encoder_layers:
            yield running, slice(None)
            return
        per_sentence = self._positions(source.size(1)) * self.weights.encoder_layers[0].expand.outputs
        sentences = min(len(lengths), max(1, _CPU_BLOCK_SIZE // per_sentence))
        members = max(1, _CPU_BLOCK_SIZE // (sentences * per_sentence))
        for first_member in range(0, len(running), members):
            for first in range(0, len(lengths), sentences):
                yield running[first_member : first_member + members], slice(first, first + sentences)


def _embed(model: FairseqEncoderDecoderModel, source: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """One member's input to its first layer, [sentences, positions, width], and the padding."""
    encoder = model.encoder
    if not source.is_floating_point():
        return encoder.forward_embedding(source)[0], source == encoder.padding_idx
    convolutions = encoder.subsample.conv_layers
    x, lengths = subsample(convolutions, source.to(convolutions[0].weight.dtype), lengths)
    padding = padding_mask(lengths, x.size(1))
    return encoder.embed_positions(padding).add(x, alpha=encoder.embed_scale), padding
