"""The confusion network of one recording, and aligning drafts into one. Members are known by their setup's indices."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np

from ...analysis.normalizers import Normalizer
from ...support.text import words_only
from ..sources import Origin
from ..words import ScoredWord, WordEvidence, Words, match_words, spoken_symbols, text_of
from .readability import names_in, with_names
from .wording import Excerpt

Drafts = Mapping[int, Words]  # by member
_NO_BRACKETS = str.maketrans("", "", "()[]<>")


class Proposal(NamedTuple):
    """Some words to be tried in place of `backbone[start:stop]`."""

    start: int
    stop: int
    words: tuple[str, ...]
    bonuses: Mapping[int, float] = {}  # by member: nats that are added to its score for these words
    is_certain: bool = False  # they are taken without asking the members
    spoken: tuple[str, ...] = ()  # how they are said, if they have symbols. A member may score any of these instead
    keeps_case: bool = False  # in lower case they would be other words, so a member scores them only as they are


class Alternative(NamedTuple):
    """One thing that could be written in a slot."""

    words: Words
    writers: tuple[int, ...]  # the members that wrote it, and any outside systems, whose indices follow theirs
    wording: Excerpt | None = None  # its case and punctuation within the backbone, once that is known
    is_barred: bool = False  # it leaves out speech or is garbled, so it cannot be chosen


@dataclass(frozen=True, eq=False)
class Slot:
    """One part of a recording. It is a dispute if it has several alternatives, of which the backbone's is the first."""

    part: slice  # of the backbone
    alternatives: tuple[Alternative, ...]
    draft_parts: Mapping[int, slice] = field(default_factory=dict)  # by member, if it comes from the drafts
    proposal: Proposal | None = None  # if it comes from a proposer, whose words are then the second alternative
    scores: Mapping[int, tuple[float, ...]] = field(default_factory=dict)  # each member's, of each alternative
    lm_scores: tuple[float, ...] = ()

    @property
    def proposal_odds(self) -> list[float]:
        """The log-odds of a proposal against the backbone, from each member that has scored it."""
        return [proposed - kept for kept, proposed in self.scores.values()]


def reach_of(part: slice) -> range:
    """The words of the backbone at which a change lies. An insertion lies at the word after it."""
    return range(part.start, max(part.stop, part.start + 1))


@dataclass(frozen=True)
class ConfusionNetwork:
    """A text, the backbone, with the slots in which it may be changed.

    Aligned drafts have the first draft as their backbone, and slots that cover it once. Proposals have a search's
    result as their backbone, and a slot each, so those may overlap.
    """

    drafts: Drafts  # of the members that vote
    backbone: Words
    slots: tuple[Slot, ...] = ()
    outliers: tuple[Words, ...] = ()  # drafts that were set aside, which still count against agreement
    backbone_member: int | None = None  # if the backbone is a draft
    language: str = "en"  # in which its numbers are read aloud
    models: Sequence[int] = ()  # by member, as in `DecodingSetup.models`
    origin: Origin = field(default_factory=Origin)
    seconds: float = 0.0  # of its audio

    @property
    def disputes(self) -> list[Slot]:
        return [slot for slot in self.slots if len(slot.alternatives) > 1]

    def with_disputes(self, disputes: Iterable[Slot]) -> "ConfusionNetwork":
        """The network with each of its disputes in turn replaced."""
        new = dict(zip(self.disputes, disputes, strict=True))
        return replace(self, slots=tuple(new.get(slot, slot) for slot in self.slots))

    @property
    def disputed_share(self) -> float:
        """The share of the drafts' words that are in dispute. For a lone draft it is the share that may be wrong."""
        words = [word for draft in self.drafts.values() for word in draft]
        if not words:
            return 1.0
        if len(self.drafts) == 1:
            return float(np.mean([-np.expm1(word.log_prob) for word in words]))
        return sum(part.stop - part.start for slot in self.disputes for part in slot.draft_parts.values()) / len(words)


class Proposer(Protocol):
    """A source of words that no member need have written, such as a list of terms."""

    def propose(self, network: ConfusionNetwork) -> Iterable[Proposal]:
        """Changes to try in a network whose backbone is a search's result."""


