"""The members of an ensemble behind one interface: encode, step and reorder."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..combiners.base import LOG_ZERO
from ..data.vocabulary import EOS
from ..members import EncodedGroup, Group, GroupDecoder, Member
from ..members.lexicon import Lexicon
from ..members.spec import leader_among
from ..runtime.heap import keep_heap_small
from .ctc import CtcPrefixScorer
from .faults import NanWatch, nan_complaint
from .following.building import build_reader
from .following.follower import DEFAULT_CANDIDATES, Candidates, Follower, as_profile_row
from .following.reader import Reader
from .hypothesis import spread_over_source
from .sources import Sources

if TYPE_CHECKING:
    from .drafts import Hearing

# (member index, its input, lengths) -> the input that it is given
InputFilter = Callable[[int, Tensor, Tensor], Tensor]


@dataclass
class EncodedPart:
    """One group's encoder output, and where its members stand in the profile."""

    encoded: EncodedGroup
    members: list[Member]
    positions: list[int]
    ctc: tuple[Tensor, Tensor] | None  # the heads' probabilities and lengths, if these members decode with CTC

    def some(self, members: slice, positions: list[int]) -> "EncodedPart":
        ctc = self.ctc and (self.ctc[0][members], self.ctc[1])
        return EncodedPart(self.encoded.part(members), self.members[members], positions, ctc)


def leader_of(members: Sequence[Member]) -> int:
    return leader_among([member.spec for member in members])


class Engine:
    def __init__(self, members: Sequence[Member], groups: Sequence[Group], is_reference: bool) -> None:
        """`groups` may leave out members that nothing selects. A reference engine uses fairseq's search loop."""
        self.members = list(members)
        self.groups = list(groups)
        self.is_reference = is_reference

    @torch.no_grad()
    def encode(
        self, sources: Sources, alter: InputFilter | None = None, members: Collection[int] | None = None
    ) -> "Encoded":
        """Run the encoders of the members at these positions, by default all."""
        position_of = {id(member): position for position, member in enumerate(self.members)}
        in_groups = [[position_of[id(member)] for member in group.members] for group in self.groups]
        running = [position for own in in_groups for position in own if members is None or position in members]
        prepared = dict(zip(running, sources.prepare([self.members[at].spec for at in running]), strict=True))
        parts = []
        seconds: dict[int, float] = {}
        for group, in_group in zip(self.groups, in_groups, strict=True):
            for run in _runs([position in prepared for position in in_group]):
                positions, started = in_group[run], time.perf_counter()
                inputs = [prepared[at][0] if alter is None else alter(at, *prepared[at]) for at in positions]
                encoded = group.encode(inputs, prepared[positions[0]][1], run.start)
                ctc = encoded.ctc_probs() if group.members[0].ctc_weight else None
                parts.append(EncodedPart(encoded, group.members[run], positions, ctc))
                seconds |= dict.fromkeys(positions, (time.perf_counter() - started) / len(positions))
        return Encoded(parts, sources, seconds=seconds)


@dataclass
class Encoded:
    """Every member's encoder output for one batch."""

    parts: list[EncodedPart]
    sources: Sources
    hearings: "dict[int, list[Hearing]]" = field(default_factory=dict)  # by member; see `hearings_of`
    seconds: dict[int, float] = field(default_factory=dict)  # that each member's encoder took on the host

    def select(self, members: Sequence[int]) -> "Encoded":
        """The output of some members, in the given order, without running or copying anything."""
        parts = []
        for part in self.parts:
            for run in _runs([position in members for position in part.positions]):
                parts.append(part.some(run, [members.index(position) for position in part.positions[run]]))
        return Encoded(parts, self.sources)

    @property
    def members(self) -> list[Member]:
        """In the profile's order."""
        by_position = {
            at: member for part in self.parts for at, member in zip(part.positions, part.members, strict=True)
        }
        return [by_position[position] for position in sorted(by_position)]

    @torch.no_grad()
    def reader(self, position: int, leader: Lexicon) -> Reader:
        """One member, as it scores text that is written in the `leader`'s way."""
        (part,) = self.select([position]).parts
        return build_reader(part.members[0], part.encoded, part.ctc, leader, self.sources.lengths)

    @torch.no_grad()
    def start(self, beam: int = 1, attention: bool = False, candidates: int | None = None) -> "ProfileDecoder":
        return ProfileDecoder(self, beam, attention, candidates or DEFAULT_CANDIDATES)


