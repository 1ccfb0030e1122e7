"""One layer's keys and values."""

import importlib
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .int8 import Int8Linear, method
from .layers import Projection
from .operations import attend, kernels_for

_BLOCK = 64  # of keys in a packed memory, and of a head's width
_CPU_ROWS_AT_ONCE = 1024


@dataclass
class KVCache:
    stored: Tensor  # [2, members, sentences, heads, slots, head width]
    places: Tensor | None = None  # of the sentences that remain. A kernel can skip the others, so nothing is copied

    @classmethod
    def projected(cls, projection: Projection, states: Tensor, heads: int) -> "KVCache":
        """Of an encoder's states, [members, sentences, positions, width]."""
        members, sentences, positions, width = states.shape
        kind = PackedKVCache if can_pack(projection, width // heads) else KVCache
        memory = kind.empty(states, (2, members, sentences, heads, positions, width // heads))
        at_once = max(1, _CPU_ROWS_AT_ONCE // (members * positions)) if states.is_cpu else sentences
        for first in range(0, sentences, at_once):
            own = states[:, first : first + at_once]
            memory.fill(first, projection(own.flatten(1, 2)).view(*own.shape[:3], 2, heads, -1))
        return memory

    @classmethod
    def empty(cls, like: Tensor, shape: tuple[int, ...]) -> "KVCache":
        return cls(like.new_empty(shape))

    def fill(self, first: int, fused: Tensor) -> None:
        """Sentences from the `first`. `fused` is [members, sentences, positions, parts, heads, head width]."""
        self.stored[:, :, first : first + fused.size(1)] = fused[:, :, :, -2:].permute(3, 0, 1, 4, 2, 5)

    def write(self, slots: Tensor, fused: Tensor) -> None:
        """These slots of each sentence that remains."""
        if self.places is None:
            self.stored.index_copy_(4, slots, fused[:, :, :, -2:].permute(3, 0, 1, 4, 2, 5))
        else:
            self.stored[:, :, self.places[:, None], :, slots] = fused[:, :, :, -2:].permute(1, 2, 3, 0, 4, 5)

    def of_members(self, members: slice) -> "KVCache":
        return replace(self, stored=self.stored[:, members].contiguous())

    def of_sentences(self, sentences: Tensor) -> "KVCache":
        kept = replace(self, places=sentences if self.places is None else self.places[sentences])
        return kept if self._has_kernel else KVCache(kept.compact())

    @property
    def _has_kernel(self) -> bool:
        return kernels_for(self.stored, self.stored.size(3) * self.stored.size(5)) is not None

    def compact(self) -> Tensor:
        """Only the sentences that remain."""
        return self.stored if self.places is None else self.stored.index_select(2, self.places)

    def keys(self) -> Tensor:
        return self.compact()[0]

    def attend(self, projected: Tensor, mask: Tensor, used: int) -> Tensor:
        """As `operations.attend`."""
        return attend(projected, self.stored, mask, used, self.places)


@cache
def _packed_kernels() -> Any:
    return importlib.import_module(f"{__package__}.packed_attention")


def can_pack(projection: Projection, head_width: int) -> bool:
    """bfloat16 rounds less than int8 has already."""
    return isinstance(projection, Int8Linear) and head_width % _BLOCK == 0 and method().kernels is not None


class PackedKVCache(KVCache):
    """In the layout of `packed_attention`. It is filled once, and all of a sentence's queries have one mask."""

    _has_kernel = True

    @classmethod
    def empty(cls, like: Tensor, shape: tuple[int, ...]) -> "KVCache":
        return cls(like.new_empty(*shape[:4], shape[4] + -shape[4] % _BLOCK, shape[5], dtype=torch.bfloat16))

    def fill(self, first: int, fused: Tensor) -> None:
        kernels, sizes = _packed_kernels(), (*self.stored.shape[1:], first, *fused.shape[1:4])
        kernels.launch(kernels.pack, sizes, fused.contiguous(), self.stored)

    def keys(self) -> Tensor:
        packed = super().keys()
        return packed.view(*packed.shape[:3], -1, packed.size(4), _BLOCK).mT.reshape(packed.shape).float()

    def attend(self, projected: Tensor, mask: Tensor, used: int) -> Tensor:
        kernels, (members, rows, parts_width) = _packed_kernels(), projected.shape
        out = projected.new_empty(members, rows, self.stored.size(3) * self.stored.size(5))
        sizes = (*self.stored.shape[1:], len(mask), rows // len(mask), parts_width // out.size(2), mask.size(2))
        places = torch.arange(len(mask)) if self.places is None else self.places
        tensors = projected, self.stored, places, mask, out
        kernels.launch(kernels.attention, sizes, *(own.contiguous() for own in tensors))
        return out
