"""Writing a comparison's report: JSON, CSV, tables for a paper, figures and one offline page.

A new report replaces an earlier one, but keeps the ensemble file and fitted states, which users may decode with.
"""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import regex

from ...analysis.comparison import Comparison, format_results
from ...analysis.metrics import METRICS
from ...data.locations import file_of
from ...support.files import OutputFolder, file_stem
from ...support.paths import shareable_path
from ...support.rendering import render
from . import wording
from .figures import FIGURE_FILES, draw_figures
from .tables import latex_table, markdown_table, print_comparison, results_csv

__all__ = ["ENSEMBLE_FILE", "STATES_FOLDER", "open_report_folder", "print_comparison", "write_report"]

logger = logging.getLogger(__name__)

ENSEMBLE_FILE, STATES_FOLDER = "ensemble.yaml", "states/"
Differences = Mapping[str, Mapping[str, object]]  # what `differences_of` gives, by subset
_TEMPLATE = Path(__file__).with_name("report.html.j2")
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")


def open_report_folder(
    path: Path, subsets: Iterable[str], force: bool, inputs: Iterable[Path] = (), more: Iterable[str] = ()
) -> OutputFolder:
    """Open the folder for a report on these subsets, with `more` files. Refuse if it would replace what it may not."""
    folder = OutputFolder(path, "compare", force, inputs)
    folder.check("report.html", "results.json", "results.csv", "methods.txt", *more)
    for stem in map(file_stem, subsets):
        folder.check(f"hypotheses/{stem}.jsonl", f"hypotheses/{stem}.csv", f"tables/{stem}.tex", f"tables/{stem}.md")
        folder.check(*(f"figures/{stem}-{name}" for name in FIGURE_FILES))
    return folder


def write_report(
    folder: OutputFolder,
    comparison: Comparison,
    differences: Differences,
    more: Mapping[str, str | bytes],
    paths: Iterable[str],
    recordings: Iterable[str],
) -> None:
    """Write the report, and remove what is left of an earlier one.

    `more` holds other files, by path in the folder. `paths` are those that the comparison names, of which the report
    shows only a shareable form. The page holds sound from the `recordings`.
    """
    packages = ["fairseq-ensemble"]
    if comparison.recommendation:
        packages += ["fairseq", "torch", "transformers"]
    elif comparison.normalizer != "none":
        packages.append("transformers")
    comparison.versions = {}
    for name in packages:
        with suppress(metadata.PackageNotFoundError):  # as without fairseq, or when run from a source tree
            comparison.versions[name] = metadata.version(name)
    shareable = _with_shareable_paths(comparison, [*paths, str(folder.path)])
    files = {**report_files(shareable, differences), **more}
    with folder.locked():
        folder.write(files, sound_from={"report.html": set(map(file_of, recordings))})
        for name in folder.unchanged_files():
            if name in files:
                continue
            if name.startswith((ENSEMBLE_FILE, STATES_FOLDER)):
                logger.info("Kept %s, which is from an earlier comparison.", folder.path / name)
            else:
                (folder.path / name).unlink()
                logger.info("Removed %s, which was part of the earlier report.", folder.path / name)


def report_files(comparison: Comparison, differences: Differences | None = None) -> dict[str, str | bytes]:
    """Render the report's files, by their paths within its folder."""
    figures = {test.subset: draw_figures(comparison, test) for test in comparison.tests}
    filters: dict[str, Callable[..., str]] = {
        "number": lambda value, digits=2: "undefined" if value is None else f"{value:.{digits}f}",
        "one_flag_a_line": one_flag_a_line,
        "metric_label": lambda name: METRICS[name].label,
        "decibels": "{:g} dB".format,
        "name": comparison.name,
    }
    page = render(_TEMPLATE, filters, c=comparison, figures=figures, differences=differences or {}, wording=wording)
    files: dict[str, str | bytes] = {
        "results.json": format_results(comparison),
        "results.csv": results_csv(comparison),
        "report.html": page,
        "methods.txt": wording.methods(comparison) + "\n",
    }
    for test in comparison.tests:
        stem = file_stem(test.subset)
        files |= {
            f"figures/{stem}-{name}": image for name, image in figures[test.subset].items() if name in FIGURE_FILES
        }
        files[f"tables/{stem}.tex"] = latex_table(comparison, test)
        files[f"tables/{stem}.md"] = markdown_table(comparison, test)
    return files


def one_flag_a_line(command: str) -> str:
    """Break a shell command before each of its flags."""
    first, *words = _SHELL_WORD.findall(command)
    return first + "".join(f" \\\n  {word}" if word.startswith("--") else f" {word}" for word in words)


def _with_shareable_paths(comparison: Comparison, paths: Iterable[str]) -> Comparison:
    """A copy in which these paths, and those below them, are relative to the working folder or are only names."""
    shown = {path: shareable_path(path) for path in paths if Path(path).is_absolute() or ".." in Path(path).parts}
    counts = Counter(shown.values())
    shown |= {path: "/".join(Path(path).parts[-2:]) for path, name in shown.items() if counts[name] > 1}
    shown |= {_in_quotes(path): _in_quotes(name) for path, name in shown.items()}
    # A named list tries its longest entry first, so a file is not taken for its folder.
    pattern = regex.compile(r"(?<![\w./-])\L<paths>(?![\w-])", paths=list(shown))

    def rewritten(text: str) -> str:
        return pattern.sub(lambda match: shown[match[0]], text) if shown else text

    if chosen := comparison.recommendation:
        chosen = replace(
            chosen,
            command=rewritten(chosen.command),
            state_file=chosen.state_file and rewritten(chosen.state_file),
            ensemble_file=chosen.ensemble_file and rewritten(chosen.ensemble_file),
            own_rules=list(map(rewritten, chosen.own_rules)),
        )
    return replace(
        comparison,
        members={name: rewritten(path) for name, path in comparison.members.items()},
        notes=list(map(rewritten, comparison.notes)),
        command=rewritten(comparison.command),
        checksums={rewritten(name): checksum for name, checksum in comparison.checksums.items()},
        recommendation=chosen,
    )


def _in_quotes(path: str) -> str:
    """A path as `shlex.quote` writes it inside single quotes."""
    return path.replace("'", "'\"'\"'")
