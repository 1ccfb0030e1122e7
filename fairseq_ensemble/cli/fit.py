"""Fit combiners, or a selector, on held-out data, and write their state files."""

import argparse
import re
import shlex
from pathlib import Path

from ..errors import EnsembleError
from ..files import require_writable
from ..flags import HELP, as_flag
from .shared_flags import add_fitting_arguments, add_member_arguments, input_files, load_ensemble

_FOR_A_SELECTOR = ("selector", "selector_options", "combiner_weights", "combiner_state")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_fitting_arguments(parser)
    parser.add_argument("--combiner", help="a name or module:Class; several, with commas, share one pass")
    parser.add_argument("--combiner-options", metavar="K=V,K=V", help=HELP["combiner_options"])
    group = parser.add_argument_group("fitting a selector, on the hypotheses that the combiner finds")
    for name in _FOR_A_SELECTOR:
        group.add_argument(as_flag(name), metavar=name.split("_")[-1].upper(), help=HELP[name])
    parser.add_argument("--output", required=True, type=Path, help="the state file; for several combiners, a folder")
    add_member_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.selector:
        _fit_selector(arguments)
    elif idle := [name for name in _FOR_A_SELECTOR if getattr(arguments, name)]:
        raise EnsembleError(f"{as_flag(idle[0])} would have no effect on fitting without --selector.")
    elif arguments.combiner:
        _fit_combiners(arguments)
    else:
        raise EnsembleError("Say what to fit: --combiner NAME, or --selector NAME.")


def _fit_selector(arguments: argparse.Namespace) -> None:
    require_writable(arguments.output, inputs=input_files(arguments))
    names = ("combiner", "combiner_options", *_FOR_A_SELECTOR)
    ensemble = load_ensemble(arguments, **{name: getattr(arguments, name) for name in names})
    subset = arguments.fit_subset or ensemble.default_fit_subset
    ensemble.fit_selector(
        subset, arguments.selector, arguments.selector_options, arguments.output, arguments.max_fit_tokens
    )
    flags = [
        *(["--selector", arguments.selector] if ":" in arguments.selector else []),
        "--selector-state",
        str(arguments.output),
    ]
    print(f"Fitted {arguments.selector}. Decode with the same combiner and search, and: {shlex.join(flags)}")


def _fit_combiners(arguments: argparse.Namespace) -> None:
    from ..combiners.building import build_fittable, describe

    names = list(dict.fromkeys(arguments.combiner.split(",")))
    if len(names) > 1 and arguments.combiner_options:
        raise EnsembleError("--combiner-options belongs to one combiner. Fit that one in a run of its own.")
    combiners = {name: build_fittable(name, arguments.combiner_options) for name in names}
    outputs = {name: arguments.output / f"{re.split('[:/]', name)[-1]}.safetensors" for name in names}
    if len(names) == 1:
        outputs[names[0]] = arguments.output
    for output in outputs.values():
        require_writable(output, inputs=input_files(arguments))

    ensemble = load_ensemble(arguments)
    subset = arguments.fit_subset or ensemble.default_fit_subset
    with ensemble.runner.loaded.memo.remembering():
        data = ensemble.fit_data(subset, arguments.max_fit_tokens)
        for name, combiner in combiners.items():
            combiner.fit(data)
            ensemble.save(combiner, outputs[name], subset)
            flags = [*(["--combiner", name] if ":" in name else []), "--combiner-state", str(outputs[name])]
            print(f"Fitted {describe(combiner)}. Decode with: {shlex.join(flags)}")
