"""A loaded member, and the interface of whatever runs members."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass
class Member:
    name: str
    model: Any  # a fairseq encoder-decoder
    columns: slice | None = None  # its part of a speech batch
    ctc_weight: float = 0.0
    # The member's own index of each of the ensemble's tokens, where they differ.
    target_order: Tensor | None = None
    source_order: Tensor | None = None

    @property
    def ctc_head(self) -> Any:
        return getattr(self.model.encoder, "ctc_proj", None)

    def own_input(self, src_tokens: Tensor) -> Tensor:
        if self.columns is not None:
            return src_tokens[:, :, self.columns]
        return src_tokens if self.source_order is None else self.source_order.to(src_tokens.device)[src_tokens]


class GroupDecoder(ABC):
    """A group's decoding state. Its rows are `beam` hypotheses for each sentence, sentence by sentence."""

    @abstractmethod
    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor | None]:
        """From the prefixes [rows, length]: log-probabilities [members, rows, vocabulary], and attention
        [members, rows, source] if it was asked for and exists."""

    @abstractmethod
    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        """Continue from these rows. `sentences` lists the ones that remain, or is None if all do."""


class EncodedGroup(ABC):
    """A group's encoder output for one batch. Any number of decoders can start from it."""

    @abstractmethod
    def start(self, beam: int, attention: bool) -> GroupDecoder: ...

    @abstractmethod
    def ctc_probs(self) -> tuple[Tensor, Tensor]:
        """The CTC heads' probabilities [members, batch, frames, vocabulary], and the frames of each sentence."""

    @abstractmethod
    def part(self, members: slice) -> "EncodedGroup":
        """The same output for some adjacent members of the group."""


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
