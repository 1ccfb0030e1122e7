"""A report's folder. A new report leaves nothing of an earlier one behind, and nothing else goes."""

import glob
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from ...errors import EnsembleError
from ...files import file_stem, require_writable, write_files
from ..comparison import Comparison
from . import report_files

ENSEMBLE_FILE = "ensemble.yaml"
_OWN_NAMES = ("report.html", "results.json", "results.csv", "methods.txt")


def require_separate(output: Path, inputs: list[Path]) -> None:
    """Refuse a folder that cannot be written, or where the report would take the place of an input."""
    for path in (*(output / name for name in _OWN_NAMES), *_files_of_earlier_report(output)):
        require_writable(path, inputs)
    if inside := [path for path in inputs if path.resolve().parent == (output / "hypotheses").resolve()]:
        raise EnsembleError(f"{inside[0]} is where the report keeps its own files. Give another --output.")


def write_report(
    output: Path, comparison: Comparison, clips: Mapping[tuple[str, str], bytes], more: Mapping[str, str | bytes]
) -> None:
    """`more` holds other files, by their paths within the folder."""
    packages = ["fairseq-ensemble", *(["fairseq", "torch", "transformers"] if comparison.recommendation else [])]
    if comparison.normalizer != "none":
        packages.append("transformers")
    comparison.versions = dict(_versions_of(packages))
    files = {output / name: content for name, content in {**report_files(comparison, clips), **more}.items()}
    outdated = _files_of_earlier_report(output) - files.keys()
    write_files(files)
    for path in outdated:
        path.unlink(missing_ok=True)


def _versions_of(packages: Iterable[str]) -> Iterable[tuple[str, str]]:
    for name in packages:
        with suppress(metadata.PackageNotFoundError):  # as when it runs from a folder
            yield name, metadata.version(name)


def _files_of_earlier_report(output: Path) -> set[Path]:
    try:
        results = json.loads((output / "results.json").read_bytes())
        subsets = [file_stem(test["subset"]) for test in results["tests"]]
        rows = [row for test in results["tests"] for row in test["rows"] if row["kind"] != "member"]
        systems = [file_stem(row["system"]) for row in rows]
        files = {output / ENSEMBLE_FILE} if (results["recommendation"] or {}).get("ensemble_file") else set()
    except (OSError, ValueError, LookupError, TypeError):
        return set()
    files |= {output / "states" / f"{system}.{suffix}" for system in systems for suffix in ("safetensors", "json")}
    for subset in subsets:
        files |= {output / "hypotheses" / f"{subset}.{suffix}" for suffix in ("jsonl", "csv")}
        files |= {output / "tables" / f"{subset}.{suffix}" for suffix in ("tex", "md")}
        for suffix in ("pdf", "svg"):
            files |= set((output / "figures").glob(f"{glob.escape(subset)}-*.{suffix}"))
    return files
