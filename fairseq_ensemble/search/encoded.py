"""The first stage: every member's encoder runs once on a batch. Decision profiles are read from the result."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, groupby
from typing import Any, Protocol

import torch
from torch import Tensor

from ..combiners.base import LOG_ZERO
from ..data.vocabulary import EOS
from ..members import GroupDecoder, Member
from ..members.capabilities import Capabilities, LanguageProbs
from ..members.member import GroupRunner, leader_among
from ..members.token_set import TokenSet
from ..runtime.heap import keep_heap_small
from ..runtime.lora import applying
from ..runtime.machine import adapt_threads
from .ctc import CtcPrefixScorer
from .faults import NanDetector, nan_message
from .following.cross_vocabulary import CrossVocabularyScorer, build_text_scorer
from .following.follower import DEFAULT_CANDIDATES, Candidates, Follower, as_profile_row
from .hypothesis import Draft, spread_over_source
from .sources import Sources

# (member index, its input, lengths) -> the input that it is given
InputFilter = Callable[[int, Tensor, Tensor], Tensor]


class StepScorer(Protocol):
    """Scores the whole vocabulary step by step, as the members, a combiner or a language model do."""

    def step(self, tokens: Tensor) -> Tensor:
        """From the prefixes [rows, length] to scores [..., rows, vocabulary]."""

    def reorder(self, rows: Tensor) -> None:
        """Continues from these rows. A sentence that is left out has finished."""

    def finish(self) -> None:
        """Raises `EnsembleError` if any score was NaN."""


@dataclass
class EncodedPart:
    """One group's encoder output, and its members' positions in the profile."""

    capabilities: Capabilities
    members: list[Member]
    positions: list[int]
    ctc: tuple[Tensor, Tensor] | None  # the heads' probabilities and lengths, if these members decode with CTC

    def select(self, members: slice, positions: list[int]) -> "EncodedPart":
        """The output of some adjacent members, at new positions."""
        ctc = self.ctc and (self.ctc[0][members], self.ctc[1])
        return EncodedPart(self.capabilities.part(members), self.members[members], positions, ctc)


@dataclass
class Encoded:
    """Every member's encoder output for one batch. Every search, over any of the members, starts from it."""

    parts: list[EncodedPart]
    sources: Sources
    seconds: dict[int, float] = field(default_factory=dict)  # that each member's encoder took on the host
    drafts: dict[tuple[int, bool], list[Draft]] = field(default_factory=dict)  # see `drafts_of`
    languages: list[str | None] = field(default_factory=list)  # of each sentence, if a member may have to abstain
    is_language_given: bool = False
    on_demand_languages: dict[int, LanguageProbs] = field(default_factory=dict)  # what those members detected, by row
    networks: dict[tuple[int, ...], Any] = field(default_factory=dict)  # see `pipeline.scored_networks`
    encode_more: Callable[[Sources, Collection[int]], "Encoded"] | None = None  # runs members that are on demand

    def encode_rows(self, positions: Collection[int], rows: Sequence[int]) -> "Encoded":
        """Runs more members, on only some of the sentences."""
        assert self.encode_more is not None
        return self.encode_more(self.sources.select(rows), positions)

    def language_of(self, row: int) -> str | None:
        """A sentence's language, if it was looked for and found."""
        return self.languages[row] if self.languages else None

    def select(self, positions: Sequence[int]) -> "Encoded":
        """The output of some members, in the given order, without running or copying anything."""
        parts = []
        for part in self.parts:
            for run in _runs([position in positions for position in part.positions]):
                parts.append(part.select(run, [positions.index(position) for position in part.positions[run]]))
        return Encoded(parts, self.sources, languages=self.languages)

    def part_of(self, position: int) -> EncodedPart:
        """One member's output, with what it can do."""
        (part,) = self.select([position]).parts
        return part

    def abstentions(self) -> Tensor | None:
        """Where a member lacks a sentence's language and another has it, [members, sentences]. None if nowhere."""
        by_member = [list(map(member.spec.knows, self.languages)) for member in self.members]
        knows = torch.tensor(by_member, dtype=torch.bool)
        abstains = ~knows & knows.any(0)
        return abstains.to(self.sources.lengths.device) if abstains.any() else None

    @property
    def members(self) -> list[Member]:
        """The members, in the profile's order."""
        by_position = dict(pair for part in self.parts for pair in zip(part.positions, part.members, strict=True))
        return [by_position[position] for position in sorted(by_position)]

    @torch.no_grad()
    def text_scorer(self, position: int, leader: TokenSet) -> CrossVocabularyScorer:
        """What scores text with one member, where the text has the `leader`'s case and punctuation."""
        part = self.part_of(position)
        return build_text_scorer(part.members[0], part.capabilities, part.ctc, leader, self.languages)

    @torch.no_grad()
    def start(
        self,
        beam: int = 1,
        attention: bool = False,
        candidates: int | None = None,
        texts: Sequence[Tensor] | None = None,
    ) -> "ProfileDecoder":
        """Starts a search, or teacher forcing along `texts`, of which there are `beam` for each sentence."""
        return ProfileDecoder(self, beam, attention, candidates or DEFAULT_CANDIDATES, texts)


