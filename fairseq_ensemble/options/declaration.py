"""How an option is declared, and what is made from a declaration: its checks and its flag."""

import argparse
import math
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ..support.arguments import as_flag, parse_weights, require_type, split_options, split_paths
from ..support.errors import EnsembleError

AnyOptionSet = TypeVar("AnyOptionSet", bound="OptionSet")


class Kind(NamedTuple):
    """A type of value. `parse` takes a flag's text or a Python value, and `format` gives the text back."""

    description: str
    metavar: str
    parse: Callable[[Any], Any]
    format: Callable[[Any], str] = str


def _of_type(annotation: object, parse: Callable[[Any], Any] = lambda value: value) -> Callable[[Any], Any]:
    def checked(value: object) -> object:
        require_type("it", value, annotation)
        return parse(value)

    return checked


def _finite(value: float | str) -> float:
    if not math.isfinite(number := float(value)):
        raise ValueError(value)
    return number


def _pairs_as_text(pairs: Mapping[str, object]) -> str:
    return ",".join(f"{key}={value}" for key, value in pairs.items())


SWITCH = Kind("true or false", "", _of_type(bool, bool))
WHOLE = Kind("a whole number", "N", _of_type(int | str, int))
NUMBER = Kind("a number", "X", _of_type(float | str, _finite))
NUMBERS = Kind("a list of numbers", "X,X", lambda value: tuple(parse_weights(value)), lambda xs: ",".join(map(str, xs)))
PAIRS = Kind("`key: value` options", "K=V,K=V", split_options, _pairs_as_text)
NAME = Kind("one name", "NAME", os.fspath)
NAMES = Kind("a list of names", "A,B", _of_type(str | Sequence[str]))
ANYTHING = Kind("any value", "A,B", lambda value: value)
PATH = Kind("a path", "FILE", Path)
# These are for an option with `nargs`, whose values are separate words on the command line.
STRINGS = Kind("a list of names", "NAME", _of_type(Sequence[str], tuple))
PATHS = Kind("a list of paths", "FILE", lambda values: tuple(map(Path, values)))
NUMBER_LIST = Kind("a list of numbers", "X", _of_type(Sequence[float | str], NUMBERS.parse), "{:.10g}".format)
# An ensemble file holds the paths in these relative to itself.
RULE = Kind("one name", "NAME", _of_type(str | Callable))  # also file.py:Class, or from Python a built one
FILE = Kind("one name", "FILE", os.fspath)
MODEL = Kind("one name", "MODEL", os.fspath)  # a path or a hub name
MODELS = Kind("a list of names", "A:B", lambda value: tuple(split_paths(value)), os.pathsep.join)
TERMS = Kind(
    "a file, or from Python a list",
    "FILE",
    lambda value: os.fspath(value) if isinstance(value, str | os.PathLike) else tuple(map(str.strip, value)),
)
FILES_OR_FUNCTIONS = Kind(
    "a file or a function, or a list of those",
    "FILE",
    lambda value: tuple(
        entry if callable(entry) else os.fspath(entry)
        for entry in (value if isinstance(value, list | tuple) else [value])
    ),
)
FILE_LISTS = MODELS._replace(metavar="A,B:C")
FOLDERS = Kind("a list of names", "DIR", lambda value: os.pathsep.join(split_paths(value)) or None)


@dataclass(frozen=True)
class Option:
    """One option: its type, default and limits, and how it appears on the command line."""

    kind: Kind
    default: object
    help: str
    commands: Collection[str] = ()  # those that have a flag for it. Python takes every option
    group: str = "options"  # in `--help` and in the manual
    stored: bool = False  # an ensemble file can hold it
    displaces: tuple[str, ...] = ()  # the settings of an ensemble file that are dropped when this one is given
    reads: str | None = None  # speech or text, if it is only for members that read that
    borrowed_from: str | None = None  # the group of fairseq's config that has this flag already
    choices: tuple[str, ...] = ()
    at_least: float | None = None
    at_most: float | None = None  # only together with `at_least`
    above: float | None = None
    flags: tuple[str, ...] = ()  # if it is not spelled as its name
    metavar: str = ""  # if not that of its kind
    nargs: str | None = None  # as in argparse
    repeats: bool = False  # its flag can be typed several times, and its value is the list
    positional: bool = False
    exclusive_group: str | None = None  # at most one of the options with the same group may be typed
    required: bool = False  # in an exclusive group, one of the group is
    name: str = ""  # filled in from the field

    @property
    def flag(self) -> str:
        """What messages and the manual call it."""
        if self.positional:
            return self.metavar
        return self.flags[-1] if self.flags else as_flag(self.name)

    def checked(self, value: object) -> object:
        """The value, parsed and within its limits, whether it came as text or from Python."""
        try:
            parsed = self.kind.parse(value)
        except (TypeError, ValueError):
            raise EnsembleError(f"{self.flag} must be {self.kind.description}, not {value!r}.") from None
        if self.choices and parsed not in self.choices:
            raise EnsembleError(f"Unknown {self.flag} '{parsed}'. Choose from: {', '.join(self.choices)}.")
        if self.at_least is not None and self.at_most is not None and not self.at_least <= parsed <= self.at_most:
            raise EnsembleError(f"{self.flag} must be from {self.at_least} to {self.at_most}, not {parsed}.")
        if self.at_least is not None and parsed < self.at_least:
            raise EnsembleError(f"{self.flag} must be at least {self.at_least}, not {parsed}.")
        if self.above is not None and parsed <= self.above:
            raise EnsembleError(f"{self.flag} must be above {self.above}, not {parsed}.")
        return parsed

    def describe(self) -> str:
        """The help, with the choices and the default."""
        text = f"{self.help}: {', '.join(self.choices)}" if self.choices else self.help
        if self.default in (None, "", ()) or self.kind is SWITCH:
            return text
        return f"{text} (default: {' '.join(self._as_values(self.default))})"

    def as_words(self, value: object) -> list[str]:
        """What to type for a value."""
        if self.kind is SWITCH:
            return [] if value == self.default else [self.flag]
        values = self._as_values(value)
        if self.repeats:
            return [word for text in values for word in (self.flag, text)]
        return [self.flag, *values] if values else []

    def _as_values(self, value: Any) -> list[str]:
        is_list = (self.repeats or self.nargs in ("+", "*")) and not isinstance(value, str)
        return [self.kind.format(item) for item in (value if is_list else [value])]

    def add_to(self, group: argparse._ActionsContainer) -> None:
        """Adds it to a parser, which leaves the value as text, or as None if it was not typed."""
        details: dict[str, Any] = {"metavar": self.metavar or self.kind.metavar, "nargs": self.nargs}
        if self.kind is SWITCH:
            details = {"action": "store_const", "const": not self.default}
        if self.repeats:
            details["action"] = "append"
        if self.positional:
            group.add_argument(self.name, help=self.describe(), default=self.default, **details)
        else:
            details["required"] = self.required and not self.exclusive_group
            group.add_argument(*self.flags or [self.flag], dest=self.name, help=self.describe(), **details)


