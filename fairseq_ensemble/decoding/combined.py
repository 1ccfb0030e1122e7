"""The one distribution that every search and the reference scorer continue from."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..combiners import Combiner
from ..errors import EnsembleError
from ..members.checkpoints.generic import CachedDecoder
from .engine import Encoded
from .replay import ReplayedCombiner


@dataclass
class Rule:
    """How the members' distributions become one."""

    combiner: Combiner
    members: list[int]  # the ones that it reads, as positions in the engine
    temperature: float = 1.0
    language_model: Any = None
    lm_weight: float = 0.0
    use_graphs: bool = False

    def __post_init__(self) -> None:
        if self.temperature <= 0:
            raise EnsembleError(f"--temperature must be above 0, not {self.temperature}.")
        self.combiner, active = self.combiner.without_idle_members(len(self.members))
        self.members = [self.members[index] for index in active]
        self.combine = ReplayedCombiner(self.combiner) if self.use_graphs else self.combiner


class CombinedDecoder:
    """The state of one search over one batch."""

    def __init__(self, encoded: Encoded, rule: Rule, beam: int, attention: bool = False) -> None:
        self._rule = rule
        self._wants_attention = attention
        self._profiler = encoded.select(rule.members).start(beam, attention)
        self._language_model = None if rule.language_model is None else CachedDecoder(rule.language_model)
        rule.combiner.to(encoded.src_tokens.device)

    def step(self, tokens: Tensor) -> Tensor:
        """From the prefixes [rows, length] to the next token's scores [rows, vocabulary]."""
        combine, temperature = self._rule.combine, self._rule.temperature
        self.profile = self._profiler.step(tokens)
        if temperature == 1:
            log_probs = combine(self.profile)
        elif self._rule.combiner.uses_order_only:
            log_probs = (combine(self.profile) / temperature).log_softmax(-1)
        else:
            log_probs = combine((self.profile / temperature).log_softmax(-1))
        if self._language_model is not None:
            log_probs = log_probs + self._rule.lm_weight * self._language_model.step(tokens)[0]
        return log_probs

    def attention(self) -> Tensor | None:
        """The last step's attention [rows, source], averaged over the members that have any."""
        if not self._wants_attention:
            return None
        if not self._profiler.attention:
            raise EnsembleError("--print-alignment needs attention, and no member reports any.")
        attention = torch.stack(list(self._profiler.attention.values()))
        weights = self._rule.combiner.member_weights(self.profile)[list(self._profiler.attention)].abs()
        return (weights * attention).sum(0) / weights.sum()

    def reorder(self, rows: Tensor) -> None:
        self._profiler.reorder(rows)
        if self._language_model is not None:
            self._language_model.reorder(rows)
