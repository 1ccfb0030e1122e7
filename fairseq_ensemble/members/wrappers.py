"""Groups whose members are on another device than the search, or have its tokens in another order."""

from collections.abc import Sequence

from torch import Tensor, device

from .capabilities import BranchDecoder, EncodedGroup, GroupDecoder
from .member import Group


class RemoteGroup(Group):
    """Only tokens and distributions cross between the devices at each step."""

    def __init__(self, group: Group, own: device) -> None:
        self.members, self._group, self._own = group.members, group, own

    def encode(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> EncodedGroup:
        encoded = self._group.encode([source.to(self._own) for source in inputs], lengths.to(self._own), first)
        return _RemoteEncoded(encoded, self._own, lengths.device)


class _RemoteEncoded(EncodedGroup):
    def __init__(self, encoded: EncodedGroup, own: device, home: device) -> None:
        self._encoded, self._own, self._home = encoded, own, home

    def start(self, beam: int, attention: bool) -> GroupDecoder:
        return _RemoteDecoder(self._encoded.start(beam, attention), self._own)

    def score_texts(self, texts: Sequence[Tensor], beam: int) -> GroupDecoder:
        return _RemoteDecoder(self._encoded.score_texts([text.to(self._own) for text in texts], beam), self._own)

    def ctc_probs(self) -> tuple[Tensor, Tensor]:
        probs, lengths = self._encoded.ctc_probs()
        return probs.to(self._home), lengths.to(self._home)

    def branches(self) -> BranchDecoder | None:
        return self._encoded.branches()

    def attention_along(self, texts: Sequence[Tensor]) -> list[Tensor] | None:
        return self._encoded.attention_along([text.to(self._own) for text in texts])

    def no_speech(self) -> Tensor | None:
        return self._encoded.no_speech()

    def part(self, members: slice) -> EncodedGroup:
        return _RemoteEncoded(self._encoded.part(members), self._own, self._home)


class _RemoteDecoder(GroupDecoder):
    def __init__(self, decoder: GroupDecoder, own: device) -> None:
        self._decoder, self._own = decoder, own

    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor | None]:
        log_probs, attention = self._decoder.step(tokens.to(self._own))
        return log_probs.to(tokens.device), None if attention is None else attention.to(tokens.device)

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self._decoder.reorder(rows.to(self._own), None if sentences is None else sentences.to(self._own))


class ReorderedGroup(Group):
    """`order` is the member's own index of each of the ensemble's tokens."""

    def __init__(self, group: Group, order: Tensor) -> None:
        self.members, self._group, self._order = group.members, group, order

    def encode(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> EncodedGroup:
        return _ReorderedEncoded(self._group.encode(inputs, lengths, first), self._order.to(lengths.device))


class _ReorderedEncoded(EncodedGroup):
    def __init__(self, encoded: EncodedGroup, order: Tensor) -> None:
        self._encoded, self._order = encoded, order

    def start(self, beam: int, attention: bool) -> GroupDecoder:
        return _ReorderedDecoder(self._encoded.start(beam, attention), self._order)

    def score_texts(self, texts: Sequence[Tensor], beam: int) -> GroupDecoder:
        return _ReorderedDecoder(self._encoded.score_texts([self._order[text] for text in texts], beam), self._order)

    def ctc_probs(self) -> tuple[Tensor, Tensor]:
        probs, lengths = self._encoded.ctc_probs()
        return probs[..., self._order], lengths


class _ReorderedDecoder(GroupDecoder):
    def __init__(self, decoder: GroupDecoder, order: Tensor) -> None:
        self._decoder, self._order = decoder, order

    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor | None]:
        log_probs, attention = self._decoder.step(self._order[tokens])
        return log_probs[..., self._order], attention

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self._decoder.reorder(rows, sentences)
