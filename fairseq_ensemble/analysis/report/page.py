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
    environment.filters |= {
        "image": lambda svg: f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}",
        "number": lambda value, digits=2: "undefined" if value is None else f"{value:.{digits}f}",
    }
    template = environment.get_template("report.html.j2")
    return template.render(c=comparison, figures=figures, wording=wording, metrics=METRICS, average=AVERAGE)
