"""The one distribution that a search continues from: the combiner's, with any language model and word bonus."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from ...combiners.base import LOG_ZERO
from ...members import GroupDecoder
from ...members.member import GroupRunner
from ...members.token_set import TokenSet
from ...support.errors import EnsembleError
from ..drafts import context_of
from ..encoded import Encoded, StepScorer
from ..faults import NanDetector, combiner_nan_detector
from ..following.cross_vocabulary import CrossVocabularyScorer, build_text_scorer
from ..following.follower import Follower, FollowingLanguageModel
from ..setup import DecodingSetup


def text_scorer_of_language_model(
    group: GroupRunner, leader: TokenSet, encoded: Encoded
) -> CrossVocabularyScorer | None:
    """The scorer through which a language model follows the leader, or None if it has the leader's tokens."""
    if not group.members or group.members[0].token_set is leader:
        return None
    return build_text_scorer(group.members[0], group.run([], encoded.sources.lengths), None, leader, encoded.languages)


class ShallowFusion(StepScorer):
    """A language model in one search, or along given `texts`."""

    def __init__(
        self,
        group: GroupRunner,
        leader: TokenSet,
        encoded: Encoded,
        beam: int,
        candidates: int,
        texts: Sequence[Tensor] | None = None,
    ) -> None:
        lengths = encoded.sources.lengths
        self._beam, self._rows = beam, beam * len(lengths)
        self._model: GroupDecoder | FollowingLanguageModel
        if (scorer := text_scorer_of_language_model(group, leader, encoded)) is None:
            output = group.run([], lengths)
            assert output.start and output.score_texts  # a language model is a decoder
            self._model = output.start(beam, False) if texts is None else output.score_texts(texts, beam)
        else:
            self._model = FollowingLanguageModel(Follower(scorer, leader.pieces, len(lengths), beam), candidates)
        self._nan_detector = NanDetector(["The language model gives NaN for its scores. Its weights are damaged."])

    def step(self, tokens: Tensor, combined: Tensor | None = None) -> Tensor:
        """Its scores [rows, vocabulary]. With other tokens, it scores the best of `combined`."""
        if isinstance(self._model, FollowingLanguageModel):
            assert combined is not None
            return self._model.step(tokens, combined)
        log_probs = self._model.step(tokens)[0]
        self._nan_detector.record(log_probs)
        return log_probs[0].clamp_min(LOG_ZERO)

    def reorder(self, rows: Tensor) -> None:
        if isinstance(self._model, FollowingLanguageModel):
            self._model.reorder(rows)
        else:
            self._model.reorder(rows, rows[:: self._beam] // self._beam if len(rows) < self._rows else None)
        self._rows = len(rows)

    def finish(self) -> None:
        self._nan_detector.check()


class WordBonus:
    """A bonus for each word, paid at the space that starts or ends it. A second space in a row earns nothing."""

    def __init__(self, token_set: TokenSet, nats: float, device: torch.device) -> None:
        self._bonus = torch.tensor([nats * (b" " in piece) for piece in token_set.pieces], device=device)
        self._is_space = torch.tensor([piece.isspace() for piece in token_set.pieces], device=device)

    def __call__(self, prefixes: Tensor) -> Tensor:
        return self._bonus * ~self._is_space[prefixes[:, -1:]]


class CombinedDecoder(StepScorer):
    """A setup's scores at each step of one search, or along given `texts`. There are `beam` rows for each sentence."""

    def __init__(
        self,
        encoded: Encoded,
        setup: DecodingSetup,
        beam: int,
        attention: bool = False,
        texts: Sequence[Tensor] | None = None,
    ) -> None:
        self._setup, self._wants_attention = setup, attention
        self._members = encoded.select(setup.positions).start(beam, attention, setup.candidates, texts)
        lengths, model, bonus = encoded.sources.lengths, setup.language_model, setup.options.word_bonus
        self._fusion = (
            None if model is None else ShallowFusion(model, setup.token_set, encoded, beam, setup.candidates, texts)
        )
        self._bonus = WordBonus(setup.token_set, bonus, lengths.device) if bonus else None
        self.context = None
        if setup.combiner.takes_context:
            sentences = torch.arange(len(lengths), device=lengths.device)
            self.context = context_of(encoded, setup.positions)[sentences.repeat_interleave(beam)]
        self._nan_detector = combiner_nan_detector(setup.combiner)
        setup.combiner.to(lengths.device)

    def step(self, tokens: Tensor) -> Tensor:
        """From the prefixes [rows, length] to the next token's scores [rows, vocabulary]."""
        setup, temperature = self._setup, self._setup.options.temperature
        combine = setup.combine if self.context is None else partial(setup.combiner, context=self.context)
        self.profile = self._members.step(tokens)
        log_probs = combine(self.tempered_profile)
        if temperature != 1 and setup.combiner.uses_order_only:
            log_probs = (log_probs / temperature).log_softmax(-1)
        self._nan_detector.record(log_probs[None])
        self.members_only = log_probs
        if self._fusion is not None:
            log_probs = log_probs + setup.options.lm_weight * self._fusion.step(tokens, log_probs)
        return log_probs if self._bonus is None else log_probs + self._bonus(tokens)

    @property
    def tempered_profile(self) -> Tensor:
        """The last step's profile, as the combiner gets it."""
        temperature = 1 if self._setup.combiner.uses_order_only else self._setup.options.temperature
        return self.profile if temperature == 1 else (self.profile / temperature).log_softmax(-1)

    def attention(self) -> Tensor | None:
        """The last step's attention [rows, source], averaged over the members that have any."""
        if not self._wants_attention:
            return None
        if not self._members.attention:
            raise EnsembleError("--print-alignment needs attention, and no member reports any.")
        attention = torch.stack(list(self._members.attention.values()))
        weights = self._setup.combiner.member_weights(self.profile)[list(self._members.attention)].abs()
        return (weights * attention).sum(0) / weights.sum()

    def reorder(self, rows: Tensor) -> None:
        self._members.reorder(rows)
        if self.context is not None and len(rows) < self.context.doubt.size(1):
            self.context = self.context[rows]
        if self._fusion is not None:
            self._fusion.reorder(rows)

    def finish(self) -> None:
        self._members.finish()
        self._nan_detector.check()
        if self._fusion is not None:
            self._fusion.finish()
