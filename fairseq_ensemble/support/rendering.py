"""Rendering figures and HTML pages, such that users' text is never read as markup: as mathematics, or as HTML."""

import base64
import hashlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

FIGURE_FORMATS = ("pdf", "svg", "png")
# Journals want embedded TrueType, and a fixed salt makes SVG files reproducible.
_STYLE = {"text.parse_math": False, "pdf.fonttype": 42, "svg.hashsalt": ""}


@contextmanager
def drawing(style: Mapping[str, object]) -> Iterator[None]:
    """A block in which to draw and save figures, with these settings of matplotlib's."""
    import matplotlib

    settings: dict[Any, object] = {**_STYLE, **style}  # matplotlib types its keys as literals
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def render(template: Path, filters: Mapping[str, Callable[..., str]] | None = None, **values: object) -> str:
    """Renders `NAME.html.j2`. It also gets its folder's CSS as `style`, and its JavaScript as `script`.

    `script_hash` is for a content security policy, under which the page may run only that script.
    """
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(template.parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(filters or {}, base64=_in_base64)
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    style, script = (
        "".join(file.read_text("utf-8") for file in sorted(template.parent.glob(pattern)))
        for pattern in ("*.css", "*.js")
    )
    script_hash = _in_base64(hashlib.sha256(script.encode()).digest())
    environment.globals.update(values, style=style, script=script, script_hash=script_hash)
    return environment.get_template(template.name).render()


def _in_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
