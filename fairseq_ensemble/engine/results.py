"""What a decoding run is asked for, a `System`, and what it gives: words, segments and results."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field

from ..analysis.error_rates import ErrorCounts, count_errors
from ..analysis.normalizers import Normalizer, composed
from ..combiners import Combiner, Dispute, build_combiner
from ..search.consensus.network import Proposer
from ..search.consensus.term_list import TermList
from ..search.hypothesis import Decision
from ..selection import ScoredText, Selector
from ..support.arguments import checks_arguments
from ..support.errors import EnsembleError
from ..support.files import json_lines
from ..support.text import join_words

DISPUTES_FORMAT_VERSION = 1


@dataclass(frozen=True)
class System:
    """A combiner over some of an ensemble's members, given by position. The default is the average of all."""

    combiner: Combiner = field(default_factory=build_combiner)
    members: Sequence[int] | None = None
    selector: Selector | None = None
    search: str | None = None  # beam or consensus; by default the ensemble's
    terms: TermList | None = None  # by default the ensemble's
    proposers: Sequence[Proposer] = ()  # other sources of words for the members to judge


@dataclass(frozen=True)
class Alternative:
    """What else was considered in a word's place: another word, none, or the word beside one that was left out."""

    text: str
    probability: float
    members: tuple[str, ...] = ()  # and outside systems that wrote it: none for a term, or from the beam
    words: int = 1  # how many it replaces, from the word that has it


@dataclass(frozen=True)
class Word:
    """One word of a result, with how sure the ensemble is of it."""

    text: str
    confidence: float  # the chance that it is right if that was fitted, and otherwise the combiner's probability of it
    agreement: float  # the share of members whose drafts have it
    start: float | None = None  # in seconds, for recordings
    end: float | None = None
    channel: int | None = None  # from 1, where channels are transcribed apart
    attached: bool = False  # it follows the word before without a space, as in Chinese
    alternatives: tuple[Alternative, ...] = ()  # the likeliest first
    said: bool = True  # false for a word of an aligned text that the recording lacks
    phrase_alternatives: tuple[Alternative, ...] = ()  # those that replace it together with the next words

    @property
    def span(self) -> tuple[float, float]:
        """Its start and end, which are 0 if it has no times."""
        return self.start or 0.0, self.end or 0.0


@dataclass(frozen=True)
class Segment:
    """A part of a recording that was decoded as one chunk."""

    start: float
    end: float
    text: str
    score: float
    words: tuple[Word, ...] = ()
    agreement: float | None = None  # if asked for: the share of its words that the members also write alone
    channel: int | None = None
    language: str | None = None  # of the speech, where it was given or the members can tell


@dataclass(frozen=True)
class Passage:
    """A sentence or a chunk that was decoded by itself, with the decisions that led to its text."""

    text: str
    decisions: tuple[Decision, ...]
    start: float | None = None  # in a recording
    reference: str | None = None  # the part of one that belongs here


@dataclass(frozen=True)
class Result:
    """The best hypothesis for one input."""

    text: str
    score: float  # the length-normalised natural log-probability
    words: tuple[Word, ...] = ()
    nbest: tuple[ScoredText, ...] = ()  # if asked for; the first is this one
    segments: tuple[Segment, ...] = ()  # of a recording
    unheard: tuple[tuple[float, float], ...] = ()  # the start and end of any speech that got no words
    passages: tuple[Passage, ...] = field(default=(), repr=False)  # for `explain`
    playback: bytes | None = field(default=None, repr=False)  # if asked for: the recording as an MP3
    disputes: tuple[Dispute, ...] = field(default=(), repr=False)  # of a recording, under consensus search
    unheard_channels: tuple[int | None, ...] = field(default=(), repr=False)  # of each in `unheard`
    left_out: tuple[Word, ...] = ()  # by the clean style: fillers, stutters and false starts

    def require_times(self, name: str) -> None:
        """Refuses the result of stored features, whose words have no times. Messages call the input `name`."""
        if self.words and self.words[0].start is None:
            raise EnsembleError(f"{name} holds stored features, which have no word times. Give the recording.")


@dataclass
class Decoded:
    """Several systems' output for one subset, in the subset's order."""

    ids: list[str]
    references: list[str]
    hypotheses: dict[str, list[str]]  # by system
    normalize: Normalizer = field(default=composed, compare=False, repr=False)
    nbest: dict[str, list[tuple[ScoredText, ...]]] = field(default_factory=dict)  # if asked for
    disputes: list[Dispute] = field(default_factory=list, repr=False)  # of the first system, if asked for

    @checks_arguments
    def errors(self, system: str, characters: bool = False) -> ErrorCounts:
        """A system's word or character errors, under the ensemble's normaliser."""
        references, texts = (list(map(self.normalize, side)) for side in (self.references, self.hypotheses[system]))
        return count_errors(references, texts, characters)


def format_disputes(disputes: Iterable[Dispute]) -> str:
    """The text of a `--disputes` file, which docs/formats.md describes."""
    return json_lines({"format": DISPUTES_FORMAT_VERSION} | asdict(dispute) for dispute in disputes)


def text_of(words: Iterable[Word]) -> str:
    """The words as one text, with spaces where their script has them."""
    return join_words((word.text, word.attached) for word in words)


def nbest_in_turn(lists: Sequence[Sequence[ScoredText]], count: int) -> tuple[ScoredText, ...]:
    """The `count` best ways to take one hypothesis from each list. The first takes each one's first."""
    combinations = list(lists[0])
    for parts, nbest in enumerate(lists[1:], 1):
        first, *others = (_followed_by(combination, parts, last) for combination in combinations for last in nbest)
        combinations = [first, *sorted(others, key=lambda combination: -combination.score)][:count]
    return tuple(combinations)


def _followed_by(earlier: ScoredText, parts: int, last: ScoredText) -> ScoredText:
    return ScoredText(
        f"{earlier.text} {last.text}".strip(),
        (parts * earlier.score + last.score) / (parts + 1),
        tuple(map(operator.add, earlier.member_scores, last.member_scores)),
        None if earlier.lm_score is None or last.lm_score is None else earlier.lm_score + last.lm_score,
    )
