"""The one distribution that every search and the reference scorer continue from."""

import copy
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from ..combiners import Combiner
from ..errors import EnsembleError
from ..members import Group
from ..runtime.graphs import bucket_size, capture
from .drafts import context_of
from .encoded import Encoded
from .faults import NanWatch
from .following.follower import DEFAULT_CANDIDATES
from .fusion import Fusion, WordBonus

logger = logging.getLogger(__name__)


def why_uncapturable(combiner: Combiner, profile: Tensor) -> str | None:
    """A graph cannot wait for the host. A failed capture can spoil the device's state, so this finds out beforehand."""
    combiner(profile)  # its real errors are the user's to see
    earlier_mode = torch.cuda.get_sync_debug_mode() if profile.is_cuda else None
    try:
        copy.deepcopy(combiner).to("meta")(profile.to("meta"))  # these tensors have no values for the host to read
        if earlier_mode is not None:
            torch.cuda.set_sync_debug_mode("error")
            combiner(profile)
    except Exception as error:  # a user's class can raise anything
        return str(error).partition("\n")[0]
    finally:
        if earlier_mode is not None:
            torch.cuda.set_sync_debug_mode(earlier_mode)
    return None


class ReplayedCombiner:
    """One graph for each bucket of row counts. A combiner that cannot be captured is called as usual."""

    def __init__(self, combiner: Combiner) -> None:
        self._combiner = combiner
        self._buckets: dict[int, tuple[Tensor, Callable[[], Tensor]]] = {}
        self.is_captured: bool | None = None  # known after the first call

    def __call__(self, profile: Tensor) -> Tensor:
        if self.is_captured is None:
            reason = why_uncapturable(self._combiner, profile)
            self.is_captured = reason is None
            if reason is not None:
                logger.info("%s runs outside the CUDA graphs: %s", type(self._combiner).__name__, reason)
        if not self.is_captured:
            return self._combiner(profile)
        members, rows, tokens = profile.shape
        if (size := bucket_size(rows)) not in self._buckets:
            fixed = torch.zeros(members, size, tokens, device=profile.device).log_softmax(2)
            self._buckets[size] = fixed, capture(lambda: self._combiner(fixed), profile.device)
        buffer, run = self._buckets[size]
        buffer[:, :rows] = profile
        return run()[:rows].clone()


@dataclass
class Rule:
    """How the members' distributions become one: a combiner over some members, and any language model."""

    combiner: Combiner
    members: list[int]  # the ones that it reads, as positions in the engine
    temperature: float = 1.0
    language_model: Group | None = None
    lm_weight: float = 0.0
    use_graphs: bool = False
    candidates: int = DEFAULT_CANDIDATES
    word_bonus: float = 0.0

    def __post_init__(self) -> None:
        self.all_members, self.given_weights = list(self.members), self.combiner.weights
        self.combiner, active = self.combiner.without_idle_members(len(self.members))
        self.members = [self.members[index] for index in active]
        is_replayed = self.use_graphs and not self.combiner.takes_context
        self.combine = ReplayedCombiner(self.combiner) if is_replayed else self.combiner


def combiner_watch(combiner: Combiner) -> NanWatch:
    name = type(combiner).__name__
    return NanWatch([f"The combiner {name} gives NaN or +inf, or gives every token -inf. Mend its forward."])


class CombinedDecoder:
    """The state of one search over one batch."""

    def __init__(self, encoded: Encoded, rule: Rule, beam: int, attention: bool = False) -> None:
        self._rule = rule
        self._wants_attention = attention
        self._members = encoded.select(rule.members).start(beam, attention, rule.candidates)
        lexicon, lengths = self._members.lexicon, encoded.sources.lengths
        model = rule.language_model
        self._fusion = None if model is None else Fusion(model, lexicon, lengths, beam, rule.candidates)
        self._bonus = WordBonus(lexicon, rule.word_bonus, lengths.device) if rule.word_bonus else None
        self._context = None
        if rule.combiner.takes_context:
            sentences = torch.arange(len(lengths), device=lengths.device)
            self._context = context_of(encoded, rule.members)[sentences.repeat_interleave(beam)]
        self._watch = combiner_watch(rule.combiner)
        rule.combiner.to(encoded.sources.lengths.device)

    def step(self, tokens: Tensor) -> Tensor:
        """From the prefixes [rows, length] to the next token's scores [rows, vocabulary]."""
        rule, temperature = self._rule, self._rule.temperature
        combine = rule.combine if self._context is None else partial(rule.combiner, context=self._context)
        self.profile = self._members.step(tokens)
        if temperature == 1:
            log_probs = combine(self.profile)
        elif self._rule.combiner.uses_order_only:
            log_probs = (combine(self.profile) / temperature).log_softmax(-1)
        else:
            log_probs = combine((self.profile / temperature).log_softmax(-1))
        self._watch.look_at(log_probs[None])
        self.members_only = log_probs
        if self._fusion is not None:
            log_probs = log_probs + self._rule.lm_weight * self._fusion.step(tokens, log_probs)
        return log_probs if self._bonus is None else log_probs + self._bonus(tokens)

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
        sentences = self._members.reorder(rows)
        if sentences is not None and self._context is not None:
            self._context = self._context[rows]
        if self._fusion is not None:
            self._fusion.reorder(rows, sentences)

    def finish(self) -> None:
        """Refuse the search's results if they came from scores that were not numbers."""
        self._members.finish()
        self._watch.check()
        if self._fusion is not None:
            self._fusion.finish()
