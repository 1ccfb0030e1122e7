"""A comparison's outputs: a terminal table, JSON, CSV, tables for a paper, figures and one offline page."""

import base64
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from ...analysis.comparison import Comparison, format_results
from ...analysis.metrics import METRICS
from ...support.files import file_stem
from ...support.rendering import render
from . import paper, wording
from .figures import draw_figures
from .paper import latex_table, markdown_table, methods
from .tables import print_comparison, results_csv

Differences = Mapping[str, Mapping[str, object]]  # what `differences_of` gives, by subset
_TEMPLATE = Path(__file__).with_name("report.html.j2")
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")


def render_page(comparison: Comparison, figures: dict[str, dict[str, bytes]], differences: Differences) -> str:
    """Render report.html. `figures` holds each subset's images by file name."""
    filters: dict[str, Callable[..., str]] = {
        "embedded": _as_data_url,
        "number": _format_number,
        "one_flag_a_line": one_flag_a_line,
    }
    filters |= {"metric_label": lambda name: METRICS[name].label, "decibels": "{:g} dB".format, "name": comparison.name}
    values = {"c": comparison, "figures": figures, "differences": differences, "wording": wording}
    return render(_TEMPLATE, filters, **values, methods=paper.methods(comparison))


def one_flag_a_line(command: str) -> str:
    """Break a shell command before each of its flags."""
    first, *words = _SHELL_WORD.findall(command)
    return first + "".join(f" \\\n  {word}" if word.startswith("--") else f" {word}" for word in words)


def _as_data_url(content: bytes) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(content).decode()}"


def _format_number(value: float | None, digits: int = 2) -> str:
    return "undefined" if value is None else f"{value:.{digits}f}"


__all__ = ["print_comparison", "report_files"]


def report_files(comparison: Comparison, differences: Differences | None = None) -> dict[str, str | bytes]:
    """Render the report's files, by their paths within its folder."""
    figures = {test.subset: draw_figures(comparison, test) for test in comparison.tests}
    files: dict[str, str | bytes] = {
        "results.json": format_results(comparison),
        "results.csv": results_csv(comparison),
        "report.html": render_page(comparison, figures, differences or {}),
        "methods.txt": methods(comparison) + "\n",
    }
    for test in comparison.tests:
        stem = file_stem(test.subset)
        files |= {f"figures/{stem}-{name}": image for name, image in figures[test.subset].items()}
        files[f"tables/{stem}.tex"] = latex_table(comparison, test)
        files[f"tables/{stem}.md"] = markdown_table(comparison, test)
    return files
