"""HTML from a template. Users' text is escaped, and a page may run only its own script."""

import base64
import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path


def render(template: Path, filters: Mapping[str, Callable[..., str]] | None = None, **values: object) -> str:
    """Renders `NAME.html.j2`. It also gets its folder's CSS as `style`, and its JavaScript as `script` with a hash."""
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
