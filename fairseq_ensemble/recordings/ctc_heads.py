"""What the members' CTC heads hear in each chunk, by which words are timed and hallucinations are found."""

from typing import NamedTuple

from torch import Tensor

from ..data.vocabulary import BLANK, EOS
from ..members.token_set import TokenSet
from ..members.views import View
from ..search.encoded import Encoded
from ..support.text import words_only


class CtcHead(NamedTuple):
    """One head's output for one chunk. Its `tokens` and `text` are those of its best path."""

    token_set: TokenSet
    probs: Tensor  # [frames, vocabulary]
    view: View = View()  # whose audio the frames cover

    @property
    def tokens(self) -> list[int]:
        return [token for token in self.probs.argmax(1).unique_consecutive().tolist() if token not in (BLANK, EOS)]

    @property
    def text(self) -> str:
        return words_only(self.token_set.text_of(self.tokens))


def ctc_heads(encoded: Encoded) -> list[list[CtcHead]]:
    """For each chunk, the output of each member that has a head and knows its language."""
    heads: list[list[CtcHead]] = [[] for _ in encoded.sources.items]
    for part in encoded.parts:
        if part.capabilities.ctc_probs:
            probs, lengths = part.ctc or part.capabilities.ctc_probs()
            for row, length in enumerate(lengths.tolist()):
                for member, frames in zip(part.members, probs[:, row, :length], strict=True):
                    if member.spec.knows(encoded.language_of(row)):
                        heads[row].append(CtcHead(member.token_set, frames, member.spec.view))
    return heads
