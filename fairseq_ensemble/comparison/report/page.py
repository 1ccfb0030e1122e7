"""report.html: one file that makes no network requests."""

import base64
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from ...analysis.comparison import Comparison
from ...analysis.metrics import METRICS
from ...pages import render
from . import paper, wording

Differences = Mapping[str, Mapping[str, object]]  # what `differences_of` gives, by subset
_TEMPLATE = Path(__file__).with_name("report.html.j2")
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")


def render_page(comparison: Comparison, figures: dict[str, dict[str, bytes]], differences: Differences) -> str:
    """Render report.html. `figures` holds each subset's images by file name."""
    filters: dict[str, Callable[..., str]] = {
        "embedded": _as_data_url,
        "number": _format_number,
        "one_flag_a_line": one_flag_a_line,
    }
    filters |= {"metric_label": lambda name: METRICS[name].label, "decibels": "{:g} dB".format, "name": comparison.name}
    values = {"c": comparison, "figures": figures, "differences": differences, "wording": wording}
    return render(_TEMPLATE, filters, **values, methods=paper.methods(comparison))


def one_flag_a_line(command: str) -> str:
    """Break a shell command before each of its flags."""
    first, *words = _SHELL_WORD.findall(command)
    return first + "".join(f" \\\n  {word}" if word.startswith("--") else f" {word}" for word in words)


def _as_data_url(content: bytes) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(content).decode()}"


def _format_number(value: float | None, digits: int = 2) -> str:
    return "undefined" if value is None else f"{value:.{digits}f}"
