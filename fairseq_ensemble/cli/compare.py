"""The `compare` subcommand, for members or for files."""

from typing import TYPE_CHECKING

from ..options import CompareOptions, FileInputOptions, Options
from ..options.subcommands import CompareArguments
from ..support.errors import EnsembleError
from .shared import load_ensemble

if TYPE_CHECKING:
    from ..analysis.comparison import Comparison


def compare(arguments: CompareArguments) -> None:
    """Compare members and combiners, or any systems by files of their output, and write a report."""
    from ..comparison.report import print_comparison

    comparison = _compare_files(arguments) if arguments.typed_for(FileInputOptions) else _compare_members(arguments)
    if comparison is not None:
        print_comparison(comparison)
        print(f"\nReport: {arguments.output / 'report.html'}")


def _compare_files(arguments: CompareArguments) -> "Comparison":
    from ..transcripts import compare_files
    from ..transcripts.options import FileOptions

    options = arguments.typed_for(FileOptions)
    if unused := sorted(arguments.typed.keys() - {*options, "output", "force", "verbose"}):
        declared = Options.declared() | CompareOptions.declared() | CompareArguments.declared()
        for_members, for_files = declared[unused[0]].flag, FileOptions.declared()[next(iter(options))].flag
        raise EnsembleError(
            f"{for_members} is for comparing members, and {for_files} for comparing files. Give one or the other."
        )
    references, hypotheses = options.pop("references", []), options.pop("hypotheses", [])
    return compare_files(references, hypotheses, arguments.output, force=arguments.force, **options)


def _compare_members(arguments: CompareArguments) -> "Comparison | None":
    """Runs the comparison. Only the first rank returns it."""
    if arguments.data is None:
        raise EnsembleError("Give a data folder and --path, or give --references and --hypotheses.")
    ensemble = load_ensemble(arguments, distributed=True)
    tests = list(dict.fromkeys(arguments.gen_subset.split(",")))
    fit_subset, options = arguments.fit_subset or ensemble.default_fit_subset, arguments.typed_for(CompareOptions)
    comparison = ensemble.compare(
        fit_subset, tests, arguments.output, **options, names=arguments.names, force=arguments.force
    )
    return comparison if ensemble.engine.ranks.rank == 0 else None
