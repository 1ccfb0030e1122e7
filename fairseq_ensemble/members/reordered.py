"""A member that has the ensemble's tokens in another order."""

from torch import Tensor

from .member import EncodedGroup, Group, GroupDecoder


class ReorderedGroup(Group):
    """`order` is the member's own index of each of the ensemble's tokens."""

    def __init__(self, group: Group, order: Tensor) -> None:
        self.members, self._group, self._order = group.members, group, order

    def encode(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> EncodedGroup:
        return _Encoded(self._group.encode(inputs, lengths, first), self._order.to(lengths.device))


class _Encoded(EncodedGroup):
    def __init__(self, encoded: EncodedGroup, order: Tensor) -> None:
        self._encoded, self._order = encoded, order

    def start(self, beam: int, attention: bool) -> GroupDecoder:
        return _Decoder(self._encoded.start(beam, attention), self._order)

    def ctc_probs(self) -> tuple[Tensor, Tensor]:
        probs, lengths = self._encoded.ctc_probs()
        return probs[..., self._order], lengths


class _Decoder(GroupDecoder):
    def __init__(self, decoder: GroupDecoder, order: Tensor) -> None:
        self._decoder, self._order = decoder, order

    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor | None]:
        log_probs, attention = self._decoder.step(self._order[tokens])
        return log_probs[..., self._order], attention

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self._decoder.reorder(rows, sentences)
