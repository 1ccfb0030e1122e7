"""One batch of inputs, and each member's own reading of it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from ..members import MemberSpec, Source
from ..members.member import ReadsDataFolder


@dataclass
class Sources:
    items: Sequence[Source]
    lengths: Tensor  # frames of 10 ms, or tokens; on the search's device
    kind: Literal["speech", "binarized", "text"]
    subset: str = ""
    tokens: Tensor | None = None  # binarised text, padded as the members read it
    empty: Sequence[int] = ()  # the items that hold nothing, and so get no words
    are_joined: bool = False  # each item is a text for each member, with tabs between

    def __len__(self) -> int:
        return len(self.items)

    def prepare(self, specs: Sequence[MemberSpec]) -> list[tuple[Tensor, Tensor]]:
        """Each member's padded input and its lengths. Members that read alike share one."""
        readers = {
            _key(spec): spec.for_subset(self.subset) if isinstance(spec, ReadsDataFolder) else spec for spec in specs
        }
        prepared: dict[Hashable, list[Tensor]] = {key: [] for key in readers}
        for item in self.items:
            for key, reader in readers.items():
                own = str(item).split("\t")[reader.traits.source_index] if self.are_joined else item
                prepared[key].append(reader.prepare(own))
        batches = {
            key: (readers[key].collate(own).to(self.lengths.device), self.lengths.new_tensor(list(map(len, own))))
            for key, own in prepared.items()
        }
        return [batches[_key(spec)] for spec in specs]


def _key(spec: MemberSpec) -> Hashable:
    return spec.input_key, spec.traits.source_index
