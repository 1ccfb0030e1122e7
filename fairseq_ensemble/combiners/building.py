"""From a name, options, weights and a state file to a combiner."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from os import PathLike
from pathlib import Path
from typing import Any

from ..support.arguments import checks_arguments, parse_weights, split_options
from ..support.errors import EnsembleError
from ..support.registry import build_config, name_of
from .base import Combiner, combiner_names, find_combiner
from .state import StateFile

DEFAULT_COMBINER = "average"


@checks_arguments
def build_combiner(
    name: str | None = None,
    *,
    weights: str | Sequence[float] | None = None,
    options: str | Mapping[str, object] | None = None,
    state: str | PathLike[str] | StateFile | None = None,
) -> Combiner:
    """Build a combiner from the values of `--combiner`, `--combiner-weights`, `-options` and `-state`."""
    if state is not None:
        if weights is not None:
            raise EnsembleError("The state file would override the weights. Give one or the other.")
        return _restore(state if isinstance(state, StateFile) else StateFile.read(Path(state)), name, options)
    cls = find_combiner(name or DEFAULT_COMBINER)
    combiner = _instantiate(cls, options)
    if weights is not None:
        if not cls.takes_weights:
            takers = ", ".join(other for other in combiner_names() if find_combiner(other).takes_weights)
            raise EnsembleError(f"The combiner {name} would ignore weights. These take them: {takers}.")
        combiner.set_weights(parse_weights(weights))
    return combiner


def _instantiate(cls: type[Combiner], options: str | Mapping[str, object] | None) -> Combiner:
    config = build_config(cls, options)
    return (cls(config) if fields(config) else cls()).eval()


def _restore(state: StateFile, name: str | None, options: str | Mapping[str, object] | None) -> Combiner:
    path = state.path
    # Importing a module runs it, so a file alone may not choose one.
    if name is None and state.combiner not in combiner_names():
        raise EnsembleError(
            f"{path} holds the combiner '{state.combiner}', which is not registered. "
            "Name its class with --combiner module:Class."
        )
    cls = find_combiner(name or state.combiner)
    if name_of(cls) != state.combiner:
        raise EnsembleError(f"{path} was fitted for {state.combiner}, not {name}. Leave out --combiner, or refit.")
    combiner = _instantiate(cls, state.options)
    if build_config(cls, state.options | split_options(options)) != combiner.config:
        fitted_with = asdict(combiner.config)
        raise EnsembleError(f"{path} was fitted with {fitted_with}. Leave out --combiner-options, or refit.")
    state.load_into(combiner)
    return combiner


def build_fittable(combiner: str | Combiner, options: str | Mapping[str, object] | None = None) -> Any:
    """Build a combiner, or take a built one, and refuse it if it has no `fit`."""
    built = build_combiner(combiner, options=options) if isinstance(combiner, str) else combiner
    if not built.can_fit():
        raise EnsembleError(f"The combiner {combiner} has nothing to fit. Give it straight to --combiner.")
    return built


def describe(combiner: Combiner) -> str:
    """Name a combiner in one line, with its options and weights."""
    details = [f"{key}={value}" for key, value in asdict(combiner.config).items()]
    if combiner.weights is not None:
        details.append("weights " + ",".join(f"{weight:.3g}" for weight in combiner.weights.tolist()))
    return name_of(type(combiner)) + (f" ({', '.join(details)})" if details else "")
