"""The terminal table and the CSV files."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import astuple, fields

from rich import box
from rich.console import Console
from rich.table import Table

from ..comparison import Comparison, SubsetResults
from ..metrics import METRICS
from ..significance import Difference
from .wording import findings, format_difference, reason_for_recommendation

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    output = io.StringIO()
    writer = csv.writer(output)
    for row in rows:
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell for cell in row
        )
    return output.getvalue()


def results_csv(comparison: Comparison) -> str:
    names = [field.name for field in fields(Difference)]
    header = ["subset", "system", "kind", *comparison.tests[0].rows[0].scores, "fit_score", "seconds"]
    table: list[list[object]] = [
        [*header, *(f"vs_{base}_{name}" for base in ("best_member", "average") for name in names)]
    ]
    for test in comparison.tests:
        for row in test.rows:
            cells = [test.subset, row.system, row.kind, *row.scores.values(), comparison.fit_scores.get(row.system)]
            cells.append(row.seconds)
            for difference in (row.against_best_member, row.against_average):
                cells += astuple(difference) if difference else [None] * len(names)
            table.append([round(cell, 4) if isinstance(cell, float) else cell for cell in cells])
    return as_csv(table)


def print_comparison(comparison: Comparison) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 160
    for test in comparison.tests:
        console.print(f"\n{test.subset}: {test.utterances} utterances, {test.words} words, beam {comparison.beam}")
        console.print(_table(comparison, test))
        console.print(
            f"Changes in {comparison.metric.label} have 95% intervals, corrected for the number of comparisons. "
            "Without a *, the test set cannot tell the two systems apart."
        )
        console.print("\n".join(findings(comparison, test)))
    for note in comparison.notes:
        console.print(f"Note: {note}")
    console.print(f"\nRecommended: {comparison.recommendation.system}. {reason_for_recommendation(comparison)}")
    console.print(f"  {comparison.recommendation.command}", soft_wrap=True)


def _table(comparison: Comparison, test: SubsetResults) -> Table:
    table = Table("System", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    table.columns[0].overflow = "fold"
    for title in (
        *(METRICS[name].label for name in test.rows[0].scores),
        f"vs {test.best_member}",
        "vs average",
        "Time",
    ):
        table.add_column(title, justify="right", overflow="fold")
    rows = [row for row in test.rows if row.kind != "selection"]
    for row, following in zip(rows, [*rows[1:], rows[-1]], strict=True):
        changes = [
            format_difference(difference) + (" " if comparison.verdict(difference) == "unclear" else "*")
            for difference in (row.against_best_member, row.against_average)
        ]
        seconds = "" if row.seconds is None else f"{row.seconds:.1f}s"
        scores = (f"{score:.2f}" for score in row.scores.values())
        table.add_row(row.system, *scores, *changes, seconds, end_section=following.kind != row.kind)
    return table
