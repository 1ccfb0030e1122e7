"""Compare members and combiners, or any systems by files of their output, and write a report."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from ..options import CompareOptions, Options
from ..support.arguments import as_flag
from ..support.errors import EnsembleError
from .shared_flags import add_fit_subset_argument, add_force_argument, load_ensemble

if TYPE_CHECKING:
    from ..analysis.comparison import Comparison

_FOR_FILES = ("references", "hypotheses", "speakers", "sources", "audio", "seconds", "unmatched", "count_as")
_FOR_BOTH = ("output", "force", "names", "metric", "normalizer", "equivalents", "bleu_tokenizer")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="?", metavar="DATA", help="the data folder")
    add_fit_subset_argument(parser)
    parser.add_argument("--gen-subset", metavar="A,B", help="test sets, with commas between (default: test)")
    parser.add_argument(
        "--output",
        default=Path("report"),
        type=Path,
        help="the report's folder (default: report); a stopped run resumes",
    )
    add_force_argument(parser)
    parser.add_argument(
        "--names", nargs="+", metavar="NAME", help="one for each member or file, and SYSTEM=NAME for any row"
    )
    files = parser.add_argument_group("files in place of DATA and members")
    files.add_argument(
        "--references",
        nargs="+",
        metavar="FILE",
        help="tables, id and text, plain lines, JSON, TRN, STM, CTM, subtitles, or folders with a file for each "
        "recording; FILE:COLUMN names a column",
    )
    files.add_argument("--hypotheses", nargs="+", metavar="FILE", help="the same, or fairseq-generate's log")
    files.add_argument("--sources", metavar="FILE", help="what was translated, to show in the report")
    files.add_argument("--audio", metavar="DIR", help="the recordings, named by their ids, to play in the report")
    files.add_argument(
        "--count-as", metavar="TOOL", help="jiwer or sclite (default: sclite for STM and TRN references)"
    )
    files.add_argument("--speakers", metavar="FILE", help="each id's speaker, as in Kaldi's utt2spk")
    files.add_argument("--seconds", nargs="+", type=float, metavar="S", help="the time that each system took")
    files.add_argument("--unmatched", metavar="RULE", help="for ids that a file lacks: refuse (default), empty or skip")


def run(arguments: argparse.Namespace) -> None:
    from ..comparison.report import print_comparison

    has_files = any(getattr(arguments, name) is not None for name in _FOR_FILES)
    comparison = _compare_files(arguments) if has_files else _compare_members(arguments)
    if comparison is not None:
        print_comparison(comparison)
        print(f"\nReport: {arguments.output / 'report.html'}")


def _compare_files(arguments: argparse.Namespace) -> "Comparison":
    from ..transcripts import compare_files

    typed = {*Options.typed(arguments), *CompareOptions.typed(arguments)}
    plain = (*_FOR_FILES, "data", "fit_subset", "gen_subset", "force", "names")
    given = typed | {name for name in plain if getattr(arguments, name)}
    if idle := sorted(given - {*_FOR_FILES, *_FOR_BOTH}):
        declared = Options.declared() | CompareOptions.declared()
        named = "DATA" if idle[0] == "data" else declared[idle[0]].flag if idle[0] in declared else as_flag(idle[0])
        flag = as_flag(next(name for name in _FOR_FILES if name in given))
        raise EnsembleError(f"{named} is for comparing members, and {flag} for comparing files. Give one or the other.")
    options = {name: getattr(arguments, name) for name in given - {"references", "hypotheses"}}
    return compare_files(arguments.references or [], arguments.hypotheses or [], arguments.output, **options)


def _compare_members(arguments: argparse.Namespace) -> "Comparison | None":
    """Runs the comparison. Only the first rank returns it."""
    if arguments.data is None:
        raise EnsembleError("Give a data folder and --path, or give --references and --hypotheses.")
    ensemble = load_ensemble(arguments, distributed=True)
    tests = list(dict.fromkeys((arguments.gen_subset or "test").split(",")))
    fit_subset, options = arguments.fit_subset or ensemble.default_fit_subset, CompareOptions.typed(arguments)
    comparison = ensemble.compare(
        fit_subset, tests, arguments.output, **options, names=arguments.names, force=arguments.force
    )
    return comparison if ensemble.engine.ranks.rank == 0 else None
