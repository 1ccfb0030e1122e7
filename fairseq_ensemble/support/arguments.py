"""Reading what users pass. A flag's text is split into values, and a Python value is checked against its type."""

import functools
import inspect
import numbers
import os
import re
import reprlib
import sys
import types
import typing
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from dataclasses import field
from typing import IO, Any, ParamSpec, TypeVar

from .errors import EnsembleError

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")

_NUMBER_CLASSES: dict[object, Any] = {int: numbers.Integral, float: numbers.Real}  # these include numpy's
_DESCRIPTIONS: dict[object, str] = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "a str",
    os.PathLike: "a Path",
    IO: "a binary file",
    Callable: "a function",
    type(None): "None",
}
# Windows' own semicolon, or a colon that does not follow the letter of a drive.
_WINDOWS_SEPARATOR = r";|(?<!^[A-Za-z])(?<![:;][A-Za-z]):|:(?![\\/])"
_OUTSIDE_BRACKETS = r"(?![^\[\]]*\])"  # a view can hold a colon, as in [audio=my.py:denoise]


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
        return re.split(f"(?:{separator}){_OUTSIDE_BRACKETS}", os.fspath(paths)) if os.fspath(paths) else []
    return [os.fspath(path) for path in paths or ()]


def parse_weights(weights: str | Sequence[float]) -> list[float]:
    """The numbers of a flag such as `0.5,0.3,0.2`, or of a list."""
    try:
        if isinstance(weights, Mapping | Set):  # which would give their keys, or an arbitrary order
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


def checks_arguments(function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """Makes a function refuse an argument of the wrong type. Its `**options` are checked by their declarations."""
    signature = inspect.signature(function)
    annotations = {name: hint for name, hint in inspect.get_annotations(function).items() if not isinstance(hint, str)}

    @functools.wraps(function)
    def checked(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Returned:
        for name, value in signature.bind(*arguments, **keywords).arguments.items():
            require_type(name, value, annotations.get(name, object))
        return function(*arguments, **keywords)

    return checked


def require_type(name: str, value: object, annotation: Any) -> None:
    """Refuses a value that does not fit an annotation."""
    if not _fits(value, annotation):
        raise EnsembleError(f"{name} must be {_described(annotation)}, not {reprlib.repr(value)}.")


def _fits(value: object, annotation: Any) -> bool:
    kind, parts = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind in (typing.Union, types.UnionType):
        return any(_fits(value, part) for part in parts)
    if kind is IO:
        return hasattr(value, "read")
    if kind in (Iterable, Sequence, list):
        if isinstance(value, str | bytes | dict) or not isinstance(value, Iterable if kind is Iterable else Collection):
            return False
        # The items of an iterator cannot be looked at without using it up.
        return not isinstance(value, Collection) or all(_fits(item, parts[0]) for item in value)
    if type(value).__name__ in ("bool", "bool_"):  # numpy's too
        return kind in (bool, object)
    return isinstance(value, (kind, _NUMBER_CLASSES.get(kind, kind)))


def _described(annotation: Any) -> str:
    kind, parts = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind in (typing.Union, types.UnionType):
        *others, last = dict.fromkeys(map(_described, parts))
        return f"{', '.join(others)} or {last}" if others else last
    return "a list" if kind in (Iterable, Sequence, list) else _DESCRIPTIONS.get(kind, f"a {kind.__name__}")
