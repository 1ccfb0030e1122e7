"""The report's figures. Each is saved as a PDF for a paper and as an SVG for the page."""

import io
import warnings

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ..comparison import Comparison, SubsetResults

_BLUE, _GREY, _ORANGE = "#1f66b0", "#7b8490", "#c8551b"
_VERDICTS = {"better": (_BLUE, "better"), "unclear": (_GREY, "cannot tell"), "worse": (_ORANGE, "worse")}
_STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # names and tokens are users' text
    "pdf.fonttype": 42,
    "svg.hashsalt": "",
}
_SMALL = (4.2, 3.0)
_MOST_LABELLED_TOKENS = 30


def draw_figures(comparison: Comparison, test: SubsetResults) -> dict[str, bytes]:
    """Every figure in both formats, by file name."""
    drawn = {}
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for draw in (_comparison, _ensemble_size, _disagreement, _difficulty, _tokens):
            figure = Figure(_SMALL, layout="constrained")
            draw(figure.subplots(), comparison, test)
            name = draw.__name__.strip("_")
            for suffix in ("pdf", "svg"):
                image = io.BytesIO()
                figure.savefig(image, format=suffix)
                drawn[f"{name}.{suffix}"] = image.getvalue()
    return drawn


def _comparison(axes: Axes, comparison: Comparison, test: SubsetResults) -> None:
    metric, name = comparison.metric, comparison.metric_name
    rows = [row for row in test.rows if row.against_best_member is not None]
    rows.sort(key=lambda row: row.scores[name], reverse=metric.lower_is_better)
    axes.figure.set_size_inches(6.4, 1.1 + 0.17 * len(rows))  # type: ignore[union-attr]
    baseline = test.row(test.best_member).scores[name]
    for height, row in enumerate(rows):
        difference = row.against_best_member
        assert difference is not None
        colour = _VERDICTS[comparison.verdict(difference)][0]
        axes.hlines(height, baseline + difference.corrected_low, baseline + difference.corrected_high, colour)
        axes.plot(row.scores[name], height, "s" if row.kind == "member" else "o", color=colour, markersize=4.5)
    axes.axvline(baseline, color="black", linewidth=0.8, linestyle="--")
    axes.set_yticks(range(len(rows)), [row.system + " (member)" * (row.kind == "member") for row in rows])
    for label, row in zip(axes.get_yticklabels(), rows, strict=True):
        label.set_fontweight("bold" if row.system == comparison.recommendation.system else "normal")
    axes.set_ylim(-0.7, len(rows) - 0.3)
    axes.set_xlabel(f"{metric.label} ({'lower' if metric.lower_is_better else 'higher'} is better)")
    keys = [Line2D([], [], color="black", linewidth=0.8, linestyle="--", label=f"best member: {test.best_member}")]
    keys += [Line2D([], [], color=colour, marker="o", markersize=4, label=text) for colour, text in _VERDICTS.values()]
    axes.figure.legend(handles=keys, loc="outside upper right", ncols=4, frameon=False, columnspacing=1.2)


def _ensemble_size(axes: Axes, comparison: Comparison, test: SubsetResults) -> None:
    systems = [system for system, _ in comparison.selection.best_of_size]
    sizes = [len(members) for _, members in comparison.selection.best_of_size]
    fit_scores = [comparison.fit_scores[system] for system in systems]
    axes.plot(sizes, fit_scores, "o--", color=_GREY, label=f"{comparison.fit_subset} (chose the members)")
    axes.plot(
        sizes, [test.row(s).scores[comparison.metric_name] for s in systems], "o-", color=_BLUE, label=test.subset
    )
    axes.set(xticks=sizes, xlabel="Members, averaged", ylabel=comparison.metric.label)
    axes.legend(frameon=False)


def _disagreement(axes: Axes, comparison: Comparison, test: SubsetResults) -> None:
    names = list(comparison.members)
    matrix = np.full((len(names), len(names)), np.nan)
    for pair in test.diversity.pairs:
        matrix[pair.first, pair.second] = matrix[pair.second, pair.first] = 100 * pair.disagreement
    largest = max(np.nanmax(matrix), 1e-9)
    axes.imshow(matrix, cmap="Blues", vmin=0, vmax=1.1 * largest, aspect="auto")
    for (row, column), value in np.ndenumerate(matrix):
        if row != column:
            axes.text(
                column, row, f"{value:.1f}", ha="center", va="center", color="w" if value > 0.6 * largest else "k"
            )
    axes.set_xticks(range(len(names)), names, rotation=30, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.spines[:].set_visible(False)


def _difficulty(axes: Axes, comparison: Comparison, test: SubsetResults) -> None:
    counts = test.diversity.histogram
    axes.bar_label(axes.bar(range(len(counts)), 100 * np.array(counts) / sum(counts), color=_BLUE), counts)
    axes.set(xticks=range(len(counts)), xlabel="Members that are right", ylabel="% of reference tokens")


def _tokens(axes: Axes, comparison: Comparison, test: SubsetResults) -> None:
    tokens, counts = zip(*test.token_counts, strict=True)
    ranks = np.arange(1, len(counts) + 1)
    axes.stairs(counts, np.arange(len(counts) + 1) + 0.5, fill=True, color=_BLUE)
    if len(tokens) <= _MOST_LABELLED_TOKENS:
        axes.set_xticks(ranks, tokens, rotation=90)
    else:
        axes.set_xlabel(f"Tokens by rank ({', '.join(tokens[:4])}, ...)")
    if counts[0] > 1000:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    axes.set_ylabel("Occurrences in the references")
