"""The report's figures. Each is saved as a PDF for a paper and as an SVG for the page."""

import io
from itertools import cycle, product

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ...analysis.comparison import AVERAGE, ORACLE, Comparison, SubsetResults
from ...support.rendering import drawing

_BLUE, _GREY, _PALE, _ORANGE = "#1f66b0", "#7b8490", "#c3cad3", "#c8551b"
_VERDICTS = {"better": (_BLUE, "D", "better"), "unclear": (_GREY, "o", "cannot tell"), "worse": (_ORANGE, "X", "worse")}
_STYLE = {"font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
_SMALL, _WIDE = (4.2, 3.0), (6.4, 3.2)
_MAX_LABELLED_TOKENS, _MAX_LABELLED_MEMBERS = 30, 10
_SUFFIXES = ("pdf", "svg")


def draw_figures(comparison: Comparison, test: SubsetResults) -> dict[str, bytes]:
    """Draw every figure that applies, in both formats, by file name."""
    applies = dict.fromkeys(("comparison", "disagreement", "difficulty"), len(comparison.members) > 1) | {
        "ensemble_size": comparison.selection.best_of_size,
        "tokens": comparison.recommendation,
        "cost": any(row.seconds for row in test.rows),
        "noise": comparison.robustness and comparison.robustness.subset == test.subset,
    }
    drawn = {}
    with drawing(_STYLE):
        for name in filter(applies.get, applies):
            figure = Figure(_SMALL, layout="constrained")
            _DRAWERS[name](figure.subplots(), comparison, test)
            for suffix in _SUFFIXES:
                image = io.BytesIO()
                figure.savefig(image, format=suffix)
                drawn[f"{name}.{suffix}"] = image.getvalue()
        if applies["comparison"]:
            figure = Figure(layout="constrained")
            _comparison(figure.subplots(), comparison, test, is_narrow=True)
            figure.savefig(image := io.BytesIO(), format="svg")
            drawn["comparison.narrow"] = image.getvalue()  # only for the page, on a phone
    return drawn


def _comparison(axes: Axes, comparison: Comparison, test: SubsetResults, is_narrow: bool = False) -> None:
    """If it `is_narrow`, each name is above its row, so that the text need not shrink."""
    metric, name = comparison.metric, comparison.metric_name
    rows = [row for row in test.ranked_rows if row.system != ORACLE]
    rows.sort(key=lambda row: row.scores[name], reverse=metric.lower_is_better)
    size = (3.6, 1.2 + 0.33 * len(rows)) if is_narrow else (6.4, 1.1 + 0.17 * len(rows))
    axes.figure.set_size_inches(*size)  # type: ignore[union-attr]
    baseline = test.row(test.best_member).scores[name]
    for height, row in enumerate(rows):
        difference = row.against_best_member
        colour, marker, _ = _VERDICTS[comparison.verdict(difference, test.speakers)]
        if row.system == test.best_member:
            colour, marker = "black", "s"
        if difference is not None:
            axes.hlines(height, baseline + difference.corrected_low, baseline + difference.corrected_high, colour)
        axes.plot(row.scores[name], height, marker, color=colour, markersize=5)
    axes.axvline(baseline, color="black", linewidth=0.8, linestyle="--")
    suffix, chosen = (" (member)", comparison.recommendation.system) if comparison.recommendation else ("", None)
    labels = [comparison.name(row.system) + (suffix if row.kind == "member" else "") for row in rows]
    if is_narrow:
        axes.set_yticks([])
        above = {"transform": axes.get_yaxis_transform(), "clip_on": True, "bbox": {"color": "white", "pad": 0}}
        texts = [axes.text(0.01, height + 0.25, label, **above) for height, label in enumerate(labels)]  # type: ignore[arg-type]
    else:
        axes.set_yticks(range(len(rows)), labels)
        texts = axes.get_yticklabels()
    for text, row in zip(texts, rows, strict=True):
        text.set_fontweight("bold" if row.system == chosen else "normal")
    axes.set_ylim(-0.7, len(rows) - 0.3)
    axes.set_xlabel(f"{metric.label} ({'lower' if metric.lower_is_better else 'higher'} is better)")
    best = f"best single {comparison.noun}"
    handles = [Line2D([], [], color="black", marker="s", markersize=5, linewidth=0.8, linestyle="--", label=best)]
    handles += [Line2D([], [], color=colour, marker=marker, label=text) for colour, marker, text in _VERDICTS.values()]
    axes.figure.legend(
        handles=handles, loc="outside upper right", ncols=2 if is_narrow else 4, frameon=False, columnspacing=1.2
    )


def _ensemble_size(axes: Axes, comparison: Comparison, test: SubsetResults) -> None:
    systems = [system for system, _ in comparison.selection.best_of_size]
    sizes = [len(members) for _, members in comparison.selection.best_of_size]
    fit_scores = [comparison.fit_scores[system] for system in systems]
    axes.plot(sizes, fit_scores, "o--", color=_GREY, label=f"{comparison.fit_subset} (chose the members)")
    test_scores = [test.row(system).scores[comparison.metric_name] for system in systems]
    axes.plot(sizes, test_scores, "o-", color=_BLUE, label=test.subset)
    axes.set(xticks=sizes, xlabel="Members, averaged", ylabel=comparison.metric.label)
    axes.legend(frameon=False)


def _cost(axes: Axes, comparison: Comparison, test: SubsetResults) -> None:
    """Score against time. Only the systems on the Pareto front, the members and the featured one are named."""
    axes.figure.set_size_inches(*_WIDE)  # type: ignore[union-attr]
    points = sorted((row.seconds, row.scores[comparison.metric_name], row.system) for row in test.rows if row.seconds)
    sign, front = 1 if comparison.metric.lower_is_better else -1, points[:1]
    for point in points:
        if sign * point[1] < sign * front[-1][1]:
            front.append(point)
    front_seconds, front_scores, front_systems = zip(*front, strict=True)
    axes.step(front_seconds, front_scores, where="post", color=_GREY, linewidth=0.8)
    markers = cycle(product("osD^v", matplotlib.color_sequences["tab10"]))
    for seconds, score, system in points:
        if system in (*front_systems, *comparison.members, comparison.featured):
            marker, colour = next(markers)
            # The space keeps a name that starts with _ from being hidden.
            axes.plot(seconds, score, marker, color=colour, zorder=3, label=f" {comparison.name(system)}")
        else:
            axes.plot(seconds, score, ".", color=_PALE)
    axes.set(xlim=(0, None), xlabel=f"Seconds for {test.subset}", ylabel=comparison.metric.label)
    axes.figure.legend(loc="outside right upper", frameon=False, handletextpad=0)


def _noise(axes: Axes, comparison: Comparison, test: SubsetResults) -> None:
    axes.figure.set_size_inches(*_WIDE)  # type: ignore[union-attr]
    noise, members = comparison.robustness, list(comparison.members)
    assert noise is not None
    ensembles = [system for system in noise.scores if system not in members]
    named = {comparison.featured, AVERAGE, min(ensembles, key=lambda system: max(noise.losses(system, members)))}
    for system, scores in noise.scores.items():
        if system in members or system in named:
            axes.plot(scores, "s--" if system in members else "o-", label=f" {comparison.name(system)}", markersize=4)
        else:
            axes.plot(scores, color=_PALE, linewidth=0.6, zorder=1)
    axes.set_xticks(range(len(noise.decibels) + 1), ["No noise", *(f"{level:g} dB" for level in noise.decibels)])
    axes.set(xlabel="Speech over white noise", ylabel=comparison.metric.label)
    axes.figure.legend(loc="outside right upper", frameon=False)


def _disagreement(axes: Axes, comparison: Comparison, test: SubsetResults) -> None:
    names = list(comparison.members)
    matrix = np.full((len(names), len(names)), np.nan)
    for pair in test.diversity.pairs:
        matrix[pair.first, pair.second] = matrix[pair.second, pair.first] = 100 * pair.disagreement
    largest = max(np.nanmax(matrix), 1e-9)
    image = axes.imshow(matrix, cmap="Blues", vmin=0, vmax=1.1 * largest, aspect="auto")
    inches = 0.07 * max(map(len, names)) + min(0.42 * len(names), max(4.2, 0.17 * len(names)))
    axes.figure.set_size_inches(max(_SMALL[0], inches), max(_SMALL[1], 0.8 * inches))  # type: ignore[union-attr]
    shows_numbers = len(names) <= _MAX_LABELLED_MEMBERS
    if not shows_numbers:
        axes.figure.colorbar(image)
    for (row, column), value in np.ndenumerate(matrix):
        if row != column and shows_numbers:
            colour = "w" if value > 0.6 * largest else "k"
            axes.text(column, row, f"{value:.1f}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(names)), names, rotation=30 if shows_numbers else 90, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.spines[:].set_visible(False)


def _difficulty(axes: Axes, comparison: Comparison, test: SubsetResults) -> None:
    counts = test.diversity.histogram
    bars = axes.bar(range(len(counts)), 100 * np.array(counts) / sum(counts), color=_BLUE)
    if len(comparison.members) <= _MAX_LABELLED_MEMBERS:
        axes.bar_label(bars, counts, fontsize=8)
        axes.set_xticks(range(len(counts)))
    unit = "tokens" if comparison.recommendation else "words"
    axes.set(xlabel=f"{comparison.noun.title()}s that are right", ylabel=f"% of reference {unit}")


def _tokens(axes: Axes, comparison: Comparison, test: SubsetResults) -> None:
    tokens, counts = zip(*test.token_counts, strict=True)
    ranks = np.arange(1, len(counts) + 1)
    axes.stairs(counts, np.arange(len(counts) + 1) + 0.5, fill=True, color=_BLUE)
    if len(tokens) <= _MAX_LABELLED_TOKENS:
        axes.set_xticks(ranks, tokens, rotation=90)
    else:
        axes.set_xlabel(f"Tokens by rank ({', '.join(tokens[:4])}, ...)")
    if counts[0] > 1000:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    axes.set_ylabel("Occurrences in the references")


# Each figure is named as its function is.
_DRAWERS = {
    draw.__name__.lstrip("_"): draw
    for draw in (_comparison, _disagreement, _difficulty, _ensemble_size, _tokens, _cost, _noise)
}
FIGURE_FILES = [f"{name}.{suffix}" for name in _DRAWERS for suffix in _SUFFIXES]
