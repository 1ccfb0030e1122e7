"""A report's folder. A new report leaves nothing of an earlier one behind, and nothing else goes."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from ...analysis.comparison import Comparison
from ...files import OutputFolder, file_stem
from . import report_files
from .figures import figure_names
from .page import Differences

ENSEMBLE_FILE = "ensemble.yaml"


def open_report_folder(
    path: Path, subsets: Iterable[str], force: bool, inputs: Iterable[Path] = (), more: Iterable[str] = ()
) -> OutputFolder:
    """Open the folder for a report on these subsets, with `more` files. Refuse if it would replace what it may not."""
    folder = OutputFolder(path, "compare", force, inputs)
    folder.check("report.html", "results.json", "results.csv", "methods.txt", *more)
    for stem in map(file_stem, subsets):
        folder.check(f"hypotheses/{stem}.jsonl", f"hypotheses/{stem}.csv", f"tables/{stem}.tex", f"tables/{stem}.md")
        folder.check(*(f"figures/{stem}-{name}" for name in figure_names()))
    return folder


def write_report(
    folder: OutputFolder, comparison: Comparison, differences: Differences, more: Mapping[str, str | bytes]
) -> None:
    """Write the report, and remove what is left of an earlier one. `more` holds other files, by path in the folder."""
    packages = ["fairseq-ensemble", *(["fairseq", "torch", "transformers"] if comparison.recommendation else [])]
    if comparison.normalizer != "none":
        packages.append("transformers")
    comparison.versions = {}
    for name in packages:
        with suppress(metadata.PackageNotFoundError):  # as when it runs from a folder
            comparison.versions[name] = metadata.version(name)
    files = {**report_files(comparison, differences), **more}
    with folder.locked():
        folder.write(files)
        folder.remove_all_but(files)
