"""report.html: one file with no scripts and no network requests."""

import base64

import jinja2

from ..comparison import AVERAGE, Comparison
from ..metrics import METRICS
from . import wording


def render_page(comparison: Comparison, figures: dict[str, dict[str, bytes]]) -> str:
    """`figures` holds each subset's images by file name."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(image=_as_data_url, number=_format_number)
    template = environment.get_template("report.html.j2")
    return template.render(c=comparison, figures=figures, wording=wording, metrics=METRICS, average=AVERAGE)


def _as_data_url(svg: bytes) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


def _format_number(value: float | None, digits: int = 2) -> str:
    return "undefined" if value is None else f"{value:.{digits}f}"
