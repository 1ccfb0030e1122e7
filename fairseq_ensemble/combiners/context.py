"""What a combiner can read beside the decision profile."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class DisputeAlternative:
    """One text that could be written at a dispute."""

    text: str  # empty if it is to write nothing
    proposers: tuple[str, ...]  # the members and the outside systems that wrote it
    # Each member's raw log-probability of a text that has it, or None if that member did not score this dispute.
    scores: tuple[float | None, ...]
    lm_score: float | None = None  # the same from the language model
    is_barred: bool = False  # it leaves out speech or is garbled, so it cannot be chosen
    errors: int | None = None  # by a reference: the utterance's word errors with it, and the best at other disputes


@dataclass(frozen=True)
class Dispute:
    """A place where the drafts differ."""

    id: str  # of the utterance, or the name of the recording
    start: float  # in seconds, in the recording
    end: float  # likewise
    before: str  # the first draft's text up to it
    after: str  # and from it
    alternatives: tuple[DisputeAlternative, ...]  # in the order of the profile's columns. Any more columns are padding
    channel: int | None = None  # from 1, where channels are decoded apart


@dataclass(frozen=True)
class Context:
    """What is known of each row of a profile.

    The two tensors are [members, rows]. They judge each member by the text that it writes alone, and are equal for
    the rows of one input.
    """

    doubt: Tensor  # in nats for each character of that text: its entropy, or at disputes its negative log-probability
    disagreement: Tensor  # the share of letters in which that text differs from the others', on average
    disputes: Sequence[Dispute] = ()  # one for each row under consensus search, and none at a step of beam search

    def __getitem__(self, rows: slice | Tensor) -> "Context":
        indices = torch.arange(len(self.disputes), device=self.doubt.device)[rows].tolist() if self.disputes else ()
        return Context(self.doubt[:, rows], self.disagreement[:, rows], [self.disputes[index] for index in indices])

    @classmethod
    def join(cls, contexts: Sequence["Context"]) -> "Context":
        """Concatenate the contexts' rows."""
        doubts, disagreements = [part.doubt for part in contexts], [part.disagreement for part in contexts]
        disputes = [dispute for part in contexts for dispute in part.disputes]
        return cls(torch.cat(doubts, 1), torch.cat(disagreements, 1), disputes)

    def cpu(self) -> "Context":
        """Return a copy on the CPU."""
        return replace(self, doubt=self.doubt.cpu(), disagreement=self.disagreement.cpu())
