"""From a name, options, weights and a state file to a combiner."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

from ..support.arguments import checks_arguments, parse_weights
from ..support.errors import EnsembleError
from ..support.registry import name_of
from .base import COMBINERS, Combiner, combiner_names, find_combiner
from .fit_data import FitData
from .state import CombinerStateFile


@checks_arguments
def build_combiner(
    name: str | None = None,
    *,
    weights: str | Sequence[float] | None = None,
    options: str | Mapping[str, object] | None = None,
    state: str | PathLike[str] | CombinerStateFile | None = None,
) -> Combiner:
    """Build a combiner from the values of `--combiner`, `--combiner-weights`, `-options` and `-state`."""
    if state is not None:
        if weights is not None:
            raise EnsembleError("The state file would override the weights. Give one or the other.")
        file = state if isinstance(state, CombinerStateFile) else CombinerStateFile.read(Path(state))
        return file.restore(name, options).eval()
    combiner = COMBINERS.build(name or "average", options).eval()
    if weights is not None:
        if not combiner.takes_weights:
            takers = ", ".join(other for other in combiner_names() if find_combiner(other).takes_weights)
            raise EnsembleError(f"The combiner {name} would ignore weights. These take them: {takers}.")
        combiner.set_weights(parse_weights(weights))
    return combiner


def build_fittable(combiner: str | Combiner, options: str | Mapping[str, object] | None = None) -> Any:
    """Build a combiner, or take a built one, and refuse it if it has no `fit`."""
    built = build_combiner(combiner, options=options) if isinstance(combiner, str) else combiner
    if not built.can_fit():
        raise EnsembleError(f"The combiner {combiner} has nothing to fit. Give it straight to --combiner.")
    return built


def fit_combiner(combiner: Any, data: FitData) -> None:
    """Fit a combiner, and note the size of the profiles, on which a user's state may depend without saying so."""
    combiner.fit(data)
    if combiner.has_state_beyond_weights and not combiner.takes_context:
        combiner.fitted_shape = (data.members, data.vocabulary_size)


def describe_combiner(combiner: Combiner) -> str:
    """Name a combiner in one line, with its options and weights."""
    details = [f"{key}={value}" for key, value in asdict(combiner.config).items()]
    if combiner.weights is not None:
        details.append("weights " + ",".join(f"{weight:.3g}" for weight in combiner.weights.tolist()))
    return name_of(type(combiner)) + (f" ({', '.join(details)})" if details else "")
