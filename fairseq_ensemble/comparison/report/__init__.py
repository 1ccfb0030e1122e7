"""A comparison's outputs: a terminal table, JSON, CSV, tables for a paper, figures and one offline page."""

from ...analysis.comparison import Comparison, format_results
from ...files import file_stem
from .figures import draw_figures
from .page import Differences, render_page
from .paper import latex_table, markdown_table, methods
from .tables import print_comparison, results_csv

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
