"""`--terms`: proposing a name or a term wherever the result or a draft sounds like it."""

import math
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rapidfuzz.distance import LCSseq

from ...data.vocabulary import UNK
from ...members.token_set import TokenSet
from ...support.text import split_words, words_only
from ..following.spelling import speller_between
from ..words import Words, has_phrase, text_of
from .network import ConfusionNetwork, Proposal, reach_of
from .term_list import NearMiss, TermList, sound_of
from .wording import in_leaders_style

# How like a term some words must sound: less if a draft has others there, or they are less likely than `_SURE_NATS`.
_LIKENESS_IF_UNSURE, _LIKENESS_IF_SURE, _SURE_NATS = 0.55, 0.75, -0.05
_MOST_AT_A_WORD = 4
# What being on the list adds to a term's log-probability. On a long list, each is less likely. Most of it makes up
# for a member's having to spell the term out, so one that has a single token for it gives only a share.
_BONUS_NATS, _NATS_A_DOUBLING, _SHARE_IF_KNOWN = 11.5, 0.4, 1 / 3
_SHORT_WORD = 4  # letters


class _Block(NamedTuple):
    """A run of words in which the backbone and a draft are the same, or in which they differ."""

    is_equal: bool
    start: int
    stop: int
    draft_start: int
    draft_stop: int


class _Placement(NamedTuple):
    """A term in place of some words of the backbone, between any words that a draft has beside it there."""

    part: slice
    term: str
    likeness: float
    before: tuple[str, ...]
    after: tuple[str, ...]


class TermProposer:
    """Proposes the terms of a list. `token_sets` are the members', and the result is in the `leader`'s style."""

    def __init__(self, terms: TermList, token_sets: Sequence[TokenSet], leader: TokenSet) -> None:
        self._terms, self._token_sets, self._leader = terms, token_sets, leader

    def propose(self, network: ConfusionNetwork) -> Iterator[Proposal]:
        """The likeliest few terms at each word."""
        for placement in _likeliest(self._placements(network)):
            if proposal := self._as_proposal(placement, network.backbone[placement.part]):
                yield proposal

    def _placements(self, network: ConfusionNetwork) -> Iterator[_Placement]:
        drafts = (
            in_leaders_style(words, self._token_sets[member], self._leader) for member, words in network.drafts.items()
        )
        texts = [[word.text for word in network.backbone], *(split_words(text_of(words)) for words in drafts)]
        blocks_by_text = [list(_blocks(texts[0], text)) for text in texts]
        unsure = {index for index, word in enumerate(network.backbone) if word.log_prob < _SURE_NATS}
        for block in (block for blocks in blocks_by_text for block in blocks if not block.is_equal):
            unsure.update(reach_of(slice(block.start, block.stop)))
        misses_by_text = self._terms.near_misses(texts, _LIKENESS_IF_UNSURE, _MOST_AT_A_WORD)
        for text, blocks, misses in zip(texts, blocks_by_text, misses_by_text, strict=True):
            for miss in misses:
                placement = _in_backbone(miss, text, blocks)
                if miss.likeness >= _LIKENESS_IF_SURE or unsure.intersection(reach_of(placement.part)):
                    yield placement

    def _as_proposal(self, placement: _Placement, replaced: Words) -> Proposal | None:
        term, leader, old_text = placement.term, self._leader, text_of(replaced)
        spelled = term if leader.can_write(term) else speller_between(leader, leader).respell(term)
        words = (*placement.before, *split_words(spelled), *placement.after)
        if sound_of(spelled) != sound_of(term) or UNK in leader.encode(" ".join(words)):
            return None  # the members would pass over what they cannot spell, so it could not lose
        bonus = _BONUS_NATS - _NATS_A_DOUBLING * math.log2(len(self._terms))
        start, stop, members = placement.part.start, placement.part.stop, range(len(self._token_sets))
        if words_only(" ".join(words)) == words_only(old_text):
            # Only the members can tell AIDS from aids, or Will from will.
            key = words_only(term)
            is_certain = len(key) > _SHORT_WORD and not any(_is_one_token(key, tokens) for tokens in self._token_sets)
            return Proposal(start, stop, words, dict.fromkeys(members, bonus * _SHARE_IF_KNOWN), is_certain)
        if has_phrase(old_text, term):
            return None  # it would only swallow the words beside it
        displaced = [text for text in {old_text, *(word.text for word in replaced)} if text in self._terms]
        shares = (_share(term, tokens) - sum(_share(text, tokens) for text in displaced) for tokens in self._token_sets)
        return Proposal(start, stop, words, {member: bonus * share for member, share in enumerate(shares)})


def _blocks(backbone: Sequence[str], draft: Sequence[str]) -> Iterator[_Block]:
    start = draft_start = 0
    keys = (list(map(words_only, words)) for words in (backbone, draft))
    for same in LCSseq.editops(*keys).as_matching_blocks():  # the last is empty, and at the ends
        if (start, draft_start) != (same.a, same.b):
            yield _Block(False, start, same.a, draft_start, same.b)
        start, draft_start = same.a + same.size, same.b + same.size
        yield _Block(True, same.a, start, same.b, draft_start)


def _in_backbone(miss: NearMiss, draft: Sequence[str], blocks: Sequence[_Block]) -> _Placement:
    """Where a near miss begins or ends inside a difference between the texts, the draft's whole side of it is taken."""
    first = next(block for block in blocks if block.draft_start <= miss.start < block.draft_stop)
    last = next(block for block in blocks if block.draft_start < miss.stop <= block.draft_stop)
    before, after = tuple(draft[first.draft_start : miss.start]), tuple(draft[miss.stop : last.draft_stop])
    start, before = (first.start + len(before), ()) if first.is_equal else (first.start, before)
    stop, after = (last.stop - len(after), ()) if last.is_equal else (last.stop, after)
    return _Placement(slice(start, stop), miss.term, miss.likeness, before, after)


def _likeliest(placements: Iterator[_Placement]) -> Iterator[_Placement]:
    seen, counts = set(), Counter[int]()
    for placement in sorted(placements, key=lambda one: (-one.likeness, len(reach_of(one.part)))):
        part, text = placement.part, " ".join([*placement.before, placement.term, *placement.after])
        key = part.start, part.stop, words_only(text)
        if key not in seen and min(counts[index] for index in reach_of(part)) < _MOST_AT_A_WORD:
            seen.add(key)
            counts.update(reach_of(part))
            yield placement


def _share(term: str, token_set: TokenSet) -> float:
    return _SHARE_IF_KNOWN if _is_one_token(term, token_set) else 1.0


def _is_one_token(text: str, token_set: TokenSet) -> bool:
    words = speller_between(token_set, token_set).respell(text.strip(string.punctuation)).split()
    return sum(len(token_set.word_tokens(word, False)) for word in words) == 1
