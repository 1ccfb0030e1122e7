"""The contract between a selector and everything that uses one."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

import numpy as np
from sacrebleu import sentence_chrf

from ..analysis.error_rates import count_errors
from ..analysis.normalizers import Normalizer, composed
from ..support.errors import EnsembleError
from ..support.registry import Registry


@dataclass(frozen=True)
class ScoredText:
    """One finished hypothesis."""

    text: str
    score: float  # the search's: length-normalised, and with any language model's term
    member_scores: tuple[float, ...]  # each member's natural log-probability of the whole text
    lm_score: float | None = None  # and the language model's

    def as_record(self) -> dict[str, object]:
        """The fields that are set, ready for JSON."""
        return {name: value for name, value in asdict(self).items() if value is not None}


@dataclass(frozen=True)
class Pool:
    """What there is to choose from for one input: the search's hypotheses, best first, and then the members' own."""

    hypotheses: Sequence[ScoredText]
    own_best: Sequence[int]  # for each member, the index of what it writes alone
    member_weights: Sequence[float]  # the combiner's if all are above 0, and otherwise equal; they add up to 1
    lm_weight: float = 0.0
    word_bonus: float = 0.0
    is_translation: bool = False
    normalize: Normalizer = field(default=composed, repr=False)
    # Each member's reliability on this input, as the combiner `reliable` weighs it. Set only if `reads_trust`.
    trust: Sequence[float] | None = None

    @property
    def member_scores(self) -> np.ndarray:
        """Each member's score of each text, [hypotheses, members]."""
        return np.array([hypothesis.member_scores for hypothesis in self.hypotheses])

    def losses(self, reference: str) -> np.ndarray:
        """Each hypothesis's word errors against this text. For translation, its words times one minus chrF."""
        truth, texts = self.normalize(reference), [self.normalize(hypothesis.text) for hypothesis in self.hypotheses]
        if self.is_translation:
            words = max(1, len(truth.split()))
            return np.array([words * (1 - sentence_chrf(text, [truth]).score / 100) for text in texts])
        return count_errors([truth] * len(texts), texts).errors.astype(float)


class Selector:
    """Turns a pool of finished hypotheses into one text.

    Write `choose`. A selector that learns also has `fit(pools, references)`, and keeps the result in `state`.
    """

    @dataclass
    class Config:
        """The options that `--selector-options` may set."""

    name: ClassVar[str]
    fit: Callable[[Sequence[Pool], Sequence[str]], None]  # only a selector that learns has it

    def __init__(self, config: object = None) -> None:
        self.config: Any = self.Config() if config is None else config
        self.state: dict[str, Any] = {}  # anything that JSON can hold

    @classmethod
    def can_fit(cls) -> bool:
        """Whether the selector has a `fit` method."""
        return hasattr(cls, "fit")

    @property
    def reads_trust(self) -> bool:
        """Whether `choose` needs `Pool.trust`, which costs a greedy search by each member."""
        return False

    def choose(self, pool: Pool) -> str:
        """Return the output for one input. It need not be one of the pool's texts."""
        raise NotImplementedError

    def check_member_count(self, members: int) -> None:
        """Refuse, before anything is decoded, an ensemble that the options or the state do not suit."""

    def __call__(self, pool: Pool) -> str:
        self.check_member_count(len(pool.member_weights))
        if not isinstance(text := self.choose(pool), str):
            raise EnsembleError(f"{type(self).__name__}.choose must return a text, not {type(text).__name__}.")
        return text


SELECTORS = Registry(Selector, "selector", "fairseq_ensemble.selectors")
register_selector, selector_names = SELECTORS.register, SELECTORS.names