def align_drafts(
    drafts: Drafts,
    normalize: Normalizer,
    outliers: Sequence[Words] = (),
    language: str = "en",
    models: Sequence[int] = (),
) -> ConfusionNetwork:
    """Each word that all the drafts have is a slot, and so is all that lies between two such words."""
    slots, models = [], models or range(max(drafts) + 1)
    view_counts = Counter(models[member] for member in drafts)
    # Each model has one vote, which its views share.
    shares = {member: 1 / view_counts[models[member]] / (len(view_counts) + len(outliers)) for member in drafts}
    cased = [member for member, draft in drafts.items() if not is_in_capitals(text_of(draft))]
    for parts in _shared_parts(drafts):
        written = {member: drafts[member][part] for member, part in parts.items()}
        groups: list[list[int]] = []  # the members that say the same
        for member, words in written.items():
            same = next((group for group in groups if say_the_same(written[group[0]], words, normalize)), None)
            if same is None:
                groups.append(same := [])
            same.append(member)
        names = names_in(((drafts[member], parts[member]) for member in cased), language)
        alternatives = tuple(_alternative_of(writers, written, cased, names, shares) for writers in groups)
        slots.append(Slot(next(iter(parts.values())), alternatives, parts))
    backbone = tuple(word for slot in slots for word in slot.alternatives[0].words)
    return ConfusionNetwork(drafts, backbone, tuple(slots), tuple(outliers), next(iter(drafts)), language, models)


def is_in_capitals(text: str) -> bool:
    """Whether a text is from a writer that has no lower case."""
    return text.isupper() and not any(map(str.isdigit, text))  # "5 PM" is from a member with case


def _is_word_for_word(first: Words, second: Words) -> bool:
    return len(first) == len(second) and all(map(ScoredWord.is_same_as, first, second))


def say_the_same(first: Words, second: Words, normalize: Normalizer) -> bool:
    """The normaliser judges only the plain words, and not what it would delete: symbols, and words in brackets."""
    if _is_word_for_word(first, second):  # which spares most slots the normaliser
        return True
    forms = [tuple(word for word in words if word.readings) for words in (first, second)]
    texts = [text_of(word for word in words if not word.readings).translate(_NO_BRACKETS) for words in (first, second)]
    return (
        _is_word_for_word(*forms) and len({(words_only(normalize(text)), spoken_symbols(text)) for text in texts}) == 1
    )


def _shared_parts(drafts: Drafts) -> Iterator[dict[int, slice]]:
    """Where each slot lies in each draft."""
    first, *others = drafts
    matches = {member: match_words(drafts[first], drafts[member]) for member in others}
    starts = dict.fromkeys(drafts, 0)
    for index in range(len(drafts[first])):
        if all(index in matched for matched in matches.values()):
            anchor = {first: index} | {member: matches[member][index] for member in others}
            if anchor != starts:
                yield {member: slice(starts[member], anchor[member]) for member in drafts}
            starts = {member: anchor[member] + 1 for member in drafts}
            yield {member: slice(anchor[member], starts[member]) for member in drafts}
    if any(starts[member] < len(draft) for member, draft in drafts.items()):
        yield {member: slice(starts[member], len(draft)) for member, draft in drafts.items()}


def _alternative_of(
    writers: Sequence[int],
    written: Drafts,
    cased: Container[int],
    names: Mapping[str, str],
    shares: Mapping[int, float],
) -> Alternative:
    """The first writer's words, each with the evidence and the spellings from every member's words in the same slot."""
    words = written[writers[0]]
    in_order = dict(enumerate(range(len(words))))
    matches = {
        member: in_order if _is_word_for_word(words, others) else match_words(words, others)
        for member, others in written.items()
    }
    with_evidence = []
    for index, word in enumerate(words):
        same = {member: written[member][pairs[index]] for member, pairs in matches.items() if index in pairs}
        agreement = round(sum(shares[member] for member in {*same, *writers}), 12)  # so that all of them make 1
        evidence = WordEvidence(tuple(other.log_prob for other in same.values()), agreement)
        texts = [other.text if member in cased else other.text.lower() for member, other in same.items()]
        spellings = tuple(with_names(text, names) for text in (texts if word.readings else [word.text.lower()]))
        with_evidence.append(word._replace(evidence=evidence, spellings=spellings))
    return Alternative(tuple(with_evidence), tuple(writers))
