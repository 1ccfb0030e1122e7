"""A comparison's outputs: a terminal table, JSON, CSV, figures and one offline page."""

import json
from dataclasses import asdict
from pathlib import Path

from ...files import write_file
from ..comparison import Comparison
from .figures import draw_figures
from .page import render_page
from .tables import print_comparison, results_csv

__all__ = ["print_comparison", "write_report"]


def write_report(comparison: Comparison, folder: Path) -> None:
    write_file(folder / "results.json", json.dumps(asdict(comparison), ensure_ascii=False, indent=1))
    write_file(folder / "results.csv", results_csv(comparison))
    figures = {test.subset: draw_figures(comparison, test, folder / "figures") for test in comparison.tests}
    write_file(folder / "report.html", render_page(comparison, figures))
