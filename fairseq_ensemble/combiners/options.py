"""Reading `--combiner-options` and `--selector-options`."""

import math
import types
import typing
from collections.abc import Mapping
from dataclasses import MISSING, fields
from typing import Any, Literal

from ..errors import EnsembleError
from ..flags import split_options
from ..registry import name_of

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def build_config(cls: Any, options: str | Mapping[str, object] | None, noun: str = "combiner") -> Any:
    """Build a combiner's or a selector's `Config`, with each option checked against its field."""
    hints = typing.get_type_hints(cls.Config)
    values = split_options(options)
    if unknown := [key for key in values if key not in hints]:
        valid = f"Its options: {describe_options(cls)}." if hints else "It takes none."
        raise EnsembleError(f"The {noun} {name_of(cls)} has no option '{unknown[0]}'. {valid}")
    for field in fields(cls.Config):
        if field.name not in values and field.default is field.default_factory is MISSING:
            raise EnsembleError(f"The {noun} {name_of(cls)} needs the option '{field.name}'.")
    return cls.Config(**{key: _convert(key, value, hints[key]) for key, value in values.items()})


def describe_options(cls: Any) -> str:
    """List a rule's options, each with its default, which comes first where there is a choice."""
    hints = typing.get_type_hints(cls.Config)
    described = []
    for field in fields(cls.Config):
        choices = typing.get_args(hints[field.name]) if typing.get_origin(hints[field.name]) is Literal else ()
        default = "?" if field.default is MISSING else field.default
        described.append(f"{field.name}={'|'.join(map(str, dict.fromkeys([default, *choices])))}")
    return ", ".join(described)


def require_at_least(config: object, **minimums: float) -> None:
    """Refuse an option that is below its minimum. None passes."""
    for key, minimum in minimums.items():
        if getattr(config, key) is not None and getattr(config, key) < minimum:
            raise EnsembleError(f"The option {key} must be at least {minimum}, not {getattr(config, key)}.")


def _convert(key: str, value: object, hint: type) -> object:
    origin, arguments, text = typing.get_origin(hint), typing.get_args(hint), str(value)
    if origin in (typing.Union, types.UnionType):
        return None if text.lower() == "none" else _convert(key, value, arguments[0])
    if origin is Literal:
        choices = {str(choice): choice for choice in arguments}
        if text not in choices:
            raise EnsembleError(f"The option {key} is '{value}'. Choose from: {', '.join(choices)}.")
        return choices[text]
    if hint not in (bool, int, float):
        return value
    try:
        converted = _BOOLEANS[text.lower()] if hint is bool else hint(text)
        if math.isfinite(converted):
            return converted
    except (KeyError, ValueError, OverflowError):
        pass
    expected = {bool: "true or false", int: "a whole number", float: "a number"}[hint]
    raise EnsembleError(f"The option {key} must be {expected}, not '{value}'.")
