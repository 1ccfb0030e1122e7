"""`results.json`. Format 2 added fields to format 1, and each has a default."""

import json
import os
from dataclasses import asdict, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from ..errors import EnsembleError, require_format
from .comparison import FORMAT_VERSION, Comparison


def format_results(comparison: Comparison) -> str:
    return json.dumps(asdict(comparison) | {"format": FORMAT_VERSION}, ensure_ascii=False, indent=1)


def read_results(path: str | os.PathLike[str]) -> Comparison:
    """Open the `results.json` of any release."""
    try:
        stored = json.loads(Path(path).read_bytes())
        require_format(stored["format"], FORMAT_VERSION, str(path))
        return _build(Comparison, stored)
    except EnsembleError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise EnsembleError(f"Cannot read {path} as the results of a comparison: {error!r}.") from None


def _build(kind: Any, value: Any) -> Any:
    origin, inner = get_origin(kind), get_args(kind)
    if value is None:
        return None
    if origin is UnionType:
        return _build(inner[0], value)
    if origin is list:
        return [_build(inner[0], own) for own in value]
    if origin is dict:
        return {key: _build(inner[1], own) for key, own in value.items()}
    if isinstance(kind, type) and is_dataclass(kind):
        kinds = get_type_hints(kind)
        return kind(**{name: _build(kinds[name], own) for name, own in value.items()})
    return tuple(value) if origin is tuple else value
