"""What fairseq's commands and ours share about their flags."""

import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import field
from typing import Any

from .errors import EnsembleError

# Windows' own semicolon, or a colon that does not follow the letter of a drive.
_WINDOWS_SEPARATOR = r";|(?<!^[A-Za-z])(?<![:;][A-Za-z]):|:(?![\\/])"


def flag(default: object, help: str) -> Any:
    """A field of one of fairseq's configs, which fairseq turns into a flag."""
    return field(default=default, metadata={"help": help})


def as_flag(name: str) -> str:
    """An option's name as it is typed: `max_tokens` is `--max-tokens`."""
    return "--" + name.replace("_", "-")


def split_paths(paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None) -> list[str]:
    """The entries of `--path` or DATA: joined by colons, or already a list."""
    if isinstance(paths, str | os.PathLike):
        separator = _WINDOWS_SEPARATOR if sys.platform == "win32" else ":"
        return re.split(separator, os.fspath(paths)) if os.fspath(paths) else []
    return [os.fspath(path) for path in paths or ()]


def parse_weights(weights: str | Sequence[float]) -> list[float]:
    """The numbers of a flag such as `0.5,0.3,0.2`, or of a list."""
    try:
        if isinstance(weights, Mapping | Set):  # which would give their keys, or any order
            raise TypeError
        return [float(weight) for weight in (weights.split(",") if isinstance(weights, str) else weights)]
    except (TypeError, ValueError):
        raise EnsembleError(
            f"Weights are a list, or numbers with commas between, as in 0.5,0.3,0.2. Got '{weights}'."
        ) from None


def split_options(options: str | Mapping[str, object] | None) -> dict[str, Any]:
    """The pairs of a flag such as `key=value,key=value`, or of a mapping."""
    if not isinstance(options, str):
        return dict(options or {})
    pairs = {}
    for pair in filter(str.strip, options.split(",")):
        key, equals, value = (part.strip() for part in pair.partition("="))
        key = key.replace("-", "_")
        if not equals or key in pairs:
            raise EnsembleError(f"Options are key=value, each key once, with commas between. Got '{options}'.")
        pairs[key] = value
    return pairs
