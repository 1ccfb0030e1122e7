"""The terminal table and the CSV files."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import astuple, fields

from rich import box
from rich.console import Console
from rich.table import Table

from ...analysis.comparison import Comparison, SubsetResults
from ...analysis.metrics import METRICS
from ...analysis.significance import Difference
from .wording import (
    baselines,
    coverage,
    describe_size,
    ensemble_flags,
    findings,
    format_change,
    is_tested,
    reason_for_recommendation,
)

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    """Format rows as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    output = io.StringIO()
    writer = csv.writer(output)
    for row in rows:
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell for cell in row
        )
    return output.getvalue()


def results_csv(comparison: Comparison) -> str:
    """The text of `results.csv`: a row for each test set and system."""
    names = [field.name for field in fields(Difference)][:-1]
    edits = list(comparison.tests[0].rows[0].edits)
    header = ["subset", "system", "kind", *comparison.tests[0].rows[0].scores, "fit_score", "seconds"]
    changes = [f"vs_{base}_{name}" for base in ("best_member", "average") for name in names]
    table: list[list[object]] = [[*header, *changes, *edits]]
    for test in comparison.tests:
        for row in test.rows:
            cells = [test.subset, row.system, row.kind, *row.scores.values(), comparison.fit_scores.get(row.system)]
            cells.append(row.seconds)
            for difference in (row.against_best_member, row.against_average):
                cells += astuple(difference)[: len(names)] if difference else [None] * len(names)
            cells += row.edits.values()
            table.append([round(cell, 4) if isinstance(cell, float) else cell for cell in cells])
    return as_csv(table)


def print_comparison(comparison: Comparison) -> None:
    """Print each test set's table and findings, and then the recommendation."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 160
    for test in comparison.tests:
        beam = f", beam {comparison.beam}" if comparison.beam else ""
        console.print(f"\n{test.subset}: {describe_size(test)}{beam}")
        console.print(_table(comparison, test))
        if is_tested(test):
            console.print(
                f"Changes in {comparison.metric.label} have 95% intervals, corrected for the number of comparisons. "
                "A * marks one that is unlikely to be chance."
            )
        console.print("\n".join([coverage(test), *findings(comparison, test)]))
    if noise := comparison.robustness:
        worst = max(noise.losses(comparison.featured, list(comparison.members)))
        featured = comparison.name(comparison.featured)
        console.print(f"At its worst noise level, {featured} is {worst:+.2f} against whichever member is best there.")
    for note in comparison.notes:
        console.print(f"Note: {note}")
    if chosen := comparison.recommendation:
        console.print(f"\nRecommended: {comparison.name(chosen.system)}. {reason_for_recommendation(comparison)}")
        if chosen.ensemble_file:
            console.print(f"Give any subcommand {ensemble_flags(chosen)}, or run:", soft_wrap=True)
        console.print(f"  {chosen.command}", soft_wrap=True)


def _table(comparison: Comparison, test: SubsetResults) -> Table:
    rows = test.ranked_rows
    columns = {METRICS[name].label: [f"{row.scores[name]:.2f}" for row in rows] for name in rows[0].scores}
    if len(rows) == 1:
        columns |= {kind.capitalize(): [str(count)] for kind, count in rows[0].edits.items()}
    for baseline in baselines(comparison, test):
        changes = (format_change(comparison, test, row, baseline) for row in rows)
        columns[f"vs {comparison.name(baseline)}"] = [text if text.endswith("*") else f"{text} " for text in changes]
    if any(row.seconds is not None for row in rows):
        columns["Time"] = ["" if row.seconds is None else f"{row.seconds:.1f}s" for row in rows]
    table = Table("System", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    table.columns[0].overflow = "fold"
    for title in columns:
        table.add_column(title, justify="right", overflow="fold")
    for row, following, *cells in zip(rows, [*rows[1:], rows[-1]], *columns.values(), strict=True):
        table.add_row(comparison.name(row.system), *cells, end_section=following.kind != row.kind)
    return table
