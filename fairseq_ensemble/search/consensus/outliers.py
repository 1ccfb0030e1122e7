"""Setting aside a draft that has nothing to do with the speech, as from a broken member or one in another language.

It would agree with nothing, and so turn a whole recording into one dispute in which its scores are noise.
"""

from collections.abc import Sequence

from rapidfuzz.distance import LCSseq

from .words import DraftWord

_UNRELATED, _RELATED = 0.25, 0.5  # shares of the shorter draft's words
_UNSURE_NATS, _TIMES_AS_UNSURE = 0.15, 3.0  # for each letter
_FEWEST_WORDS = 3


def without_outliers(drafts: dict[int, list[DraftWord]]) -> dict[int, list[DraftWord]]:
    """The drafts, less any that is unrelated to all the others and is either outvoted or far less sure than one."""
    kept = dict(drafts)
    for member in sorted(drafts, key=lambda member: -surprise(drafts[member])):
        draft, others = drafts[member], [words for other, words in kept.items() if other != member and words]
        if not others or (draft and any(_shared(draft, words) > _UNRELATED for words in others)):
            continue
        is_outvoted = len(others) > 1 and _shared(*others[:2]) >= _RELATED
        is_outvoted &= not draft or len(others[0]) >= _FEWEST_WORDS
        if is_outvoted or surprise(draft) > max(_UNSURE_NATS, _TIMES_AS_UNSURE * min(map(surprise, others))):
            del kept[member]
    return kept


def surprise(words: Sequence[DraftWord]) -> float:
    """How unsure a member is of some words, in nats for each letter."""
    return -sum(word.log_prob for word in words) / max(1, sum(len(word.key) for word in words))


def _shared(first: Sequence[DraftWord], second: Sequence[DraftWord]) -> float:
    keys = ([word.key for word in words] for words in (first, second))
    return LCSseq.similarity(*keys) / min(len(first), len(second))
