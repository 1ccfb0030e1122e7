"""`--terms`: proposing a name or a term wherever the result or a draft sounds like it."""

import math
import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rapidfuzz.distance import LCSseq

from ...data.vocabulary import UNK
from ...members.token_set import TokenSet
from ...support.text import ends_sentence, is_hesitation, marks_after, split_words, with_closing_marks, words_only
from ..following.spelling import speller_between
from ..words import Words, key_of, text_of
from .network import ConfusionNetwork, Proposal, reach_of
from .sounds import are_homophones, may_be_homophones, said_aloud, sound_of
from .term_list import NearMiss, TermList
from .wording import in_leaders_style

# How like a term some words must sound: less if a draft has others there, or they are less likely than `_SURE_NATS`.
_LIKENESS_IF_UNSURE, _LIKENESS_IF_SURE, _SURE_NATS = 0.55, 0.75, -0.05
_MOST_AT_A_WORD = 4
# What being on the list adds to a term's log-probability. On a long list, each is less likely. Most of it makes up
# for a member's having to spell the term out, so one that has a single token for it gives only a share.
_BONUS_NATS, _NATS_A_DOUBLING, _SHARE_IF_KNOWN = 11.5, 0.4, 1 / 3
_SHORT_WORD = 4  # letters. The members decide the case of a term that is no longer
# A term this short, for which any member has one token, gets only that share from every member and replaces one word.
_EASILY_CONFUSED_LETTERS = 6
_SHARE_IF_SURE = 0.25  # of the bonus, against words that are in every draft and that the members are sure of
_POSSESSIVE = re.compile(r"(s?)['\u2019](s?)$", re.IGNORECASE)
_INFLECTIONS = ("s", "es", "d", "ed", "ing")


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
    is_unsure: bool = False  # the members differ on the words that it replaces, or are unsure of them


