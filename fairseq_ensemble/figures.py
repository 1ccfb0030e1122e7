"""What every figure shares. matplotlib is slow to import, so that waits until one is drawn."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

FIGURE_FORMATS = ("pdf", "svg", "png")
# Labels are users' text, and no mathematics. Journals want embedded TrueType, and a fixed salt gives equal files.
_STYLE = {"text.parse_math": False, "pdf.fonttype": 42, "svg.hashsalt": ""}


@contextmanager
def drawing(style: Mapping[str, object]) -> Iterator[None]:
    """A block in which to draw and save figures, with these settings of matplotlib's."""
    import matplotlib

    settings: dict[Any, object] = {**_STYLE, **style}  # matplotlib types its keys as literals
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield
