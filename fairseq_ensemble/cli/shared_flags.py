"""What the subcommands share: loading the ensemble that their flags name, and guarding their outputs."""

import argparse
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ..options import Options
from ..support.arguments import split_paths
from ..support.errors import EnsembleError, report
from ..support.files import OutputFile

if TYPE_CHECKING:
    from ..engine.devices import Ranks
    from ..ensemble import Ensemble

_DATA_FILES = ("*.tsv", "*.yaml", "dict*.txt", "spm*.txt", "*.model", "*.npz", "*.bin", "*.idx", "*.zip")


def add_force_argument(parser: argparse.ArgumentParser) -> None:
    """Adds the flag that lifts the rule on replacing files."""
    parser.add_argument("--force", action="store_true", help="replace files that were edited, or written by others")


def add_fit_subset_argument(parser: argparse.ArgumentParser) -> None:
    """Adds the flag that names the held-out data."""
    parser.add_argument("--fit-subset", metavar="NAME", help="held-out data (default: dev for speech, valid for text)")


def default_to_english(arguments: argparse.Namespace) -> None:
    """Names the built-in ensemble, unless the flags name members."""
    if arguments.members is None and arguments.ensemble is None:
        arguments.ensemble = "english"


def load_ensemble(arguments: argparse.Namespace, distributed: bool = False, **overrides: str | None) -> "Ensemble":
    """Loads what the typed flags name. An override of None takes a flag back."""
    if not (arguments.members or arguments.ensemble):
        raise EnsembleError("Name the members with --path, or give --ensemble.")
    with _importing_quickly():
        from ..ensemble import Ensemble

        options = Options.typed(arguments) | overrides
        options.pop("data", None)
        return Ensemble.load(options.pop("members", None), arguments.data, distributed=distributed, **options)


def output_file(arguments: argparse.Namespace, *more_inputs: Path, path: Path | None = None) -> OutputFile:
    """The checked `--output`, or another `path`, of a command that loads members."""
    inputs = [*more_inputs, *_input_files(arguments)]
    return OutputFile(path or arguments.output, arguments.command, arguments.force, inputs)


@contextmanager
def skipping_failures(files: int, ranks: "Ranks | None" = None) -> Iterator[Callable[[EnsembleError], None]]:
    """Yields a function that reports a file's error. If any of the `ranks` had one, the block ends with one more."""
    failures = 0

    def skip(error: EnsembleError) -> None:
        nonlocal failures
        failures += 1
        report(error)

    yield skip
    if (total := sum(ranks.gather([failures])) if ranks else failures) and not (ranks and ranks.rank):
        raise EnsembleError(f"{total} of {files} files gave no result.")


def _input_files(arguments: argparse.Namespace) -> Iterator[Path]:
    """What a run may read, and so must not write."""
    with _importing_quickly():
        from ..engine.ensemble_file import resolve_options

    options = resolve_options(Options.typed(arguments) | {"data": arguments.data})
    for path in map(Path, options.named_files):
        yield from path.iterdir() if path.is_dir() else [path]
    texts = [f"*.{language}" for language in (*split_paths(options.source_lang), options.target_lang) if language]
    for folder in map(Path, options.folders):
        for pattern in (*_DATA_FILES, *texts):
            yield from (path for path in folder.glob(pattern) if path.suffix != ".tsv" or not _holds_results(path))


def _holds_results(path: Path) -> bool:
    """Whether a file is an earlier run's JSON lines, whatever it was named."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(1) == b"{"
    return False


@contextmanager
def _importing_quickly() -> Iterator[None]:
    """Holds off the garbage collector, which would walk the libraries' million lasting objects again and again."""
    if "torch" in sys.modules:
        yield
        return
    thresholds = gc.get_threshold()
    gc.set_threshold(10**6)
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(*thresholds)
