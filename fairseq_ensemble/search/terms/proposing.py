"""Where in a search's output a term might belong, by that text and by the members' drafts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from ...support.text import split_words, words_only
from ..consensus.words import DraftWord
from .term_list import NearMiss, TermList

# How like a term some words must sound: less if a draft has others there, or they are less likely than `_SURE_NATS`.
_LIKENESS_IN_DOUBT, _LIKENESS_IF_SURE, _SURE_NATS = 0.55, 0.75, -0.05
_MOST_AT_A_WORD = 4


class Proposal(NamedTuple):
    """A term in place of some words of the output, between any words that a draft has beside it there."""

    start: int
    stop: int
    term: str
    likeness: float
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()

    @property
    def part(self) -> slice:
        return slice(self.start, self.stop)

    @property
    def reach(self) -> range:
        """The words that no other proposal may change with it."""
        return range(self.start, max(self.stop, self.start + 1))


def propose(terms: TermList, words: Sequence[DraftWord], drafts: Sequence[str]) -> list[Proposal]:
    """The likeliest few at each word."""
    texts = [[word.text for word in words], *map(split_words, drafts)]
    keys = [list(map(words_only, text)) for text in texts]
    blocks = [SequenceMatcher(None, keys[0], other, autojunk=False).get_opcodes() for other in keys]
    in_doubt = {place for place, word in enumerate(words) if word.log_prob < _SURE_NATS}
    for kind, start, stop, *_ in (block for some in blocks for block in some):
        in_doubt.update(() if kind == "equal" else range(start, max(stop, start + 1)))
    misses_by_text = terms.near_misses(texts, _LIKENESS_IN_DOUBT, _MOST_AT_A_WORD)
    proposals = [
        proposal
        for text, its_blocks, misses in zip(texts, blocks, misses_by_text, strict=True)
        for proposal in (_in_output(miss, text, its_blocks) for miss in misses)
        if proposal.likeness >= _LIKENESS_IF_SURE or in_doubt.intersection(proposal.reach)
    ]
    return list(_likeliest(proposals))


def _in_output(miss: NearMiss, draft: Sequence[str], blocks: Sequence[tuple[str, int, int, int, int]]) -> Proposal:
    """Where a near miss begins or ends inside a difference between the texts, the draft's whole side of it is taken."""
    kind, start, _, first, _ = next(block for block in blocks if block[3] <= miss.start < block[4])
    start, first = (start + miss.start - first, miss.start) if kind == "equal" else (start, first)
    kind, _, stop, _, last = next(block for block in blocks if block[3] < miss.stop <= block[4])
    stop, last = (stop + miss.stop - last, miss.stop) if kind == "equal" else (stop, last)
    before, after = tuple(draft[first : miss.start]), tuple(draft[miss.stop : last])
    return Proposal(start, stop, miss.term, miss.likeness, before, after)


def _likeliest(proposals: Sequence[Proposal]) -> Iterator[Proposal]:
    seen, counts = set(), Counter[int]()
    for proposal in sorted(proposals, key=lambda proposal: (-proposal.likeness, len(proposal.reach))):
        key = proposal.start, proposal.stop, words_only(" ".join([*proposal.before, proposal.term, *proposal.after]))
        if key not in seen and min(counts[place] for place in proposal.reach) < _MOST_AT_A_WORD:
            seen.add(key)
            counts.update(proposal.reach)
            yield proposal
