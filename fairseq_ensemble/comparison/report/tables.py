"""A comparison's results as tables: in CSV, for the terminal, and in LaTeX and Markdown for a paper."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields

from rich import box
from rich.console import Console
from rich.table import Table

from ...analysis.comparison import ORACLE, Comparison, SubsetResults
from ...analysis.metrics import METRICS
from ...analysis.significance import Difference
from ...support.files import file_stem
from . import wording

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    # After a row's end these would be read as its options.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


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
    names = [field.name for field in fields(Difference) if field.name != "standard_error"]
    edits = list(comparison.tests[0].rows[0].edits)
    header = ["subset", "system", "kind", *comparison.tests[0].rows[0].scores, "fit_score", "seconds"]
    changes = [f"vs_{base}_{name}" for base in ("best_member", "average") for name in names]
    table: list[list[object]] = [[*header, *changes, *edits]]
    for test in comparison.tests:
        for row in test.rows:
            cells = [test.subset, row.system, row.kind, *row.scores.values(), comparison.fit_scores.get(row.system)]
            cells.append(row.seconds)
            for difference in (row.against_best_member, row.against_average):
                cells += [getattr(difference, name, None) for name in names]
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
        console.print(f"\n{test.subset}: {wording.describe_size(test)}{beam}")
        console.print(_terminal_table(comparison, test))
        if wording.is_tested(test):
            console.print(
                f"Changes in {comparison.metric.label} have 95% intervals, corrected for the number of comparisons. "
                "A * marks one that is unlikely to be chance."
            )
        console.print("\n".join([wording.coverage(test), *wording.findings(comparison, test)]))
    if noise := comparison.robustness:
        worst = max(noise.losses(comparison.featured, list(comparison.members)))
        featured = comparison.name(comparison.featured)
        console.print(f"At its worst noise level, {featured} is {worst:+.2f} against whichever member is best there.")
    for note in comparison.notes:
        console.print(f"Note: {note}")
    if chosen := comparison.recommendation:
        console.print(
            f"\nRecommended: {comparison.name(chosen.system)}. {wording.reason_for_recommendation(comparison)}"
        )
        if chosen.ensemble_file:
            console.print(f"Give any subcommand {wording.ensemble_flags(chosen)}, or run:", soft_wrap=True)
        console.print(f"  {chosen.command}", soft_wrap=True)


def _terminal_table(comparison: Comparison, test: SubsetResults) -> Table:
    rows = test.ranked_rows
    columns = {METRICS[name].label: [f"{row.scores[name]:.2f}" for row in rows] for name in rows[0].scores}
    if len(rows) == 1:
        columns |= {kind.capitalize(): [str(count)] for kind, count in rows[0].edits.items()}
    for baseline in wording.baselines(comparison, test):
        changes = (wording.format_change(comparison, test, row, baseline) for row in rows)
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


def as_latex(text: str) -> str:
    """Escape a text for LaTeX, on one line."""
    return re.sub("-(?=-)", "-{}", " ".join(text.split()).translate(str.maketrans(_LATEX)))


def as_markdown(text: str) -> str:
    """Escape a text for Markdown, on one line."""
    return re.sub(r"([\\`*_\[\]<>|&~$#!])", r"\\\1", " ".join(text.split()))


def latex_table(comparison: Comparison, test: SubsetResults) -> str:
    """A test set's results as a booktabs table."""
    header, *rows = _paper_cells(comparison, test, as_latex, r"\textbf{{{}}}", _as_latex_math)
    kinds, body = [row.kind for row in test.ranked_rows], []
    for row, kind, before in zip(rows, kinds, [None, *kinds], strict=False):
        if kind != before:
            body.append(r"\midrule")
        body.append(" & ".join(row) + r" \\")
    label = re.sub("[^A-Za-z0-9]+", "-", file_stem(test.subset))
    environment = "table*" if comparison.recommendation else "table"  # its columns need the width of a page
    lines = [r"% It needs \usepackage{booktabs}.", rf"\begin{{{environment}}}", r"\centering\small"]
    lines += [rf"\caption{{{as_latex(_caption(comparison, test))}}}", rf"\label{{tab:{label}}}"]
    lines += [rf"\begin{{tabular}}{{l{'r' * len(header[1:])}}}", r"\toprule", " & ".join(header) + r" \\", *body]
    lines += [r"\bottomrule", r"\end{tabular}", rf"\end{{{environment}}}", ""]
    return "\n".join(lines)


def _as_latex_math(change: str) -> str:
    return f"${change.replace('*', '^*')}$" if change else ""


def markdown_table(comparison: Comparison, test: SubsetResults) -> str:
    """A test set's results as a Markdown table, with its caption."""
    header, *rows = _paper_cells(comparison, test, as_markdown, "**{}**", lambda change: change.replace("*", r"\*"))
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---", *["---:"] * len(header[1:])], *rows)]
    return "\n".join([*lines, "", as_markdown(_caption(comparison, test)), ""])


def _paper_cells(
    comparison: Comparison, test: SubsetResults, escape: Callable[[str], str], bold: str, change: Callable[[str], str]
) -> list[list[str]]:
    """The header and the rows. The best score of each column, the oracle's aside, is put in the template `bold`."""
    rows, columns = test.ranked_rows, []
    scores = [(METRICS[name].label, name, {row.system: row.scores[name] for row in rows}) for name in rows[0].scores]
    if comparison.recommendation:
        shown = {row.system for row in rows}
        fit_scores = {system: score for system, score in comparison.fit_scores.items() if system in shown}
        scores.insert(0, (f"{comparison.metric.label} on {comparison.fit_subset}", comparison.metric_name, fit_scores))
    for title, metric, by_system in scores:
        printed = {system: f"{score:.2f}" for system, score in by_system.items()}
        best = printed[METRICS[metric].best({name: score for name, score in by_system.items() if name != ORACLE})]
        printed |= {system: bold.format(best) for system in printed if printed[system] == best and system != ORACLE}
        columns.append([escape(title), *(printed.get(row.system, "") for row in rows)])
    for baseline in wording.baselines(comparison, test):
        changes = (change(wording.format_change(comparison, test, row, baseline)) for row in rows)
        columns.append([escape(f"Against {comparison.name(baseline)}"), *changes])
    names = ["System", *(escape(comparison.name(row.system)) for row in rows)]
    return list(map(list, zip(names, *columns, strict=True)))


def _caption(comparison: Comparison, test: SubsetResults) -> str:
    sentences = [f"Results on {test.subset} ({wording.describe_size(test)})."]
    if wording.is_tested(test):
        label = comparison.metric.label
        sentences.append(f"Differences in {label} have simultaneous 95% intervals, and a star marks significance.")
    return " ".join([*sentences, wording.coverage(test)] if len(test.rows) > 1 else sentences)
