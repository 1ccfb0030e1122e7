"""The stacked encoder."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...models.encoder import padding_mask, subsample
from .layers import Convolution, Layer
from .weights import Weights


def embed(model: Any, source: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """One member's input to its first layer, [sentences, positions, width], and the padding."""
    encoder = model.encoder
    if not source.is_floating_point():
        return encoder.forward_embedding(source)[0], source == encoder.padding_idx
    convolutions = encoder.subsample.conv_layers
    x, lengths = subsample(convolutions, source.to(convolutions[0].weight.dtype), lengths)
    padding = padding_mask(lengths, x.size(1))
    return encoder.embed_positions(padding).add(x, alpha=encoder.embed_scale), padding


def as_attention_mask(padding: Tensor, dtype: torch.dtype) -> Tensor:
    """[sentences, 1, positions], to be added to attention scores."""
    return torch.zeros_like(padding, dtype=dtype).masked_fill_(padding, -torch.inf)[:, None]


def run_layers(weights: Weights, x: Tensor, padding: Tensor) -> Tensor:
    """Encode [members, sentences, positions, width]."""
    mask = None
    if len(padding) > 1 or x.is_cuda or padding.any():
        mask = as_attention_mask(padding, x.dtype).repeat(len(x), 1, 1)[:, None]
    shape, x = x.shape, x.flatten(1, 2)
    for layer in weights.encoder_layers:
        x = layer.residual(x, layer.attention_norm, partial(_attend, layer, shape[2], mask))
        if layer.convolution is not None:
            x = layer.residual(x, layer.convolution.norm, partial(_convolve, layer.convolution, padding))
        x = layer.residual(x, layer.feed_forward_norm, layer.feed_forward)
    return (x if weights.encoder_norm is None else weights.encoder_norm(x)).view(shape)


def _attend(layer: Layer, positions: int, mask: Tensor | None, x: Tensor) -> Tensor:
    fused = layer.query_key_value(x).view(-1, positions, 3, layer.heads, x.size(2) // layer.heads)
    query, key, value = fused.permute(2, 0, 3, 1, 4)
    mixed = functional.scaled_dot_product_attention(query, key, value, mask)
    return layer.attention_output(mixed.transpose(1, 2).reshape(x.shape))


def _convolve(convolution: Convolution, padding: Tensor, x: Tensor) -> Tensor:
    members, _, width = x.shape
    gated = functional.glu(convolution.gate(x)).view(members, *padding.shape, width).masked_fill_(padding[..., None], 0)
    # The members' channels side by side, in one channels-last image of height 1.
    image = gated.permute(1, 2, 0, 3).flatten(2)[:, None].permute(0, 3, 1, 2)
    kernel = convolution.kernel.flatten(0, 1)
    mixed = functional.conv2d(
        image, kernel, convolution.bias.flatten(), 1, (0, kernel.size(3) // 2), groups=len(kernel)
    )
    mixed = mixed[:, :, 0].unflatten(1, (members, width)).permute(1, 0, 3, 2).reshape(x.shape)
    return convolution.output(functional.silu(mixed))
