"""What is known of the members on a whole input, before the search and without a reference."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Context:
    """From the text that each member writes alone. Both are [members, rows], and equal for the rows of one input."""

    doubt: Tensor  # the entropy of its choices, in nats for each character of that text
    disagreement: Tensor  # the share of letters in which that text differs from the others', on average

    def __getitem__(self, rows: slice | Tensor) -> "Context":
        return Context(self.doubt[:, rows], self.disagreement[:, rows])

    def cpu(self) -> "Context":
        return Context(self.doubt.cpu(), self.disagreement.cpu())
