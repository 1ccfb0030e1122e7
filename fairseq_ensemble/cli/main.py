"""The entry point. Subcommands import torch and fairseq only when they run, so that `--help` is quick."""

import argparse
import io
import logging
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any, NamedTuple

from ..options import OPTION_SETS, subcommands
from ..runtime.heap import keep_temporaries
from ..support.errors import EnsembleError, drop_unread_output, report, report_system_error
from ..support.fairseq_extra import has_fairseq, require_fairseq
from . import adapt, compare, decode, demo, fit, label, train, transcribe

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # the shell's exit statuses for SIGINT and SIGPIPE


class Subcommand(NamedTuple):
    """A subcommand's function, and the class of the arguments that it is called with."""

    run: Callable[[Any], None]
    arguments: type[subcommands.Arguments] = subcommands.Arguments
    needs_fairseq: bool = False


SUBCOMMANDS = {
    "demo": Subcommand(demo.demo, subcommands.DemoArguments, needs_fairseq=True),
    "prepare": Subcommand(train.prepare, subcommands.PrepareArguments),
    "train": Subcommand(train.train, subcommands.TrainArguments, needs_fairseq=True),
    "compare": Subcommand(compare.compare, subcommands.CompareArguments),
    "fit": Subcommand(fit.fit, subcommands.FitArguments),
    "transcribe": Subcommand(transcribe.transcribe, subcommands.TranscribeArguments),
    "align": Subcommand(transcribe.align, subcommands.AlignArguments),
    "adapt": Subcommand(adapt.adapt, subcommands.AdaptArguments),
    "translate": Subcommand(decode.translate, subcommands.TranslateArguments),
    "explain": Subcommand(decode.explain, subcommands.ExplainArguments),
    "decode": Subcommand(decode.decode, subcommands.DecodeArguments),
    "label": Subcommand(label.label, subcommands.LabelArguments, needs_fairseq=True),
    "average": Subcommand(train.average, subcommands.AverageArguments, needs_fairseq=True),
    "boost": Subcommand(train.boost, subcommands.BoostArguments, needs_fairseq=True),
    "combiners": Subcommand(fit.list_combiners),
    "user-dir": Subcommand(train.print_user_dir, needs_fairseq=True),
}


def build_parser() -> argparse.ArgumentParser:
    """The parser of every subcommand, with the flags of its options."""
    parser = argparse.ArgumentParser(prog="fairseq-ensemble", description="Ensemble decoding for fairseq.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {_version()}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    for name, subcommand in SUBCOMMANDS.items():
        summary = subcommand.run.__doc__
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for options in (subcommand.arguments, *OPTION_SETS):
            options.add_flags(subparser, name)
    return parser


def _version() -> str:
    try:
        return metadata.version("fairseq-ensemble")
    except metadata.PackageNotFoundError:
        return "(not installed)"


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a subcommand, and returns its exit status. A user's error is printed without a traceback."""
    parser = build_parser()
    parsed, unknown_flags = parser.parse_known_args(argv)
    if unknown_flags and parsed.command != "train":
        parser.error(f"unrecognized arguments: {' '.join(unknown_flags)}")
    # Our own notes are shown, and fairseq's only when they warn.
    logging.basicConfig(format="%(message)s", level=logging.WARNING, stream=sys.stderr)
    logging.getLogger("fairseq_ensemble").setLevel(logging.DEBUG if parsed.verbose else logging.INFO)
    warnings.filterwarnings("ignore", module="(torch|fairseq)[.]")  # deprecations that users can do nothing about
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # a file's name need not be text
    keep_temporaries()
    try:
        _run(parsed, unknown_flags)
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


def _run(parsed: argparse.Namespace, unknown_flags: list[str]) -> None:
    subcommand = SUBCOMMANDS[parsed.command]
    if subcommand.needs_fairseq and not has_fairseq():  # importing it takes seconds, and some only start its commands
        require_fairseq(f"`fairseq-ensemble {parsed.command}`")
    typed = {name: value for name, value in vars(parsed).items() if value is not None and name != "command"}
    arguments = subcommand.arguments(command=parsed.command, typed=typed, unknown_flags=unknown_flags)
    subcommand.run(arguments.overridden(arguments.typed_for(subcommand.arguments)))
