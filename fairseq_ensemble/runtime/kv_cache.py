"""The key-value cache of attention: in the activations' type, or packed in bfloat16 for int8 members."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .int8 import Int8Linear, method
from .layers import Projection
from .operations import attend, kernels_for

_BLOCK = 64  # of keys in a packed cache, and of a head's width
_CPU_ROWS_AT_ONCE = 1024


@dataclass
class KVCache:
    """One layer's attention keys and values, for all the members and sentences."""

    stored: Tensor  # [2, members, sentences, heads, slots, head width]
    indices: Tensor | None = None  # of the sentences that remain. A kernel skips the others, so nothing is copied

    @classmethod
    def of_states(cls, projection: Projection, states: Tensor, heads: int) -> "KVCache":
        """The keys and values of an encoder's states, [members, sentences, positions, width]."""
        members, sentences, positions, width = states.shape
        kind = PackedKVCache if isinstance(projection, Int8Linear) and can_pack_heads(width // heads) else KVCache
        cache = kind.empty(states, (2, members, sentences, heads, positions, width // heads))
        at_once = max(1, _CPU_ROWS_AT_ONCE // (members * positions)) if states.is_cpu else sentences
        for first in range(0, sentences, at_once):
            batch = states[:, first : first + at_once]
            cache.fill(first, projection(batch.flatten(1, 2)).view(*batch.shape[:3], 2, heads, -1))
        return cache

    @classmethod
    def empty(cls, like: Tensor, shape: tuple[int, ...]) -> "KVCache":
        """An unfilled cache of this shape, on the device of `like`."""
        return cls(like.new_empty(shape))

    def fill(self, first: int, projected: Tensor) -> None:
        """Store sentences from `first` on, given [members, sentences, positions, (q,) k and v, heads, head width]."""
        self.stored[:, :, first : first + projected.size(1)] = projected[:, :, :, -2:].permute(3, 0, 1, 4, 2, 5)

    def write(self, slots: Tensor, projected: Tensor) -> None:
        """Store one step's keys and values in these slots of each sentence that remains."""
        if self.indices is None:
            self.stored.index_copy_(4, slots, projected[:, :, :, -2:].permute(3, 0, 1, 4, 2, 5))
        else:
            self.stored[:, :, self.indices[:, None], :, slots] = projected[:, :, :, -2:].permute(1, 2, 3, 0, 4, 5)

    def of_members(self, members: slice) -> "KVCache":
        """The cache of only these members."""
        return replace(self, stored=self.stored[:, members].contiguous())

    def of_sentences(self, sentences: Tensor) -> "KVCache":
        """The cache of only these sentences, in this order."""
        kept = replace(self, indices=sentences if self.indices is None else self.indices[sentences])
        return kept if self._has_kernel else KVCache(kept.compact())

    @property
    def _has_kernel(self) -> bool:
        return kernels_for(self.stored, self.stored.size(3) * self.stored.size(5)) is not None

    def compact(self) -> Tensor:
        """`stored`, with only the sentences that remain."""
        return self.stored if self.indices is None else self.stored.index_select(2, self.indices)

    def keys(self) -> Tensor:
        """The remaining sentences' keys, [members, sentences, heads, slots, head width]."""
        return self.compact()[0]

    def attend(self, projected: Tensor, mask: Tensor, used: int) -> Tensor:
        """Attend to the first `used` slots. The shapes are those of `operations.attend`."""
        return attend(projected, self.stored, mask, used, self.indices)


def can_pack_heads(head_width: int) -> bool:
    """Whether an int8 member's keys and values can be packed in bfloat16, which rounds less than int8 has already."""
    return head_width % _BLOCK == 0 and method().kernels is not None


class PackedKVCache(KVCache):
    """A cache in the layout of `packed_attention`. It is filled once, and all of a sentence's queries have one mask."""

    _has_kernel = True

    @classmethod
    def empty(cls, like: Tensor, shape: tuple[int, ...]) -> "KVCache":
        return cls(like.new_empty(*shape[:4], shape[4] + -shape[4] % _BLOCK, shape[5], dtype=torch.bfloat16))

    def fill(self, first: int, projected: Tensor) -> None:
        from . import packed_attention as kernels

        sizes = (*self.stored.shape[1:], first, *projected.shape[1:4])
        kernels.launch(kernels.pack, sizes, projected.contiguous(), self.stored)

    def keys(self) -> Tensor:
        packed = super().keys()
        return packed.view(*packed.shape[:3], -1, packed.size(4), _BLOCK).mT.reshape(packed.shape).float()

    def attend(self, projected: Tensor, mask: Tensor, used: int) -> Tensor:
        from . import packed_attention as kernels

        members, rows, parts_width = projected.shape
        out = projected.new_empty(members, rows, self.stored.size(3) * self.stored.size(5))
        sizes = (*self.stored.shape[1:], len(mask), rows // len(mask), parts_width // out.size(2), mask.size(2))
        indices = torch.arange(len(mask)) if self.indices is None else self.indices
        tensors = projected, self.stored, indices, mask, out
        kernels.launch(kernels.attention, sizes, *(tensor.contiguous() for tensor in tensors))
        return out
