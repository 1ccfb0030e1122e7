"""A report's folder. A new report leaves nothing of an earlier one behind, and nothing else goes."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from ...analysis.comparison import Comparison
from ...files import OutputFolder, file_stem
from . import report_files
from .figures import figure_names

ENSEMBLE_FILE = "ensemble.yaml"


def open_report_folder(
    path: Path, subsets: Iterable[str], force: bool, inputs: Iterable[Path] = (), more: Iterable[str] = ()
) -> OutputFolder:
    """Refuse a folder in which a report on these subsets, with `more` files, would replace what it may not."""
    folder = OutputFolder(path, "compare", force, inputs)
    folder.check("report.html", "results.json", "results.csv", "methods.txt", *more)
    for stem in map(file_stem, subsets):
        folder.check(f"hypotheses/{stem}.jsonl", f"hypotheses/{stem}.csv", f"tables/{stem}.tex", f"tables/{stem}.md")
        folder.check(*(f"figures/{stem}-{name}" for name in figure_names()))
    return folder


def write_report(
    folder: OutputFolder,
    comparison: Comparison,
    clips: Mapping[tuple[str, str], bytes],
    more: Mapping[str, str | bytes],
) -> None:
    """`more` holds other files, by their paths within the folder."""
    packages = ["fairseq-ensemble", *(["fairseq", "torch", "transformers"] if comparison.recommendation else [])]
    if comparison.normalizer != "none":
        packages.append("transformers")
    comparison.versions = dict(_versions_of(packages))
    files = {**report_files(comparison, clips), **more}
    with folder.locked():
        folder.write(files)
        folder.remove_all_but(files)


def _versions_of(packages: Iterable[str]) -> Iterable[tuple[str, str]]:
    for name in packages:
        with suppress(metadata.PackageNotFoundError):  # as when it runs from a folder
            yield name, metadata.version(name)
