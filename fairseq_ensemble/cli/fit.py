"""Fit combiners (--combiner A,B) or a selector on held-out data, and write their state files."""

import argparse
import re
import shlex
from pathlib import Path

from ..options import FitOptions
from ..support.arguments import as_flag
from ..support.errors import EnsembleError
from .shared_flags import add_fit_subset_argument, add_force_argument, load_ensemble, output_file

_FOR_A_SELECTOR = ("selector", "selector_options", "combiner_weights", "combiner_state")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="the data folder")
    add_fit_subset_argument(parser)
    parser.add_argument(
        "--objective",
        choices=["likelihood", "wer"],
        help="wer: sweep the weights and the search's settings for the fewest errors, and write an ensemble file",
    )
    parser.add_argument("--output", required=True, type=Path, help="the state file; for several combiners, a folder")
    add_force_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    arguments.max_fit_tokens = FitOptions.of(FitOptions.typed(arguments)).max_fit_tokens  # from text to a number
    if arguments.objective == "wer":
        _tune(arguments)
    elif arguments.selector:
        _fit_selector(arguments)
    elif idle := [name for name in _FOR_A_SELECTOR if getattr(arguments, name)]:
        raise EnsembleError(f"{as_flag(idle[0])} would have no effect on fitting without --selector.")
    elif arguments.combiner:
        _fit_combiners(arguments)
    else:
        raise EnsembleError("Say what to fit: --combiner NAME, --selector NAME, or --objective wer.")


def _tune(arguments: argparse.Namespace) -> None:
    output_file(arguments)  # refused before the members load
    ensemble = load_ensemble(arguments)
    subset = arguments.fit_subset or ensemble.default_fit_subset
    tuning = ensemble.tune(
        subset, arguments.output, arguments.max_fit_tokens, damage=arguments.damage, force=arguments.force
    )
    print(f"Among the hypotheses of one pass, errors on {subset} go from {tuning.before:.2%} to {tuning.after:.2%}.")
    print(f"Decode with: {shlex.join(['--ensemble', str(arguments.output)])}")


def _fit_selector(arguments: argparse.Namespace) -> None:
    if arguments.objective:
        raise EnsembleError("A selector is fitted for its errors. Leave out --objective likelihood.")
    output_file(arguments)  # refused before the members load
    ensemble = load_ensemble(arguments)
    subset = arguments.fit_subset or ensemble.default_fit_subset
    name, options, output = arguments.selector, arguments.selector_options, arguments.output
    ensemble.fit_selector(
        subset, name, options, output, arguments.max_fit_tokens, damage=arguments.damage, force=arguments.force
    )
    print(f"Fitted {name}. Decode with the same combiner and search, and: {_decoding_flags('selector', name, output)}")


def _fit_combiners(arguments: argparse.Namespace) -> None:
    from ..combiners.building import build_fittable, describe

    names = list(dict.fromkeys(arguments.combiner.split(",")))
    if len(names) > 1 and arguments.combiner_options:
        raise EnsembleError("--combiner-options belongs to one combiner. Fit that one in a run of its own.")
    combiners = {name: build_fittable(name, arguments.combiner_options) for name in names}
    outputs = {name: arguments.output / f"{re.split('[:/]', name)[-1]}.safetensors" for name in names}
    if len(set(outputs.values())) < len(names):
        raise EnsembleError("Two of these combiners have one name, and would share a file. Fit them in separate runs.")
    if len(names) == 1:
        outputs[names[0]] = arguments.output
    for output in outputs.values():
        output_file(arguments, path=output)  # refused before the members load

    ensemble = load_ensemble(
        arguments, combiner="average", combiner_options=None
    )  # any name leaves the search as it is
    subset = arguments.fit_subset or ensemble.default_fit_subset
    with ensemble.engine.memo.remembering():
        with_context = any(combiner.takes_context for combiner in combiners.values())
        data = ensemble.fit_data(subset, arguments.max_fit_tokens, damage=arguments.damage, with_context=with_context)
        for name, combiner in combiners.items():
            combiner.fit(data)
            ensemble.save(combiner, outputs[name], subset, force=arguments.force)
            print(f"Fitted {describe(combiner)}. Decode with: {_decoding_flags('combiner', name, outputs[name])}")


def _decoding_flags(noun: str, name: str, state: Path) -> str:
    """The flags that use a fitted state. A user's class must be named beside it."""
    return shlex.join([*([f"--{noun}", name] if ":" in name else []), f"--{noun}-state", str(state)])
