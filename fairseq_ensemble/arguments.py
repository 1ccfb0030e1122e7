"""Checking the arguments of public calls against their annotations. Python would take `force="no"` for true."""

import functools
import inspect
import numbers
import os
import reprlib
import types
import typing
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import IO, Any, ParamSpec, TypeVar

from .errors import EnsembleError

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")

_ALSO_COUNT: dict[object, Any] = {int: numbers.Integral, float: numbers.Real}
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


def checks_arguments(function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """Makes a function refuse an argument of the wrong type. Its `**options` are checked by their declarations."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Returned:
        annotations = _annotations_of(function)
        for name, value in signature.bind(*arguments, **keywords).arguments.items():
            require_type(name, value, annotations.get(name, object))
        return function(*arguments, **keywords)

    return checked


def require_type(name: str, value: object, annotation: Any) -> None:
    """Refuses a value that does not fit an annotation."""
    if not _fits(value, annotation):
        raise EnsembleError(f"{name} must be {_described(annotation)}, not {reprlib.repr(value)}.")


@functools.cache
def _annotations_of(function: Callable[..., object]) -> dict[str, Any]:
    return {name: hint for name, hint in inspect.get_annotations(function).items() if not isinstance(hint, str)}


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
    return isinstance(value, (kind, _ALSO_COUNT.get(kind, kind)))


def _described(annotation: Any) -> str:
    kind, parts = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind in (typing.Union, types.UnionType):
        *others, last = dict.fromkeys(map(_described, parts))
        return f"{', '.join(others)} or {last}" if others else last
    return "a list" if kind in (Iterable, Sequence, list) else _DESCRIPTIONS.get(kind, f"a {kind.__name__}")
