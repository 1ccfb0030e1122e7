"""The members of an ensemble behind one interface: encode, step, reorder, and profiles along a given text."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..combiners.base import LOG_ZERO
from ..members.member import EncodedGroup, Group, Member
from .alignment import spread_over_source
from .ctc import CtcPrefixScorer

# (member index, its input, lengths) -> the input that it is given
InputFilter = Callable[[int, Tensor, Tensor], Tensor]


@dataclass
class _Part:
    """One group's encoder output, and where its members stand in the profile."""

    encoded: EncodedGroup
    members: list[Member]
    positions: list[int]
    ctc: tuple[Tensor, Tensor] | None  # the heads' probabilities and lengths, if these members decode with CTC


class Engine:
    def __init__(self, members: Sequence[Member], groups: Sequence[Group], eos: int, is_reference: bool) -> None:
        """`groups` may leave out members that nothing selects. A reference engine always uses fairseq's search."""
        self.members = list(members)
        self.groups = list(groups)
        self.eos = eos
        self.is_reference = is_reference

    @torch.no_grad()
    def encode(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor,
        alter: InputFilter | None = None,
        members: Collection[int] | None = None,
    ) -> "Encoded":
        """Run the encoders of the members at these positions, by default all."""
        position_of = {id(member): position for position, member in enumerate(self.members)}
        parts = []
        for group in self.groups:
            in_group = [position_of[id(member)] for member in group.members]
            for run in _runs([members is None or position in members for position in in_group]):
                positions, inputs = in_group[run], [member.own_input(src_tokens) for member in group.members[run]]
                if alter is not None:
                    inputs = [alter(at, own, src_lengths) for at, own in zip(positions, inputs, strict=True)]
                encoded = group.encode(inputs, src_lengths, run.start)
                ctc = encoded.ctc_probs() if group.members[0].ctc_weight else None
                parts.append(_Part(encoded, group.members[run], positions, ctc))
        return Encoded(parts, src_tokens, src_lengths, self.eos)


@dataclass
class Encoded:
    """Every member's encoder output for one batch."""

    parts: list[_Part]
    src_tokens: Tensor
    src_lengths: Tensor
    eos: int

    def select(self, members: Sequence[int]) -> "Encoded":
        """The output of some members, in the given order, without running or copying anything."""
        parts = []
        for part in self.parts:
            for run in _runs([position in members for position in part.positions]):
                positions = [members.index(position) for position in part.positions[run]]
                ctc = part.ctc and (part.ctc[0][run], part.ctc[1])
                parts.append(_Part(part.encoded.part(run), part.members[run], positions, ctc))
        return Encoded(parts, self.src_tokens, self.src_lengths, self.eos)

    @torch.no_grad()
    def start(self, beam: int = 1, attention: bool = False) -> "Profiler":
        return Profiler(self, beam, attention)


class Profiler:
    """Gives the decision profile at each step of one search."""

    def __init__(self, encoded: Encoded, beam: int, attention: bool) -> None:
        self._encoded = encoded
        self._beam = beam
        self._rows = beam * len(encoded.src_tokens)
        self._decoders = [part.encoded.start(beam, attention) for part in encoded.parts]
        self._ctc = {
            index: (
                CtcPrefixScorer(*part.ctc, beam, encoded.eos),
                part.ctc[0].new_tensor([member.ctc_weight for member in part.members])[:, None, None],
            )
            for index, part in enumerate(encoded.parts)
            if part.ctc is not None
        }
        positions = [position for part in encoded.parts for position in part.positions]
        self._order = None if positions == sorted(positions) else encoded.src_lengths.new_tensor(positions).argsort()
        self.attention: dict[int, Tensor] = {}  # of the last step: member -> [rows, source]

    @torch.no_grad()
    def step(self, tokens: Tensor) -> Tensor:
        """From the prefixes [rows, length] to the profile [members, rows, vocabulary]."""
        outputs = []
        for index, (part, decoder) in enumerate(zip(self._encoded.parts, self._decoders, strict=True)):
            log_probs, attention = decoder.step(tokens)
            if index in self._ctc:
                scorer, weights = self._ctc[index]
                if tokens.size(1) > 1:
                    scorer.extend(tokens[:, -1])
                mixed = scorer.next_log_probs().lerp_(log_probs.clamp_min(LOG_ZERO), 1 - weights)
                log_probs = torch.log_softmax(mixed, -1, out=mixed)
            if attention is not None:
                spread = spread_over_source(attention, self._encoded.src_tokens.size(1))
                self.attention.update(zip(part.positions, spread, strict=True))
            outputs.append(log_probs)
        profile = outputs[0] if len(outputs) == 1 else torch.cat(outputs)
        return profile if self._order is None else profile[self._order]

    def reorder(self, rows: Tensor) -> None:
        """Continue from these rows, which come `beam` to a sentence."""
        if self._beam == 1 and len(rows) == self._rows:  # every row stays where it is
            return
        sentences = rows[:: self._beam] // self._beam if len(rows) < self._rows else None
        self._rows = len(rows)
        for decoder in self._decoders:
            decoder.reorder(rows, sentences)
        for scorer, _ in self._ctc.values():
            scorer.reorder(rows, sentences)


def steps_along(
    targets: Tensor, pad: int, eos: int, reorder: Callable[[Tensor], None]
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Walk along padded texts [batch, length], calling `reorder` to drop the finished ones.

    Yields the unfinished sentences' indices, their prefixes and their true next tokens.
    """
    targets = targets.gather(1, (targets == pad).byte().argsort(dim=1, stable=True))  # padding to the right
    texts = torch.nn.functional.pad(targets, (1, 0), value=eos)
    sentences = torch.arange(len(texts), device=texts.device)
    for length in range(1, int((texts != pad).sum(1).max())):
        unfinished = (texts[:, length] != pad).nonzero()[:, 0]
        if len(unfinished) < len(texts):
            reorder(unfinished)
            texts, sentences = texts[unfinished], sentences[unfinished]
        yield sentences, texts[:, :length], texts[:, length]


def _runs(chosen: list[bool]) -> Iterator[slice]:
    start = None
    for index, is_chosen in enumerate([*chosen, False]):
        if is_chosen and start is None:
            start = index
        elif not is_chosen and start is not None:
            yield slice(start, index)
            start = None
