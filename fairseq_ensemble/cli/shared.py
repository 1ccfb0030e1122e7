"""What the subcommands share: loading the ensemble that their flags name, and guarding their outputs."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..options import Options
from ..options.subcommands import Arguments
from ..support.arguments import split_paths
from ..support.errors import EnsembleError, report
from ..support.files import OutputFile

if TYPE_CHECKING:
    from ..engine.devices import Ranks
    from ..ensemble import Ensemble

_DATA_FILES = ("*.tsv", "*.yaml", "dict*.txt", "spm*.txt", "*.model", "*.npz", "*.bin", "*.idx", "*.zip")


def load_ensemble(arguments: Arguments, distributed: bool = False, **overrides: str | None) -> "Ensemble":
    """Loads what the typed flags name. An override of None cancels a flag."""
    options = _ensemble_options(arguments) | overrides
    if not (options.get("members") or options.get("ensemble")):
        raise EnsembleError("Name the members with --path, or give --ensemble.")
    with _importing_quickly():
        from ..ensemble import Ensemble

        return Ensemble.load(options.pop("members", None), options.pop("data"), distributed=distributed, **options)


def _ensemble_options(arguments: Arguments) -> dict[str, Any]:
    options = arguments.typed_for(Options) | {"data": arguments.typed.get("data")}  # --data, or the positional DATA
    if "members" not in options:
        options.setdefault("ensemble", arguments.default_ensemble)
    return options


def output_file(arguments: Arguments, path: Path, *more_inputs: Path) -> OutputFile:
    """An output of a command that loads members. It is refused now if it may not be written, or is also an input."""
    return OutputFile(path, arguments.command, arguments.force, [*more_inputs, *_input_files(arguments)])


@contextmanager
def skipping_failures(file_count: int, ranks: "Ranks | None" = None) -> Iterator[Callable[[EnsembleError], None]]:
    """Yields a function that reports a file's error. If any of the `ranks` had one, the block ends with one more."""
    failures = 0

    def skip(error: EnsembleError) -> None:
        nonlocal failures
        failures += 1
        report(error)

    yield skip
    total = sum(ranks.gather([failures])) if ranks else failures
    is_first_rank = ranks is None or ranks.rank == 0
    if total and is_first_rank:
        raise EnsembleError(f"{total} of {file_count} files gave no result.")


def _input_files(arguments: Arguments) -> Iterator[Path]:
    """What a run may read, and so must not write."""
    with _importing_quickly():
        from ..engine.ensemble_file import resolve_options

    options = resolve_options(_ensemble_options(arguments))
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
    """Suspends garbage collection, which would repeatedly scan the long-lived objects that the imports create."""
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