class TermProposer:
    """Proposes the terms of a list. `token_sets` are the members', and the result is in the `leader`'s style."""

    def __init__(self, terms: TermList, token_sets: Sequence[TokenSet], leader: TokenSet) -> None:
        self._terms, self._token_sets, self._leader = terms, token_sets, leader
        self._bonus = _BONUS_NATS - _NATS_A_DOUBLING * math.log2(len(terms))

    def propose(self, network: ConfusionNetwork) -> Iterator[Proposal]:
        """The likeliest few terms at each word."""
        for placement in _likeliest(self._placements(network)):
            last = "" if placement.after else text_of(network.backbone[placement.part][-1:])
            for term in _inflected_as(placement.term, with_closing_marks(last, "")):
                if proposal := self._as_proposal(placement, term, network.backbone):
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
                is_unsure = not unsure.isdisjoint(reach_of(placement.part))
                is_near = miss.likeness >= _LIKENESS_IF_SURE or is_unsure
                if is_near and self._is_easily_confused(miss.term):
                    is_near = miss.likeness >= _LIKENESS_IF_SURE and len(reach_of(placement.part)) == 1
                # A member that never writes "um" would favour any term that swallows one.
                if is_near and not any(is_hesitation(word.text) for word in network.backbone[placement.part]):
                    yield placement._replace(is_unsure=is_unsure)

    def _as_proposal(self, placement: _Placement, term: str, backbone: Words) -> Proposal | None:
        """`term` is the placement's, with any ending."""
        leader, part, old_text = self._leader, placement.part, text_of(backbone[placement.part])
        spelled = term if leader.can_write(term) else speller_between(leader, leader).respell(said_aloud(term)[0])
        words = (*placement.before, *split_words(spelled), *placement.after)
        if sound_of(spelled) != sound_of(term) or UNK in leader.encode(new_text := " ".join(words)):
            return None  # the members would pass over what they cannot spell, so it could not lose
        spoken = tuple(text for text in said_aloud(new_text) if text != new_text)
        is_common = any(_is_one_token(words_only(placement.term), tokens) for tokens in self._token_sets)
        proposal = Proposal(part.start, part.stop, words, spoken=spoken, keeps_case=is_common and not spoken)
        if key_of(new_text) == key_of(old_text):
            # Only the members can tell AIDS from aids, or Will from will.
            return proposal._replace(
                is_certain=bool(spoken) or (len(words_only(placement.term)) > _SHORT_WORD and not is_common)
            )
        # Members seldom know a term with symbols, and write how it is said.
        sound = sound_of if placement.is_unsure else _letters_of
        if _is_one_phrase(backbone[part]) and sound(old_text) in map(sound, spoken):
            return proposal._replace(is_certain=True)
        if re.search(rf"\b{re.escape(words_only(said_aloud(placement.term)[0]))}('?s)?\b", words_only(old_text)):
            return None  # it is there already, and would only swallow the words beside it or lose its ending
        displaced = [text for text in {old_text, *(word.text for word in backbone[part])} if text in self._terms]
        if not (displaced or spoken) and all(
            text[:1].isupper() and not text.isupper() for text in (old_text, new_text)
        ):
            # The audio cannot tell such names apart. At the start of a sentence, though, any word has a capital.
            is_name = part.start > 0 and not ends_sentence(backbone[part.start - 1].text, old_text)
            if are_homophones(old_text, new_text) or (is_name and may_be_homophones(old_text, new_text)):
                bonuses = dict.fromkeys(range(len(self._token_sets)), self._bonus)
                return proposal._replace(bonuses=bonuses, is_certain=is_name and are_homophones(old_text, new_text))
        # Members that are sure of a word can still be wrong about how an unstressed vowel is spelled.
        is_unsure = placement.is_unsure or (not is_common and may_be_homophones(old_text, new_text))
        return proposal._replace(bonuses=self._bonuses(placement.term, is_unsure, displaced))

    def _is_easily_confused(self, term: str) -> bool:
        """Whether a term is short, has no symbols, and is so common that some member has one token for it."""
        is_known = (_is_one_token(text, tokens) for tokens in self._token_sets for text in (term, term.lower()))
        return len(sound_of(term)) <= _EASILY_CONFUSED_LETTERS and said_aloud(term) == [term] and any(is_known)

    def _bonuses(self, term: str, is_unsure: bool, displaced: Sequence[str]) -> dict[int, float]:
        """By member. Terms that are in the backbone there keep their own bonus, which counts against this one."""
        bonus = self._bonus * (1 if is_unsure else _SHARE_IF_SURE)
        most = _SHARE_IF_KNOWN if self._is_easily_confused(term) else 1.0
        return {
            member: bonus * (min(most, _share(term, tokens)) - sum(_share(text, tokens) for text in displaced))
            for member, tokens in enumerate(self._token_sets)
        }


def _is_one_phrase(words: Words) -> bool:
    """Whether several words run on without a comma or a stop, and are not prose such as "a plus"."""
    is_prose = text_of(words).startswith("a ") and text_of(words).islower()
    return len(words) > 1 and not is_prose and not any(marks_after(word.text) for word in words[:-1])


def _letters_of(text: str) -> str:
    return words_only(text).replace(" ", "")


def _inflected_as(term: str, replaced: str) -> list[str]:
    """The term with the ending of the last word that it replaces. A final s may be no plural, so both are tried."""
    key, old = words_only(term), words_only(replaced)
    is_plural_itself = key.endswith("s")
    stem = re.sub("(?<=[^aeiou])y$", "ie", term) if term.islower() else term
    plural = stem + ("es" if key.endswith(("s", "x", "z", "ch", "sh")) else "s")
    if (possessive := _POSSESSIVE.search(replaced)) and any(possessive.groups()) and not _POSSESSIVE.search(term):
        if is_plural_itself:
            return [term + possessive[0].removeprefix("s")]
        return [f"{term}'s"] if possessive[2] else [f"{term}'s", f"{plural}'"]
    if old == words_only(plural).rpartition(" ")[2]:
        return [plural]
    if old in (key.rpartition(" ")[2] + ending for ending in _INFLECTIONS):
        return []
    return [term, plural] if old.endswith("s") and not is_plural_itself else [term]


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
