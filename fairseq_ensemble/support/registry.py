"""Finding a class by name, and building it with its options.

A class is ours, another package's (through an entry point), or a user's `module:Class`.
"""

import importlib
import importlib.util
import inspect
import marshal
import math
import sys
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, Generic, Literal, TypeVar

from .arguments import split_options
from .errors import EnsembleError

Base = TypeVar("Base")
Registered = TypeVar("Registered", bound=type)

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_LIBRARIES = ("fairseq_ensemble", "torch", *sys.stdlib_module_names)


class Registry(Generic[Base]):
    """Finds the subclasses of `base` by name. Messages call one a `noun`."""

    def __init__(self, base: type[Base], noun: str, entry_point_group: str) -> None:
        self._base, self.noun, self._group = base, noun, entry_point_group
        self.classes: dict[str, Any] = {}

    def register(self, name: str) -> Callable[[Registered], Registered]:
        """A decorator that gives a class this name."""

        def register(cls: Any) -> Any:
            self._require_subclass(cls, name)
            if self.classes.setdefault(name, cls) is not cls:
                raise EnsembleError(f"The name '{name}' is taken by {self.classes[name].__module__}. Choose another.")
            cls.name = name
            return cls

        return register

    def names(self) -> list[str]:
        """The registered names, and then those of installed packages."""
        return list(dict.fromkeys([*self.classes, *sorted(entry_points(group=self._group).names)]))

    def find(self, name: str) -> type[Base]:
        """Look up a registered name, `module:Class` or `file.py:Class`."""
        if name in self.classes:
            return self.classes[name]
        for entry in entry_points(group=self._group, name=name):
            return self.register(name)(self._import_class(entry.value))
        if ":" in name:
            return self._import_class(name)
        raise EnsembleError(
            f"Unknown {self.noun} '{name}'. Choose from: {', '.join(self.names())}; or give your own as module:Class."
        )

    def build(self, name: str, options: str | Mapping[str, object] | None = None) -> Base:
        """Builds the class of this name with its `Config`, each of whose options is checked against its field."""
        cls: Any = self.find(name)
        hints, values = typing.get_type_hints(cls.Config), split_options(options)
        if unknown := [key for key in values if key not in hints]:
            valid = f"Its options: {describe_options(cls)}." if hints else "It takes none."
            raise EnsembleError(f"The {self.noun} {name_of(cls)} has no option '{unknown[0]}'. {valid}")
        for option in fields(cls.Config):
            if option.name not in values and option.default is option.default_factory is MISSING:
                raise EnsembleError(f"The {self.noun} {name_of(cls)} needs the option '{option.name}'.")
        config = cls.Config(**{key: _convert(key, value, hints[key]) for key, value in values.items()})
        return cls(config) if fields(config) else cls()

    def _import_class(self, location: str) -> Any:
        self._require_subclass(cls := _import_name(location, self.noun), location)
        return cls

    def _require_subclass(self, cls: object, name: str) -> None:
        if not (isinstance(cls, type) and issubclass(cls, self._base)):
            base = f"fairseq_ensemble.{self._base.__name__}"
            raise EnsembleError(f"'{name}' must name a subclass of {base}, but it is {cls!r}.")


@dataclass(frozen=True)
class UsersFunction:
    """A function, and where it was named. A partial or a lambda has no name of its own to be told from others by."""

    location: str
    call: Callable = field(compare=False, repr=False)

    @classmethod
    def of(cls, given: str | Callable) -> "UsersFunction":
        """Imports `file.py:function` or `module:function`, or takes a function as it is."""
        if callable(given):
            return cls(getattr(given, "__name__", type(given).__name__), given)
        if ":" not in given or not callable(function := _import_name(given, "function")):
            raise EnsembleError(f"'{given}' must name a function, as in my.py:function.")
        return cls(given, function)

    @property
    def name(self) -> str:
        return self.location.rpartition(":")[2]

    @property
    def files(self) -> list[Path]:
        """The file that was named, and the one that defines it."""
        return list(dict.fromkeys(filter(None, [source_file_of(self.location), *source_files(self.call)])))

    @property
    def code(self) -> list[bytes]:
        """What changes when its user edits it."""
        return [file.read_bytes() for file in self.files] or code_of(self.call)


def _import_name(location: str, noun: str) -> Any:
    source, _, name = location.rpartition(":")
    try:
        return getattr(_import_source(source), name, None)
    except (ImportError, OSError, ValueError, TypeError) as error:
        raise EnsembleError(f"Cannot import the {noun} {location}: {error}") from None


def _import_source(source: str) -> ModuleType:
    if source.endswith(".py"):
        return _import_file(Path(source).resolve())
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError:
        # Console scripts, unlike `python`, do not search the working directory.
        nearby = Path(*source.split(".")).with_suffix(".py")
        if not nearby.is_file():
            raise
        return _import_file(nearby.resolve())


@cache
def _import_file(path: Path) -> ModuleType:
    loaded = sys.modules.get(path.stem)
    if loaded is not None and getattr(loaded, "__file__", None) == str(path):
        return loaded
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec is not None and spec.loader is not None  # true of every .py path
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)
    spec.loader.exec_module(module)
    return module


def describe_options(cls: Any) -> str:
    """Lists the options of a class's `Config` as key=default, followed by any other choices."""
    hints = typing.get_type_hints(cls.Config)
    described = []
    for option in fields(cls.Config):
        choices = typing.get_args(hints[option.name]) if typing.get_origin(hints[option.name]) is Literal else ()
        default = "?" if option.default is MISSING else option.default
        described.append(f"{option.name}={'|'.join(map(str, dict.fromkeys([default, *choices])))}")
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


def name_of(cls: type) -> str:
    """The registered name, or `module:Class`."""
    return vars(cls).get("name") or f"{cls.__module__}:{cls.__qualname__}"


def source_file_of(name: str) -> Path | None:
    """The file that `file.py:Class` or `module:Class` names, if it is there, as seen from the working folder."""
    source = name.rpartition(":")[0]
    path = Path(source if source.endswith(".py") else source.replace(".", "/") + ".py")
    return path.resolve() if path.is_file() else None


def source_files(code: Callable) -> list[Path]:
    """The files that define a user's function, or class and its ancestors. One of our own classes has none."""
    files = (Path(function.__code__.co_filename) for function in _users_functions(code))
    return list(dict.fromkeys(filter(Path.is_file, files)))


def code_of(code: Callable) -> list[bytes]:
    """What changes when a user edits their class or function: its files, or its compiled code in a notebook."""
    if files := source_files(code):
        return [file.read_bytes() for file in files]
    return [marshal.dumps(function.__code__) for function in _users_functions(code)]


def _users_functions(code: Callable) -> list[FunctionType]:
    """A class that was loaded from a path may not be in `sys.modules`, so only its methods tell where it is from."""
    if inspect.isfunction(code := inspect.unwrap(getattr(code, "func", code))):  # `func` is a partial's
        return [code]
    cls = code if isinstance(code, type) else type(code)
    ancestors = (base for base in cls.__mro__ if base.__module__.partition(".")[0] not in _LIBRARIES)
    attributes = (value for ancestor in ancestors for value in vars(ancestor).values())
    return [inspect.unwrap(value) for value in attributes if inspect.isfunction(value)]