class _PartDecoder(GroupDecoder):
    """A group's decoders, its CTC heads, or the two mixed."""

    def __init__(self, part: EncodedPart, beam: int, attention: bool) -> None:
        first = part.members[0]
        self._decoder = part.encoded.start(beam, attention) if first.spec.has_decoder else None
        self._ctc = None
        if part.ctc is not None:
            self._ctc = CtcPrefixScorer(*part.ctc, beam, EOS, first.word_break)
            self._ctc_weights = part.ctc[0].new_tensor([member.ctc_weight for member in part.members])[:, None, None]

    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor | None]:
        if self._ctc is None:
            assert self._decoder is not None
            return self._decoder.step(tokens)
        if tokens.size(1) > 1:
            self._ctc.extend(tokens[:, -1])
        if self._decoder is None:
            return self._ctc.next_log_probs(), None
        log_probs, attention = self._decoder.step(tokens)
        mixed = self._ctc.next_log_probs().lerp_(log_probs.clamp_min(LOG_ZERO), 1 - self._ctc_weights)
        return torch.log_softmax(mixed, -1, out=mixed), attention

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        for scorer in (self._decoder, self._ctc):
            if scorer is not None:
                scorer.reorder(rows, sentences)


class ProfileDecoder:
    """Gives the decision profile at each step of one search."""

    def __init__(self, encoded: Encoded, beam: int, attention: bool, candidates: int) -> None:
        members, sentences = encoded.members, len(encoded.sources)
        leader = leader_of(members)
        self.lexicon = lexicon = members[leader].lexicon
        self._parts = [part for part in encoded.parts if part.members[0].lexicon is lexicon]
        self._beam, self._candidates, self._rows = beam, candidates, beam * sentences
        self._source_width = int(encoded.sources.lengths.max()) if attention else 0
        self._decoders = [_PartDecoder(part, beam, attention) for part in self._parts]
        positions = [position for part in self._parts for position in part.positions]
        self._leader = positions.index(leader)
        following = [position for position in range(len(members)) if position not in positions]
        self._followers = [Follower(encoded.reader(at, lexicon), lexicon.pieces, sentences, beam) for at in following]
        self._watch = NanWatch([nan_complaint(members[position].name) for position in positions])
        positions += following
        in_order = positions == sorted(positions)
        self._order = None if in_order else encoded.sources.lengths.new_tensor(positions).argsort()
        self.attention: dict[int, Tensor] = {}  # of the last step: member -> [rows, source]

    @torch.no_grad()
    def step(self, tokens: Tensor) -> Tensor:
        """From the prefixes [rows, length] to the profile [members, rows, vocabulary]."""
        keep_heap_small()
        outputs = []
        for part, decoder in zip(self._parts, self._decoders, strict=True):
            log_probs, attention = decoder.step(tokens)
            if attention is not None:
                spread = spread_over_source(attention, self._source_width)
                self.attention.update(zip(part.positions, spread, strict=True))
            outputs.append(log_probs)
        profile = outputs[0] if len(outputs) == 1 else torch.cat(outputs)
        self._watch.look_at(profile)
        if self._followers:
            leader = profile[self._leader]
            candidates = Candidates.best_of(leader, self._candidates)
            rows = [as_profile_row(own.score(tokens, candidates), candidates, leader) for own in self._followers]
            profile = torch.stack([*profile, *rows])
        return profile if self._order is None else profile[self._order]

    def reorder(self, rows: Tensor) -> Tensor | None:
        """Continue from these rows, which come `beam` to a sentence. Returns `GroupDecoder.reorder`'s sentences."""
        if self._beam == 1 and len(rows) == self._rows:  # every row stays where it is
            return None
        sentences = rows[:: self._beam] // self._beam if len(rows) < self._rows else None
        self._rows = len(rows)
        for decoder in self._decoders:
            decoder.reorder(rows, sentences)
        for follower in self._followers:
            follower.reorder(rows)
        return sentences

    def finish(self) -> None:
        self._watch.check()


def _runs(chosen: list[bool]) -> Iterator[slice]:
    start = None
    for index, is_chosen in enumerate([*chosen, False]):
        if is_chosen and start is None:
            start = index
        elif not is_chosen and start is not None:
            yield slice(start, index)
            start = None
