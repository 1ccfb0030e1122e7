"""Ranking finished hypotheses as the search would under other settings, without running the members again."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from ..combiners import Combiner, Context
from ..combiners.base import LOG_ZERO
from ..options import Options
from ..search.beam.scoring import GivenTexts, Step
from ..search.encoded import Encoded, EncodedPart
from ..search.setup import DecodingSetup
from ..selection import Pool

_COMPETING_TOKENS = 15  # tokens that are kept beside a hypothesis's own
_ROUNDS = 2
_FACTORS = (0.25, 0.5, 2.0, 4.0)
_GRIDS = {
    "joint_ctc_weight": (0.1, 0.3, 0.5, 0.7, 0.9),
    "lenpen": (0.0, 0.5, 1.0, 1.5),
    "lm_weight": (0.05, 0.1, 0.2, 0.3, 0.5, 0.7),
    "word_bonus": (0.0, 0.5, 1.0, 2.0, 3.0),
}
_LEAST_GAIN = 0.01  # a change that saves a smaller share of the errors is taken for chance

Value = TypeVar("Value")
Choice = TypeVar("Choice")


@dataclass(frozen=True)
class Settings:
    """The values that a sweep can change."""

    combiner_weights: tuple[float, ...] | None
    joint_ctc_weight: float | None  # None where no member mixes a decoder with a CTC head
    lenpen: float
    lm_weight: float
    word_bonus: float


@dataclass
class TuningUtterance:
    """One utterance's pool, with all that is needed to rank it again."""

    pool: Pool
    reference: str
    profiles: list[Tensor]  # for each hypothesis, as `profiles_along` gives them
    totals: list[float]  # the search's scores, before the length penalty
    context: Context
    word_cues: np.ndarray  # of the first hypothesis
    is_wrong: np.ndarray

    def loss_of(self, text: str) -> float:
        """The errors of a text against the reference."""
        return replace(self.pool, hypotheses=[replace(self.pool.hypotheses[0], text=text)]).losses(self.reference)[0]


@torch.no_grad()
def profiles_along(encoded: Encoded, setup: DecodingSetup, texts: Sequence[Sequence[Tensor]]) -> list[list[Tensor]]:
    """The profile along each text, [views, members, tokens, columns]: its token, some competitors, and all the rest.

    The first view is the members as they are. If any has joint CTC, the others are its decoder and its head alone.
    """
    views = [encoded.select(setup.positions)]
    if any(_is_joint(part) for part in views[0].parts):
        views += [
            replace(views[0], parts=[_with_ctc_weight(part, ctc_weight) for part in views[0].parts], drafts={})
            for ctc_weight in (0, 1)
        ]

    def measure(steps: Sequence[Step]) -> Tensor:
        profile, tokens = torch.stack([step.log_probs for step in steps]).clamp_min(LOG_ZERO), steps[0].tokens
        of_others = profile.amax((0, 1)).scatter(1, tokens[:, None], -torch.inf)
        competitors = of_others.topk(min(_COMPETING_TOKENS, profile.size(3) - 1)).indices
        kept = profile.gather(3, torch.cat([tokens[:, None], competitors], 1).expand(*profile.shape[:2], -1, -1))
        rest = (1 - kept.exp().sum(3, keepdim=True)).clamp_min(0).log().clamp_min(LOG_ZERO)
        return torch.cat([kept, rest], 3).mT

    given = GivenTexts(texts)
    walks = (given.walk(view.start(given.beam, candidates=setup.candidates, texts=given.rows)) for view in views)
    found = given.collect((steps[0], measure(steps)) for steps in zip(*walks, strict=True))
    return [[table.mT.cpu() for table in by_sentence] for by_sentence in found]


def _is_joint(part: EncodedPart) -> bool:
    return part.ctc is not None and part.capabilities.start is not None


def _with_ctc_weight(part: EncodedPart, ctc_weight: float) -> EncodedPart:
    if not _is_joint(part):
        return part
    return replace(part, members=[replace(member, ctc_weight=ctc_weight) for member in part.members])


def coordinate_search(
    value: Value,
    choices: Sequence[Choice],
    alternatives: Callable[[Value, Choice], Iterable[Value]],
    errors: Callable[[Value], float],
) -> Value:
    """Tries the alternatives for each choice in turn, and keeps one that saves enough errors."""
    for _ in range(_ROUNDS):
        for choice in choices:
            best = min(alternatives(value, choice), key=errors)
            if errors(best) < (1 - _LEAST_GAIN) * errors(value):
                value = best
    return value


