"""A loaded member, and the interface of whatever runs members."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, uint8
from torch.nn.utils.rnn import pad_sequence

from ..data.vocabulary import EOS
from .lexicon import Lexicon

_BUDGET_BYTES = 3 * 2**30
if TYPE_CHECKING:
    from .spec import Limits, MemberSpec


class EncoderMemo:
    """It keeps the first outputs that fit. Passes repeat in one order, so replacing old ones would never hit."""

    def __init__(self) -> None:
        self._outputs: dict[tuple[str, bytes], Tensor] = {}
        self._free_bytes: int | None = None

    @contextmanager
    def remembering(self) -> Iterator[None]:
        if self._free_bytes is not None:
            yield
            return
        self._free_bytes = _BUDGET_BYTES
        try:
            yield
        finally:
            self._outputs, self._free_bytes = {}, None

    def recall(self, member: str, source: Tensor, encode: Callable[[Tensor], Tensor]) -> Tensor:
        if self._free_bytes is None:
            return encode(source)
        key = member, hashlib.sha256(source.cpu().contiguous().view(uint8).numpy().data).digest()
        if key in self._outputs:
            return self._outputs[key].to(source.device)
        output = encode(source)
        if output.nbytes <= self._free_bytes:
            self._outputs[key] = output.cpu()
            self._free_bytes -= output.nbytes
        return output


@dataclass
class Member:
    spec: "MemberSpec"
    model: Any  # what the spec loaded
    lexicon: Lexicon  # shared by the members that have the same tokens
    ctc_weight: float = 0.0
    target_order: Tensor | None = None  # the member's own index of each of the lexicon's tokens, where they differ
    memo: EncoderMemo = field(default_factory=EncoderMemo)

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def limits(self) -> "Limits":
        return self.spec.limits_of(self.model)

    @cached_property
    def word_break(self) -> int | None:
        """The lexicon's index of the spec's `word_break`."""
        if self.spec.word_break is None or self.spec.tokenizer is None:
            return None
        own = self.spec.tokenizer.symbols.index(self.spec.word_break)
        return own if self.target_order is None else self.target_order.tolist().index(own)

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device


class GroupDecoder(ABC):
    """A group's decoding state. Its rows are `beam` hypotheses for each sentence, sentence by sentence."""

    @abstractmethod
    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor | None]:
        """From the prefixes [rows, length]: log-probabilities [members, rows, vocabulary], and attention
        [members, rows, source] if it was asked for and exists."""

    @abstractmethod
    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        """Continue from these rows. `sentences` lists the ones that remain, or is None if all do."""


class BranchDecoder(ABC):
    """One member's decoder, for prefixes that branch and differ in length. It keeps no state."""

    @abstractmethod
    def step(
        self, sentences: Sequence[int], tokens: Sequence[int], pasts: Sequence[list[Tensor]]
    ) -> tuple[Tensor, list[Tensor]]:
        """For each prefix: its sentence, its last token, and the memories of those before. The first has none.

        Returns log-probabilities [prefixes, vocabulary], and each last token's memory: its keys and values,
        [positions, layers, 2, heads, head width].
        """


def join_pasts(pasts: Sequence[list[Tensor]]) -> tuple[Tensor, Tensor]:
    """Padded on the left: [layers, 2, prefixes, heads, positions, head width], and which positions are real."""
    joined = [torch.cat(past) for past in pasts]
    cache = pad_sequence(joined, batch_first=True, padding_side="left").permute(2, 3, 0, 4, 1, 5)
    lengths = torch.tensor(list(map(len, joined)), device=cache.device)
    return cache, torch.arange(cache.size(4), 0, -1, device=cache.device) <= lengths[:, None]


@torch.no_grad()
def attention_by_steps(decoder: GroupDecoder, texts: Sequence[Tensor]) -> list[Tensor] | None:
    prefixes = torch.nn.functional.pad(pad_sequence(list(texts), True, EOS), (1, 0), value=EOS)
    steps = []
    for length in range(1, prefixes.size(1)):
        if (attention := decoder.step(prefixes[:, :length])[1]) is None:
            return None
        steps.append(attention[0])
    return [own[: len(text)] for own, text in zip(torch.stack(steps, 1), texts, strict=True)]


class EncodedGroup:
    """A group's encoder output for one batch. Any number of decoders can start from it."""

    def start(self, beam: int, attention: bool) -> GroupDecoder:
        """Only members with a decoder are asked."""
        raise NotImplementedError

    def ctc_probs(self) -> tuple[Tensor, Tensor]:
        """The CTC heads' probabilities [members, batch, frames, vocabulary], and the frames of each sentence.
        Only members with a CTC head are asked."""
        raise NotImplementedError

    def branches(self) -> BranchDecoder | None:
        """A quick way for a lone member to follow. Without it, `start` serves, from the first token each time."""
        return None

    def attention_along(self, texts: Sequence[Tensor]) -> list[Tensor] | None:
        """Where the first member listens as it writes one text for each sentence: [tokens, positions], if it tells."""
        return attention_by_steps(self.start(1, attention=True), texts)

    def no_speech(self) -> Tensor | None:
        """For a model that can say so, its probability that each recording holds no speech."""
        return None

    def part(self, members: slice) -> "EncodedGroup":
        """The same output for some adjacent members of the group."""
        return self


class Group(ABC):
    """Members that run together. All of them decode with CTC, or none."""

    members: list[Member]

    @abstractmethod
    def encode(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> EncodedGroup:
        """`inputs` holds the own input of some adjacent members, from the `first`. The others are not run."""


def softmax_in_place(logits: Tensor) -> Tensor:
    """At 10,000 tokens a CTC head's output is the largest tensor of a search, so it is not copied."""
    logits = logits.float()
    return torch.softmax(logits, -1, out=logits)
