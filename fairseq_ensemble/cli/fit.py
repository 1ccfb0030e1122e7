"""Fit combiners on held-out data, and write their state files."""

import argparse
import re
import shlex
from pathlib import Path

from ..errors import EnsembleError
from ..files import require_writable
from ..flags import HELP
from .shared_flags import add_fitting_arguments, add_member_arguments, input_files, load_ensemble


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_fitting_arguments(parser)
    parser.add_argument(
        "--combiner", required=True, help="a name or module:Class; several, with commas, share one pass"
    )
    parser.add_argument("--combiner-options", metavar="K=V,K=V", help=HELP["combiner_options"])
    parser.add_argument("--output", required=True, type=Path, help="the state file; for several combiners, a folder")
    add_member_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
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
