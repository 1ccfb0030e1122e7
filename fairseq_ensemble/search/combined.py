"""The one distribution that every search, and the scoring of given texts, continue from."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from ..errors import EnsembleError
from .drafts import context_of
from .encoded import Encoded, StepScorer
from .faults import combiner_watch
from .fusion import Fusion, WordBonus
from .rule import Rule


class CombinedDecoder(StepScorer):
    """A rule's scores at each step of one search, or along given `texts`. There are `beam` rows for each sentence."""

    def __init__(
        self, encoded: Encoded, rule: Rule, beam: int, attention: bool = False, texts: Sequence[Tensor] | None = None
    ) -> None:
        self._rule, self._wants_attention = rule, attention
        self._members = encoded.select(rule.positions).start(beam, attention, rule.candidates, texts)
        lengths, model, bonus = encoded.sources.lengths, rule.language_model, rule.options.word_bonus
        self._fusion = None if model is None else Fusion(model, rule.lexicon, lengths, beam, rule.candidates, texts)
        self._bonus = WordBonus(rule.lexicon, bonus, lengths.device) if bonus else None
        self.context = None
        if rule.combiner.takes_context:
            sentences = torch.arange(len(lengths), device=lengths.device)
            self.context = context_of(encoded, rule.positions)[sentences.repeat_interleave(beam)]
        self._watch = combiner_watch(rule.combiner)
        rule.combiner.to(lengths.device)

    def step(self, tokens: Tensor) -> Tensor:
        """From the prefixes [rows, length] to the next token's scores [rows, vocabulary]."""
        rule, temperature = self._rule, self._rule.options.temperature
        combine = rule.combine if self.context is None else partial(rule.combiner, context=self.context)
        self.profile = self._members.step(tokens)
        log_probs = combine(self.tempered_profile)
        if temperature != 1 and rule.combiner.uses_order_only:
            log_probs = (log_probs / temperature).log_softmax(-1)
        self._watch.look_at(log_probs[None])
        self.members_only = log_probs
        if self._fusion is not None:
            log_probs = log_probs + rule.options.lm_weight * self._fusion.step(tokens, log_probs)
        return log_probs if self._bonus is None else log_probs + self._bonus(tokens)

    @property
    def tempered_profile(self) -> Tensor:
        """The last step's profile, as the combiner gets it."""
        temperature = 1 if self._rule.combiner.uses_order_only else self._rule.options.temperature
        return self.profile if temperature == 1 else (self.profile / temperature).log_softmax(-1)

    def attention(self) -> Tensor | None:
        """The last step's attention [rows, source], averaged over the members that have any."""
        if not self._wants_attention:
            return None
        if not self._members.attention:
            raise EnsembleError("--print-alignment needs attention, and no member reports any.")
        attention = torch.stack(list(self._members.attention.values()))
        weights = self._rule.combiner.member_weights(self.profile)[list(self._members.attention)].abs()
        return (weights * attention).sum(0) / weights.sum()

    def reorder(self, rows: Tensor) -> None:
        self._members.reorder(rows)
        if self.context is not None and len(rows) < self.context.doubt.size(1):
            self.context = self.context[rows]
        if self._fusion is not None:
            self._fusion.reorder(rows)

    def finish(self) -> None:
        self._members.finish()
        self._watch.check()
        if self._fusion is not None:
            self._fusion.finish()