@torch.no_grad()
def encode(
    members: Sequence[Member],
    groups: Sequence[GroupRunner],
    sources: Sources,
    positions: Collection[int] | None = None,
    alter: InputFilter | None = None,
) -> Encoded:
    """Runs the encoders of the members at these positions, by default of all whose models are in a group."""
    wanted = range(len(members)) if positions is None else positions
    # The positions of each group's models. A model that has views has several.
    by_group = [
        [
            [position for position, member in enumerate(members) if member.model is owner.model and position in wanted]
            for owner in group.members
        ]
        for group in groups
    ]
    running = [position for by_model in by_group for position in chain(*by_model)]
    prepared = dict(zip(running, sources.prepare([members[position].spec for position in running]), strict=True))
    if alter:
        prepared = {position: (alter(position, *batch), batch[1]) for position, batch in prepared.items()}
    encoded = Encoded([], sources, encode_more=partial(encode, members, groups))

    def add(output: Capabilities, adjacent: list[int], seconds: float) -> None:
        ctc = output.ctc_probs() if output.ctc_probs and members[adjacent[0]].ctc_weight else None
        encoded.parts.append(EncodedPart(output, [members[position] for position in adjacent], adjacent, ctc))
        encoded.seconds |= dict.fromkeys(adjacent, seconds)

    for group, by_model in zip(groups, by_group, strict=True):
        # Adjacent models run as a stack on the audio as it is. Views have other lengths, so they run by model.
        is_plain = [len(views) == 1 and not members[views[0]].spec.view.key for views in by_model]
        for run in _runs(is_plain):
            adjacent, started = list(chain(*by_model[run])), time.perf_counter()
            output = group.run([prepared[position][0] for position in adjacent], prepared[adjacent[0]][1], run.start)
            add(output, adjacent, (time.perf_counter() - started) / len(adjacent))
        for index, views in enumerate(by_model):
            adapters = {} if is_plain[index] else {position: members[position].spec.view.adapter for position in views}
            for adapter in dict.fromkeys(adapters.values()):
                together = [position for position in views if adapters[position] is adapter]
                started = time.perf_counter()
                with applying(adapter.lora if adapter else None):  # which changes only the encoder
                    outputs = group.run_views([prepared[position] for position in together], index)
                seconds = (time.perf_counter() - started) / len(together)
                for position, output in zip(together, outputs, strict=True):
                    add(output, [position], seconds)
    return encoded


