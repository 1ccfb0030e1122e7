"""What fairseq's commands and ours share about their flags."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field
from typing import Any

from .errors import EnsembleError


def flag(default: object, help: str) -> Any:
    """A field of one of fairseq's configs, which fairseq turns into a flag."""
    return field(default=default, metadata={"help": help})


def as_flag(name: str) -> str:
    """An option's name as it is typed: `max_tokens` is `--max-tokens`."""
    return "--" + name.replace("_", "-")


def split_paths(paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None) -> list[str]:
    """The entries of `--path` or DATA: joined by colons, or already a list."""
    if isinstance(paths, str | os.PathLike):
        return os.fspath(paths).split(os.pathsep) if os.fspath(paths) else []
    return [os.fspath(path) for path in paths or ()]


def parse_weights(weights: str | Sequence[float]) -> list[float]:
    """The numbers of a flag such as `0.5,0.3,0.2`, or of a list."""
    try:
        return [float(weight) for weight in (weights.split(",") if isinstance(weights, str) else weights)]
    except ValueError:
        raise EnsembleError(f"Weights are numbers with commas between, as in 0.5,0.3,0.2. Got '{weights}'.") from None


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
