"""report.html: one file that makes no network requests."""

import base64
import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

import jinja2

from ...analysis.comparison import Comparison
from ...analysis.metrics import METRICS
from . import paper, wording

Clips = Mapping[tuple[str, str], bytes]  # MP3s, by subset and utterance
_HERE = Path(__file__).parent
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")


def render_page(comparison: Comparison, figures: dict[str, dict[str, bytes]], clips: Clips | None = None) -> str:
    """Render report.html. `figures` holds each subset's images by file name."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(embedded=_as_data_url, number=_format_number, one_flag_a_line=one_flag_a_line)
    environment.globals.update(c=comparison, figures=figures, clips=clips or {}, wording=wording)
    environment.filters.update(metric_label=lambda name: METRICS[name].label, decibels="{:g} dB".format)
    style, script = ((_HERE / f"report.{suffix}").read_text("utf-8") for suffix in ("css", "js"))
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    template = environment.get_template("report.html.j2")
    return template.render(style=style, script=script, script_hash=script_hash, methods=paper.methods(comparison))


def one_flag_a_line(command: str) -> str:
    """Break a shell command before each of its flags."""
    first, *words = _SHELL_WORD.findall(command)
    return first + "".join(f" \\\n  {word}" if word.startswith("--") else f" {word}" for word in words)


def _as_data_url(content: bytes, kind: str = "image/svg+xml") -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _format_number(value: float | None, digits: int = 2) -> str:
    return "undefined" if value is None else f"{value:.{digits}f}"
