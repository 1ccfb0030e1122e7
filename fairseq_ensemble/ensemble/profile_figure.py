"""The decision profile as a figure: members by choices, at the places where they differ."""

import io
import textwrap
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ..support.rendering import drawing
from .explanation import Place

MOST_PLACES, _PLACES_A_ROW = 12, 4
_LETTER_INCHES, _ROW_INCHES, _CELL_LETTERS = 0.066, 0.26, (8, 18)


def draw_profile(members: Sequence[str], places: Sequence[Place], suffix: str) -> bytes:
    """A file's contents. Of many places, it takes those where the combiner was least sure."""
    shown = sorted(sorted(range(len(places)), key=lambda at: places[at].chosen.probability)[:MOST_PLACES])
    rows = [
        [places[at] for at in shown[start : start + _PLACES_A_ROW]] for start in range(0, len(shown), _PLACES_A_ROW)
    ]
    columns = max(sum(len(place.choices) + 0.8 for place in row) for row in rows)
    words = (word for at in shown for choice in places[at].choices for word in places[at].label(choice).split())
    letters = int(np.clip(max(map(len, words)), *_CELL_LETTERS))
    size = 2 + _LETTER_INCHES * (letters + 1) * columns, len(rows) * (1.1 + _ROW_INCHES * (len(members) + 1))
    with drawing({"font.size": 8}):
        figure, image = Figure(size, layout="constrained"), io.BytesIO()
        for row, axes in zip(rows, figure.subplots(len(rows), squeeze=False)[:, 0], strict=True):
            _draw_row(axes, members, row, columns, letters)
        figure.savefig(image, format=suffix, dpi=200, bbox_inches="tight")
    return image.getvalue()


def _draw_row(axes: Axes, members: Sequence[str], places: Sequence[Place], columns: float, letters: int) -> None:
    left, last, ticks, labels = 0.0, len(members) + 0.15, [], []
    heights = [*range(len(members)), last]
    for place in places:
        title = textwrap.fill(place.context, (letters + 2) * len(place.choices))
        axes.text(left, -0.15, title, va="bottom", fontsize=7, color="#59636f")
        for choice in place.choices:
            probs = np.array([*choice.by_member, choice.probability], float)
            for top, prob, text in zip(heights, np.nan_to_num(probs), place.cells(choice), strict=True):
                colour = matplotlib.colormaps["Blues"](0.05 + 0.8 * prob)
                axes.add_patch(Rectangle((left, top), 1, 1, facecolor=colour, edgecolor="white"))
                axes.text(
                    left + 0.5, top + 0.55, text, ha="center", va="center", color="white" if prob > 0.6 else "black"
                )
            if choice is place.chosen:
                axes.add_patch(Rectangle((left, last), 1, 1, fill=False, linewidth=1.5, zorder=3, clip_on=False))
            ticks.append(left + 0.5)
            labels.append(textwrap.fill(place.label(choice), letters, max_lines=4, placeholder="\u2026"))
            left += 1
        left += 0.8
    axes.set_xticks(ticks, labels)
    axes.set_yticks(np.add(heights, 0.5), [*members, "combined"])
    axes.set(xlim=(0, columns), ylim=(last + 1, 0), frame_on=False)
    axes.tick_params(length=0)
