"""The contract between a combiner and everything that uses one, and the combiners by name."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from ..support.errors import EnsembleError
from ..support.registry import Registry
from .context import Context

Array = Tensor | ArrayLike
# Stands in for log 0, so that no rule meets `inf - inf` or `0 * inf`.
LOG_ZERO = -1e4
_MIN_SPREAD_NATS = 2.0  # on a flatter profile, real log-scores could be mistaken for probabilities


def as_profile(log_probs: Array) -> Tensor:
    """Convert log-probabilities [members, rows, vocabulary] to a finite float32 tensor."""
    profile = torch.as_tensor(log_probs)
    if profile.dim() != 3:
        raise EnsembleError(f"A profile is [members, rows, vocabulary], but this one is {list(profile.shape)}.")
    return profile.float().nan_to_num(nan=LOG_ZERO, neginf=LOG_ZERO)


class Combiner(nn.Module):
    """Turns a decision profile into one distribution.

    Write `forward`. It gets finite float32 log-probabilities, [members, rows, vocabulary], and returns a log-score
    for each token, [rows, vocabulary]. Calling the combiner cleans the input and normalises the result.
    A combiner that learns also has `fit(data)`, and keeps what it learns in buffers or parameters.
    """

    @dataclass
    class Config:
        """The options that `--combiner-options` may set."""

    name: ClassVar[str]
    takes_weights: ClassVar[bool] = False  # it reads `--combiner-weights`, through `member_weights`
    fitting_is_optional: ClassVar[bool] = False  # it has a `fit`, but works without
    # If so, `forward` has a second argument: a `Context`, or None where there is no input to take one from.
    takes_context: ClassVar[bool] = False
    # A temperature on the members cannot affect a rule that sees only their rankings, so it is applied to the result.
    uses_order_only: ClassVar[bool] = False

    weights: Tensor | None
    fitted_shape: tuple[int, int] | None = None  # the members and the columns that its state was made for
    _returns_logs = False  # set once `forward` has passed the check that it does not return probabilities

    def __init__(self, config: object = None) -> None:
        super().__init__()
        self.config: Any = self.Config() if config is None else config
        self.register_buffer("weights", None)

    @classmethod
    def can_fit(cls) -> bool:
        """Whether the rule has a `fit` method."""
        return hasattr(cls, "fit")

    @classmethod
    def needs_fitting(cls) -> bool:
        """Whether the rule learns, and has no default to use until it has."""
        return cls.can_fit() and not cls.fitting_is_optional

    def runs_unfitted(self) -> bool:
        """Whether the flags alone define this combiner."""
        return not self.needs_fitting() or self.weights is not None

    @property
    def has_state_beyond_weights(self) -> bool:
        """Whether it holds anything but the members' weights, which may then depend on what it was fitted on."""
        return bool(set(self.state_dict()) - {"weights"})

    @property
    def has_state(self) -> bool:
        return any(tensor is not None for tensor in self._buffers.values()) or bool(self._parameters or self._modules)

    def __call__(self, log_probs: Array, context: Context | None = None) -> Tensor:
        profile, rule = as_profile(log_probs), type(self).__name__
        if self.needs_fitting() and not self.has_state:
            raise EnsembleError(f"{rule} has not been fitted: call fit(data), or load a state file.")
        self.check_member_count(len(profile))
        if self.fitted_shape is not None and self.fitted_shape != (len(profile), profile.size(2)):
            members, tokens = self.fitted_shape
            raise EnsembleError(
                f"This combiner was fitted on {members} members and {tokens} tokens, "
                f"but the profile has {len(profile)} and {profile.size(2)}."
            )
        scores = super().__call__(profile, context) if self.takes_context else super().__call__(profile)
        if not isinstance(scores, Tensor):
            kind = type(scores).__name__
            raise EnsembleError(f"{rule}.forward must return a torch tensor of log-scores, not {kind}.")
        if scores.shape != profile.shape[1:]:
            expected, found = list(profile.shape[1:]), list(scores.shape)
            raise EnsembleError(f"{rule}.forward must return [rows, vocabulary] = {expected}, not {found}.")
        if not (self._returns_logs or type(self).__module__.startswith(f"{__package__}.") or scores.is_meta):
            self._require_logs(scores.detach().float(), profile)
        return scores.float().log_softmax(-1)

    def _require_logs(self, scores: Tensor, profile: Tensor) -> None:
        """Probabilities would be normalised into a nearly flat distribution, with no other sign of the mistake."""
        if not (profile.amax(2) - profile.amin(2) > _MIN_SPREAD_NATS).any():
            return
        looks_like_mean = scores.max() <= 1 + 1e-3
        looks_like_sum = scores.frac().any() and (scores.sum(1) - len(profile)).abs().max() < 1e-2
        if scores.min() >= 0 and scores.max() > scores.min() and (looks_like_mean or looks_like_sum):
            raise EnsembleError(
                f"{type(self).__name__}.forward returns probabilities. A combiner gets log-probabilities and must "
                "return log-scores, which are then normalised: take the log of its result."
            )
        self._returns_logs = True

    def remember(self, **tensors: Tensor) -> None:
        """Keep what `fit` learned, as buffers, so that it is saved and follows the combiner between devices."""
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.detach())

    def set_weights(self, weights: Sequence[float]) -> None:
        """Check the members' weights, and keep them scaled to sum to 1."""
        if not all(math.isfinite(weight) and weight >= 0 for weight in weights) or not any(weights):
            raise EnsembleError(f"Weights must be finite, 0 or more, and not all 0. Got {list(weights)}.")
        values = torch.tensor(weights, dtype=torch.float64) / max(weights)
        self.weights = (values / values.sum()).float()

    def check_member_count(self, members: int) -> None:
        """Refuse a number of members that the weights or the options do not suit."""
        if self.weights is not None and len(self.weights) != members:
            raise EnsembleError(f"There are {len(self.weights)} weights for {members} members. Give one for each.")

    def member_weights(self, profile: Tensor) -> Tensor:
        """The members' weights, [members, 1, 1]: the given ones, or else equal ones."""
        if self.weights is None:
            return profile.new_full((len(profile), 1, 1), 1 / len(profile))
        return self.weights[:, None, None]

    def weights_at(self, log_probs: Tensor, context: Context | None) -> Tensor | None:
        """The weight that the rule gives each member in each row, [members, rows or 1], for `explain`. None if none."""
        return self.member_weights(log_probs)[:, :, 0] if self.takes_weights else None

    def without_zero_weight_members(self, members: int) -> tuple["Combiner", list[int]]:
        """Return this rule for only the members that affect the result, and those members' indices."""
        if not self.takes_weights or self.weights is None or self.weights.all():
            return self, list(range(members))
        active = self.weights.nonzero()[:, 0]
        smaller = copy.deepcopy(self)
        smaller.weights, smaller.fitted_shape = self.weights[active], None
        return smaller, active.tolist()


COMBINERS = Registry(Combiner, "combiner", "fairseq_ensemble.combiners")
register_combiner, combiner_names, find_combiner = COMBINERS.register, COMBINERS.names, COMBINERS.find
