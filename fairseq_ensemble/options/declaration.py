"""How an option is declared, and what is made from a declaration: its checks and its flag."""

import argparse
import math
import operator
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any, NamedTuple, TypeVar

from ..support.arguments import as_flag, parse_weights, require_type, split_options, split_paths
from ..support.errors import EnsembleError

SomeOptions = TypeVar("SomeOptions", bound="OptionSet")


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
FILE_LISTS = MODELS._replace(metavar="A,B:C")
FOLDERS = Kind("a list of names", "DIR", lambda value: os.pathsep.join(split_paths(value)) or None)


@dataclass(frozen=True)
class Option:
    """One declaration."""

    kind: Kind
    default: object
    help: str
    commands: Collection[str] = ()  # that have a flag for it. Python takes every option
    group: str = "options"  # in `--help` and in the manual
    stored: bool = False  # an ensemble file can hold it
    displaces: tuple[str, ...] = ()  # the settings of such a file that it contradicts
    reads: str | None = None  # speech or text, if it is only for members that read that
    borrowed_from: str | None = None  # the group of fairseq's config that has this flag already
    choices: tuple[str, ...] = ()
    at_least: float | None = None
    at_most: float | None = None
    above: float | None = None
    flags: tuple[str, ...] = ()  # if not just its name's
    name: str = ""

    @property
    def flag(self) -> str:
        return self.flags[-1] if self.flags else as_flag(self.name)

    def checked(self, value: object) -> object:
        """The value in its one form, whether it came as text or from Python."""
        try:
            parsed = self.kind.parse(value)
        except (TypeError, ValueError):
            raise EnsembleError(f"{self.flag} must be {self.kind.description}, not {value!r}.") from None
        if self.choices and parsed not in self.choices:
            raise EnsembleError(f"Unknown {self.flag} '{parsed}'. Choose from: {', '.join(self.choices)}.")
        bounds = (("at least", self.at_least, operator.ge), ("at most", self.at_most, operator.le))
        for relation, bound, holds in (*bounds, ("above", self.above, operator.gt)):
            if bound is not None and not holds(parsed, bound):
                raise EnsembleError(f"{self.flag} must be {relation} {bound}, not {parsed}.")
        return parsed

    def describe(self) -> str:
        """The help, with the choices and the default."""
        has_default = self.default not in (None, "", ()) and self.kind is not SWITCH
        choices = f": {', '.join(self.choices)}" if self.choices else ""
        return f"{self.help}{choices}" + (f" (default: {self.default})" if has_default else "")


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
    def of(cls: type[SomeOptions], values: Mapping[str, object]) -> SomeOptions:
        """Builds it from flags or keywords. None means that one was not given."""
        return cls().overridden(values)

    def overridden(self: SomeOptions, values: Mapping[str, object]) -> SomeOptions:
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
        for name, value in self.given_values().items():
            if command in (declared := self.declared()[name]).commands and name not in without:
                if declared.kind is not SWITCH:
                    words += [declared.flag, declared.kind.format(value)]
                elif value != declared.default:
                    words.append(declared.flag)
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
        for declared in cls.declared().values():
            if command in declared.commands:
                if declared.group not in groups:
                    groups[declared.group] = parser.add_argument_group(declared.group)
                takes: dict[str, Any] = {"metavar": declared.kind.metavar}
                if declared.kind is SWITCH:
                    takes = {"action": "store_const", "const": not declared.default}
                flags = declared.flags or [declared.flag]
                groups[declared.group].add_argument(*flags, dest=declared.name, help=declared.describe(), **takes)

    @classmethod
    def typed(cls, arguments: argparse.Namespace) -> dict[str, Any]:
        """The values of those of the subcommand's flags that were typed."""
        names = (name for name, declared in cls.declared().items() if arguments.command in declared.commands)
        return {name: value for name in names if (value := getattr(arguments, name)) is not None}
