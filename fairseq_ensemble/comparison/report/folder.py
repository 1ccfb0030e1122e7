"""A report's folder. A new report takes the place of an earlier one, but not of what users decode with."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import regex

from ...analysis.comparison import Comparison
from ...data.locations import file_of
from ...support.files import OutputFolder, file_stem
from ...support.paths import shareable_path
from . import Differences, report_files
from .figures import figure_names

logger = logging.getLogger(__name__)

ENSEMBLE_FILE, STATES_FOLDER = "ensemble.yaml", "states/"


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
    packages = ["fairseq-ensemble", *(["fairseq", "torch", "transformers"] if comparison.recommendation else [])]
    if comparison.normalizer != "none":
        packages.append("transformers")
    comparison.versions = {}
    for name in packages:
        with suppress(metadata.PackageNotFoundError):  # as when it runs from a folder
            comparison.versions[name] = metadata.version(name)
    shareable = with_shareable_paths(comparison, [*paths, str(folder.path)])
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


def with_shareable_paths(comparison: Comparison, paths: Iterable[str]) -> Comparison:
    """A copy in which these paths, and those below them, are relative to the working folder or are only names."""
    shown = {path: shareable_path(path) for path in paths if Path(path).is_absolute() or ".." in Path(path).parts}
    counts = Counter(shown.values())
    shown |= {path: "/".join(Path(path).parts[-2:]) for path, name in shown.items() if counts[name] > 1}
    shown |= {_in_quotes(path): _in_quotes(name) for path, name in shown.items()}
    # A named list tries its longest entry first, so a file is not taken for its folder.
    named = regex.compile(r"(?<![\w./-])\L<paths>(?![\w-])", paths=list(shown))

    def rewritten(text: str) -> str:
        return named.sub(lambda found: shown[found[0]], text) if shown else text

    chosen = comparison.recommendation
    return replace(
        comparison,
        members={name: rewritten(path) for name, path in comparison.members.items()},
        notes=list(map(rewritten, comparison.notes)),
        command=rewritten(comparison.command),
        checksums={rewritten(name): checksum for name, checksum in comparison.checksums.items()},
        recommendation=chosen
        and replace(
            chosen,
            command=rewritten(chosen.command),
            state_file=chosen.state_file and rewritten(chosen.state_file),
            ensemble_file=chosen.ensemble_file and rewritten(chosen.ensemble_file),
            own_rules=list(map(rewritten, chosen.own_rules)),
        ),
    )


def _in_quotes(path: str) -> str:
    """As it stands inside a quoted word of a command."""
    return path.replace("'", "'\"'\"'")