class ProfileDecoder(StepScorer):
    """Gives the decision profile, [members, rows, vocabulary], at each step of one search."""

    def __init__(
        self, encoded: Encoded, beam: int, attention: bool, candidates: int, texts: Sequence[Tensor] | None
    ) -> None:
        members, sentences = encoded.members, len(encoded.sources)
        leader = leader_among([member.spec for member in members])
        token_set = members[leader].token_set
        self._parts = [part for part in encoded.parts if part.members[0].token_set is token_set]
        self._beam, self._candidates, self._rows = beam, candidates, beam * sentences
        self._source_width = int(encoded.sources.lengths.max()) if attention else 0
        self._decoders = [_JointDecoder(part, beam, attention, texts) for part in self._parts]
        positions = [position for part in self._parts for position in part.positions]
        self._leader = positions.index(leader)
        following = [position for position in range(len(members)) if position not in positions]
        self._followers = [
            Follower(encoded.text_scorer(position, token_set), token_set.pieces, sentences, beam)
            for position in following
        ]
        self._nan_detector = NanDetector([nan_message(members[position].name) for position in positions])
        positions += following
        abstains = encoded.abstentions()
        self._abstains = None if abstains is None else abstains[positions].repeat_interleave(beam, 1)
        in_order = positions == sorted(positions)
        self._order = None if in_order else encoded.sources.lengths.new_tensor(positions).argsort()
        self.attention: dict[int, Tensor] = {}  # of the last step: member -> [rows, source]

    @torch.no_grad()
    def step(self, tokens: Tensor) -> Tensor:
        keep_heap_small()
        adapt_threads()
        outputs = []
        for part, decoder in zip(self._parts, self._decoders, strict=True):
            log_probs, attention = decoder.step(tokens)
            if attention is not None:
                spread = spread_over_source(attention, self._source_width, part.members[0].spec.view)
                self.attention.update(zip(part.positions, spread, strict=True))
            outputs.append(log_probs)
        profile = outputs[0] if len(outputs) == 1 else torch.cat(outputs)
        self._nan_detector.record(profile)
        if self._followers:
            leader = self._with_abstentions(profile)[self._leader]
            candidates = Candidates.best_of(leader, self._candidates)
            by_follower = (follower.score(tokens, candidates) for follower in self._followers)
            profile = torch.stack([*profile, *(as_profile_row(scores, candidates, leader) for scores in by_follower)])
        profile = self._with_abstentions(profile)
        return profile if self._order is None else profile[self._order]

    def _with_abstentions(self, profile: Tensor) -> Tensor:
        """An abstaining member takes the mean of the others' distributions, so that any combiner keeps its shape."""
        if self._abstains is None:
            return profile
        abstains = self._abstains[: len(profile), :, None]
        voters = (~abstains).sum(0)
        mean = profile.masked_fill(abstains, -torch.inf).logsumexp(0) - voters.log()
        return torch.where(abstains & (voters > 0), mean, profile)

    def reorder(self, rows: Tensor) -> None:
        if self._beam == 1 and len(rows) == self._rows:  # every row stays where it is
            return
        sentences = rows[:: self._beam] // self._beam if len(rows) < self._rows else None
        self._rows = len(rows)
        self._abstains = None if self._abstains is None else self._abstains[:, rows]
        for decoder in self._decoders:
            decoder.reorder(rows, sentences)
        for follower in self._followers:
            follower.reorder(rows)

    def finish(self) -> None:
        self._nan_detector.check()


class _JointDecoder(GroupDecoder):
    """A group's decoders, its CTC heads, or the two mixed."""

    def __init__(self, part: EncodedPart, beam: int, attention: bool, texts: Sequence[Tensor] | None) -> None:
        first, capabilities = part.members[0], part.capabilities
        self._decoder = self._ctc = None
        if capabilities.score_texts and texts is not None and not attention:
            self._decoder = capabilities.score_texts(texts, beam)
        elif capabilities.start:
            self._decoder = capabilities.start(beam, attention)
        if part.ctc is not None:
            self._ctc = CtcPrefixScorer(*part.ctc, beam, EOS, first.word_break)
            self._ctc_weights = part.ctc[0].new_tensor([member.ctc_weight for member in part.members])[:, None, None]

    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor | None]:
        if self._ctc is None:
            assert self._decoder is not None
            return self._decoder.step(tokens)
        if tokens.size(1) > 1:
            self._ctc.extend(tokens[:, -1])
        if self._decoder is None:
            return self._ctc.next_log_probs(), None
        log_probs, attention = self._decoder.step(tokens)
        mixed = self._ctc.next_log_probs().lerp_(log_probs.clamp_min(LOG_ZERO), 1 - self._ctc_weights)
        return torch.log_softmax(mixed, -1, out=mixed), attention

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        for scorer in (self._decoder, self._ctc):
            if scorer is not None:
                scorer.reorder(rows, sentences)


def _runs(chosen: list[bool]) -> list[slice]:
    """The runs of adjacent true entries."""
    runs = (list(run) for is_chosen, run in groupby(range(len(chosen)), chosen.__getitem__) if is_chosen)
    return [slice(run[0], run[-1] + 1) for run in runs]
