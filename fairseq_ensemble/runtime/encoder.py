"""The stacked encoder."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from .layers import Convolution, Layer, Norm
from .operations import attend_once


def as_attention_mask(padding: Tensor, dtype: torch.dtype) -> Tensor:
    """Turn `padding`, [sentences, positions], into a mask to add to attention scores, [sentences, 1, positions]."""
    return torch.zeros_like(padding, dtype=dtype).masked_fill_(padding, -torch.inf)[:, None]


def run_layers(layers: list[Layer], norm: Norm | None, x: Tensor, mask: Tensor | None = None) -> Tensor:
    """Encode [members, sentences, positions, width]. `mask`, [sentences, 1, positions], is added to the scores."""
    shape, x = x.shape, x.flatten(1, 2)
    for layer in layers:
        x = layer.self_attention_block(x, partial(_attend, layer, shape[1], mask))
        if (conv := layer.convolution) is not None:
            x = layer.block(x, conv.norm, conv.gate, partial(_convolve, conv, shape[2], mask), conv.output)
        x = layer.feed_forward_block(x)
    return (x if norm is None else norm(x)).view(shape)


def _attend(layer: Layer, sentences: int, mask: Tensor | None, projected: Tensor) -> Tensor:
    members, rows, _ = projected.shape
    fused = projected.view(members, sentences, rows // sentences, 3, layer.heads, -1)
    query, key, value = fused.flatten(0, 1).permute(2, 0, 3, 1, 4)
    mixed = attend_once(query, key, value, None if mask is None else mask.repeat(members, 1, 1)[:, None])
    return mixed.transpose(1, 2).reshape(members, rows, -1)


def _convolve(convolution: Convolution, positions: int, mask: Tensor | None, projected: Tensor) -> Tensor:
    members, width = len(projected), projected.size(2) // 2
    gated = functional.glu(projected).view(members, -1, positions, width)
    if mask is not None:
        gated.masked_fill_(mask.mT.isinf(), 0)
    # The members' channels side by side, in one channels-last image of height 1.
    image = gated.permute(1, 2, 0, 3).flatten(2)[:, None].permute(0, 3, 1, 2)
    kernel, bias = convolution.kernel.flatten(0, 1), convolution.bias.flatten()
    mixed = functional.conv2d(image, kernel, bias, padding=(0, kernel.size(3) // 2), groups=len(kernel))
    mixed = mixed[:, :, 0].unflatten(1, (members, width)).permute(1, 0, 3, 2).reshape(members, -1, width)
    return functional.silu(mixed)
