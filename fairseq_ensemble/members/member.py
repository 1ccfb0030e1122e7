"""A loaded member, and the interface of whatever runs members."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .memo import EncoderMemo

if TYPE_CHECKING:
    from .spec import Limits, MemberSpec


@dataclass
class Member:
    spec: "MemberSpec"
    model: Any  # what the spec loaded
    ctc_weight: float = 0.0
    target_order: Tensor | None = None  # the member's own index of each of the ensemble's tokens, where they differ
    memo: EncoderMemo = field(default_factory=EncoderMemo)

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def limits(self) -> "Limits":
        return self.spec.limits_of(self.model)

    @cached_property
    def word_break(self) -> int | None:
        """The ensemble's index of the spec's `word_break`."""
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


class EncodedGroup:
    """A group's encoder output for one batch. Any number of decoders can start from it."""

    def start(self, beam: int, attention: bool) -> GroupDecoder:
        """Only members with a decoder are asked."""
        raise NotImplementedError

    def ctc_probs(self) -> tuple[Tensor, Tensor]:
        """The CTC heads' probabilities [members, batch, frames, vocabulary], and the frames of each sentence.
        Only members with a CTC head are asked."""
        raise NotImplementedError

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
