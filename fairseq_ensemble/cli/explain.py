"""Show why the ensemble wrote what it did, for one recording, sentence or row."""

import argparse
import os
from pathlib import Path

from ..options import TranscribeOptions
from ..support.errors import EnsembleError
from ..support.paths import file_identity
from ..support.rendering import FIGURE_FORMATS
from .shared_flags import add_force_argument, default_to_english, load_ensemble, output_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("input", nargs="?", metavar="INPUT", help="a recording, or for text members a sentence")
    source.add_argument("--id", help="a row of --gen-subset in --data, whose reference is then used")
    parser.add_argument("--reference", metavar="TEXT", help="the true text or its file, to mark choices right or wrong")
    parser.add_argument("--all", action="store_true", help="also show the steps on which the members agree")
    parser.add_argument("--output", type=Path, metavar="FILE", help="write every step as JSON")
    parser.add_argument("--figure", type=Path, metavar="FILE", help="draw the decision profile, as .pdf, .svg or .png")
    add_force_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.force and not (arguments.output or arguments.figure):
        raise EnsembleError("--force would have no effect without --output or --figure.")
    if arguments.gen_subset and arguments.id is None:
        raise EnsembleError("--gen-subset would have no effect without --id.")
    if arguments.figure and arguments.figure.suffix[1:].lower() not in FIGURE_FORMATS:
        raise EnsembleError(f"--figure must end in .pdf, .svg or .png, and is {arguments.figure}.")
    if arguments.figure and arguments.output and file_identity(arguments.figure) == file_identity(arguments.output):
        raise EnsembleError("--output and --figure name the same file. Give each its own.")
    default_to_english(arguments)
    reference = Path(arguments.reference) if os.path.isfile(arguments.reference or "") else arguments.reference  # noqa: PTH113
    inputs = [Path(name) for name in (arguments.input, arguments.reference) if name]
    output, figure = (
        path and output_file(arguments, *inputs, path=path) for path in (arguments.output, arguments.figure)
    )
    options = TranscribeOptions.typed(arguments)
    explanation = load_ensemble(arguments).explain(arguments.input, reference, id=arguments.id, **options)
    print(explanation.table(arguments.all))
    if output:
        output.write(explanation.to_json())
    if figure:
        figure.write(explanation.figure(arguments.figure.suffix[1:].lower(), arguments.all))