def other_settings(settings: Settings, choice: int | str, members: int) -> Iterator[Settings]:
    """These settings with other values for the one of this name, or with a member's weight made smaller and larger."""
    if isinstance(choice, str):
        changes: list[dict[str, Any]] = [{choice: value} for value in _GRIDS[choice]]
        yield from (replace(settings, **change) for change in changes)
        return
    for factor in _FACTORS:
        changed = np.array(settings.combiner_weights or np.ones(members))
        changed[choice] *= factor
        yield replace(settings, combiner_weights=tuple((changed / changed.sum()).tolist()))


class Sweep:
    """Looks for the settings with the fewest errors, by ranking the utterances' hypotheses again under each."""

    def __init__(
        self, utterances: Sequence[TuningUtterance], combiner: Combiner, options: Options, has_language_model: bool
    ) -> None:
        self._combiner = copy.deepcopy(combiner).cpu()
        self._options = options
        self._has_language_model = has_language_model
        # What a combiner has learned can depend on the tokens themselves, and on the CTC weight during fitting.
        self._can_recombine = not combiner.has_state_beyond_weights and combiner.fitted_shape is None
        self.can_reweigh = self._can_recombine and combiner.takes_weights
        hypotheses = [hypothesis for utterance in utterances for hypothesis in utterance.pool.hypotheses]
        profiles = [profile for utterance in utterances for profile in utterance.profiles]
        self._profiles, self._lengths = torch.cat(profiles, 2), np.array([profile.size(2) for profile in profiles])
        self._ends = np.cumsum([len(utterance.profiles) for utterance in utterances])[:-1]
        self._losses = [utterance.pool.losses(utterance.reference) for utterance in utterances]
        self._words = np.array([len(hypothesis.text.split()) for hypothesis in hypotheses])
        self._lm_scores = np.array([hypothesis.lm_score or 0.0 for hypothesis in hypotheses])
        totals = np.concatenate([utterance.totals for utterance in utterances])
        self._as_searched = totals - options.lm_weight * self._lm_scores - options.word_bonus * self._words
        steps = torch.tensor([sum(profile.size(2) for profile in utterance.profiles) for utterance in utterances])
        of_step = torch.arange(len(steps)).repeat_interleave(steps)
        self._context = Context.join([utterance.context for utterance in utterances])[of_step]
        self._combined = cache(self._combine)

    def run(self, settings: Settings) -> Settings:
        """Improves on these settings, one at a time."""
        names = ["lenpen"] if not self._options.unnormalized else []
        names += ["lm_weight", "word_bonus"] if self._has_language_model else []
        names += ["joint_ctc_weight"] if self._can_recombine and settings.joint_ctc_weight is not None else []
        members = range(self._profiles.size(1) if self.can_reweigh and self._profiles.size(1) > 1 else 0)
        choices: list[int | str] = [*members, *names]
        return coordinate_search(
            settings, choices, partial(other_settings, members=self._profiles.size(1)), self.errors
        )

    def errors(self, settings: Settings) -> float:
        """The total errors of the hypotheses that these settings rank first."""
        totals = self._combined(settings.combiner_weights, settings.joint_ctc_weight)
        totals = totals + settings.lm_weight * self._lm_scores + settings.word_bonus * self._words
        scores = totals if self._options.unnormalized else totals / self._lengths**settings.lenpen
        firsts = map(np.argmax, np.split(scores, self._ends))
        return sum(losses[first] for first, losses in zip(firsts, self._losses, strict=True))

    def _combine(self, weights: tuple[float, ...] | None, ctc_weight: float | None) -> np.ndarray:
        if not self._can_recombine:
            return self._as_searched
        profile = self._profiles[0]
        if ctc_weight is not None:
            profile = self._profiles[1].lerp(self._profiles[2], ctc_weight).log_softmax(2)
        self._combiner.weights = None if weights is None else torch.tensor(weights)
        steps = self._combiner((profile / self._options.temperature).log_softmax(2), self._context)[:, 0]
        return np.add.reduceat(steps.double().numpy(), self._lengths.cumsum() - self._lengths)
