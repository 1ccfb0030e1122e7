"""A comparison's outputs: a terminal table, JSON, CSV, figures and one offline page."""

import json
from dataclasses import asdict

from ...files import file_stem
from ..comparison import Comparison
from .figures import draw_figures
from .page import render_page
from .tables import print_comparison, results_csv

__all__ = ["print_comparison", "report_files"]


def report_files(comparison: Comparison) -> dict[str, str | bytes]:
    """Each file's contents, by its path within the report's folder."""
    figures = {test.subset: draw_figures(comparison, test) for test in comparison.tests}
    return {
        "results.json": json.dumps(asdict(comparison), ensure_ascii=False, indent=1),
        "results.csv": results_csv(comparison),
        "report.html": render_page(comparison, figures),
        **{
            f"figures/{file_stem(subset)}-{name}": image
            for subset, own in figures.items()
            for name, image in own.items()
        },
    }
