"""The entry point. Subcommands import torch and fairseq only when they run, so that `--help` is quick."""

import argparse
import io
import logging
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module, metadata

from ..options import CompareOptions, FitOptions, Options, SubtitleOptions, TranscribeOptions
from ..runtime.heap import keep_temporaries
from ..support.errors import EnsembleError, drop_unread_output, report, report_system_error

_SUBCOMMANDS = (
    "demo prepare train compare fit transcribe align translate explain decode label average boost combiners user-dir"
)
_INTERRUPTED, _PIPE_CLOSED = 130, 141


def build_parser() -> argparse.ArgumentParser:
    """The parser of every subcommand, with the flags of its options."""
    parser = argparse.ArgumentParser(prog="fairseq-ensemble", description="Ensemble decoding for fairseq.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {_version()}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _SUBCOMMANDS.split():
        module = import_module(f".{name.replace('-', '_')}", __package__)
        subparser = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        if hasattr(module, "add_arguments"):
            module.add_arguments(subparser)
        for options in (
            TranscribeOptions,
            SubtitleOptions,
            CompareOptions if name == "compare" else FitOptions,
            Options,
        ):
            options.add_flags(subparser, name)
        subparser.add_argument("--verbose", action="store_true", help="also name engines, kernels and revisions")
        subparser.set_defaults(run=module.run, command=name)
    return parser


def _version() -> str:
    try:
        return metadata.version("fairseq-ensemble")
    except metadata.PackageNotFoundError:
        return "(not installed)"


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a subcommand, and returns its exit status. A user's error is printed without a traceback."""
    parser = build_parser()
    arguments, unknown = parser.parse_known_args(argv)
    if arguments.command == "train":
        arguments.fairseq_flags = unknown
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    # Our own notes are shown, and fairseq's only when they warn.
    logging.basicConfig(format="%(message)s", level=logging.WARNING, stream=sys.stderr)
    logging.getLogger("fairseq_ensemble").setLevel(logging.DEBUG if arguments.verbose else logging.INFO)
    warnings.filterwarnings("ignore", module="(torch|fairseq)[.]")  # deprecations that users can do nothing about
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # a file's name need not be text
    keep_temporaries()
    try:
        arguments.run(arguments)
        sys.stdout.flush()
    except EnsembleError as error:
        report(error)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        drop_unread_output()
        return _PIPE_CLOSED
    except OSError as error:
        report_system_error(error)
        return 1
    return 0
