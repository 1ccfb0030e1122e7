"""One batch of inputs, and each member's model input for it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from torch import Tensor

from ..data.locations import split_location
from ..features import Audio
from ..members import MemberSpec, Source
from ..members.member import ReadsDataFolder


@dataclass(frozen=True)
class Origin:
    """Where a batch's recording comes from."""

    name: str = ""  # a row's id, or a recording as it was given
    file: str = ""
    start: float = 0.0  # in seconds, in that file
    channel: int | None = None  # from 1
    is_part: bool = False  # the file holds more
    is_row: bool = False  # of a manifest

    @classmethod
    def of(cls, name: str, location: str, is_row: bool = False) -> "Origin":
        """That of all the audio at a location, which may be a span or a channel of a file."""
        file, span, channel = split_location(location)
        return cls(name, file, span[0] if span else 0.0, channel, bool(span or channel), is_row)

    def part(self, start: float, channel: int | None) -> "Origin":
        """That of a chunk of it."""
        return replace(self, start=self.start + start, channel=channel or self.channel, is_part=True)


@dataclass
class Sources:
    """One batch of inputs, before any member has read them."""

    items: Sequence[Source]
    lengths: Tensor  # frames of 10 ms, or tokens; on the search's device
    kind: Literal["speech", "binarized", "text"]
    subset: str = ""
    tokens: Tensor | None = None  # binarised text, padded as the members read it
    empty: Sequence[int] = ()  # the items that hold nothing, and so get no words
    are_joined: bool = False  # each item is a text for each member, with tabs between
    origins: Sequence[Origin] = ()  # of recordings, except from `fairseq-interactive`

    def __len__(self) -> int:
        return len(self.items)

    def origin_of(self, row: int) -> Origin:
        """Where one of the recordings comes from, as far as that is known."""
        return self.origins[row] if self.origins else Origin()

    def select(self, rows: Sequence[int]) -> "Sources":
        """A smaller batch of recordings, none of them empty."""
        items, origins = [self.items[row] for row in rows], list(map(self.origin_of, rows))
        return replace(self, items=items, lengths=self.lengths[list(rows)], empty=(), origins=origins)

    def prepare(self, specs: Sequence[MemberSpec]) -> list[tuple[Tensor, Tensor]]:
        """Each member's padded input and its lengths. Members with the same `input_key` share one."""
        in_subset = (spec.for_subset(self.subset) if isinstance(spec, ReadsDataFolder) else spec for spec in specs)
        spec_of = dict(zip(map(_key, specs), in_subset, strict=True))
        prepared: dict[Hashable, list[Tensor]] = {key: [] for key in spec_of}
        views = {spec.view for spec in specs if spec.view.key}
        for item in self.items:
            heard = {view: view(item) for view in views if isinstance(item, Audio)}
            for key, spec in spec_of.items():
                source = str(item).split("\t")[spec.traits.source_index] if self.are_joined else item
                prepared[key].append(spec.prepare(heard.get(spec.view, source)))
        padded = {key: spec_of[key].collate(rows).to(self.lengths.device) for key, rows in prepared.items()}
        lengths = {key: self.lengths.new_tensor(list(map(len, rows))) for key, rows in prepared.items()}
        return [(padded[key], lengths[key]) for key in map(_key, specs)]


def _key(spec: MemberSpec) -> Hashable:
    return spec.input_key, spec.traits.source_index, spec.view