def option(kind: Kind, default: object, help: str, commands: Collection[str] = (), **details: Any) -> Any:
    """Declares a field of an `OptionSet`. `details` are the other fields of `Option`."""
    return field(default=default, metadata={"option": Option(kind, default, help, commands, **details)})


@dataclass(frozen=True)
class OptionSet:
    """Checked values for some options. It remembers which were given, even at their defaults."""

    given: frozenset[str] = field(default=frozenset(), repr=False, compare=False, kw_only=True)

    @classmethod
    @cache
    def declared(cls) -> dict[str, Option]:
        """The declarations, by name."""
        return {item.name: replace(item.metadata["option"], name=item.name) for item in fields(cls) if item.metadata}

    @classmethod
    def declared_for(cls, command: str) -> dict[str, Option]:
        """The declarations of the options that a command has flags for."""
        return {name: declared for name, declared in cls.declared().items() if command in declared.commands}

    @classmethod
    def reuse(cls, name: str, **changes: Any) -> Any:
        """Declares a field of another `OptionSet` like one of this. `changes` are fields of `Option`."""
        declared = replace(cls.declared()[name], **changes)
        return field(default=declared.default, metadata={"option": declared})

    @classmethod
    def of(cls: type[AnyOptionSet], values: Mapping[str, object]) -> AnyOptionSet:
        """Builds it from flags or keywords. None means that one was not given."""
        return cls().overridden(values)

    def overridden(self: AnyOptionSet, values: Mapping[str, object]) -> AnyOptionSet:
        """A copy in which these are given too."""
        if unknown := [name for name in values if name not in self.declared()]:
            raise EnsembleError(f"'{unknown[0]}' is not a flag that can be used here: it would have no effect.")
        given: dict[str, Any] = {name: value for name, value in values.items() if value is not None}
        return replace(self, given=self.given.union(given), **given)

    def given_values(self) -> dict[str, object]:
        """The options that were given, in the order of their declarations."""
        return {name: getattr(self, name) for name in self.declared() if name in self.given}

    def changed_values(self) -> dict[str, Any]:
        """The options that are not at their defaults."""
        return {name: value for name, value in self.given_values().items() if value != self.declared()[name].default}

    def as_words(self, command: str, without: Collection[str] = ()) -> list[str]:
        """The flags that give a command the options that were given here, as far as it has them."""
        words = []
        for name, declared in self.declared_for(command).items():
            if name in self.given and name not in without:
                words += declared.as_words(getattr(self, name))
        return words

    def __post_init__(self) -> None:
        for name, declared in self.declared().items():
            value = getattr(self, name)
            if type(value) is not type(declared.default) or value != declared.default:
                object.__setattr__(self, name, value if value is None else declared.checked(value))
                object.__setattr__(self, "given", self.given | {name})

    @classmethod
    def add_flags(cls, parser: argparse.ArgumentParser, command: str) -> None:
        """Adds the flags that act in a subcommand, in groups."""
        groups = {group.title: group for group in parser._action_groups}
        exclusive_groups = {}
        for declared in cls.declared_for(command).values():
            if name := declared.exclusive_group:
                if name not in exclusive_groups:
                    exclusive_groups[name] = parser.add_mutually_exclusive_group(required=declared.required)
                declared.add_to(exclusive_groups[name])
            elif declared.positional:
                declared.add_to(parser)
            elif declared.flag not in parser._option_string_actions:  # a reused option is in two sets
                if declared.group not in groups:
                    groups[declared.group] = parser.add_argument_group(declared.group)
                declared.add_to(groups[declared.group])
