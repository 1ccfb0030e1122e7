"""Combiners by name: ours, other packages' (through an entry point), and a user's `module:Class`."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from ..errors import EnsembleError
from .base import Combiner

ENTRY_POINT_GROUP = "fairseq_ensemble.combiners"

CombinerClass = TypeVar("CombinerClass", bound=type[Combiner])
_REGISTRY: dict[str, type[Combiner]] = {}


def register_combiner(name: str) -> Callable[[CombinerClass], CombinerClass]:
    def register(cls: CombinerClass) -> CombinerClass:
        _require_combiner(cls, name)
        if _REGISTRY.setdefault(name, cls) is not cls:
            raise EnsembleError(f"The name '{name}' is taken by {_REGISTRY[name].__module__}. Choose another.")
        cls.name = name
        return cls

    return register


def name_of(cls: type[Combiner]) -> str:
    """The registered name, or `module:Class`."""
    return vars(cls).get("name") or f"{cls.__module__}:{cls.__qualname__}"


def combiner_names() -> list[str]:
    return list(dict.fromkeys([*_REGISTRY, *sorted(entry_points(group=ENTRY_POINT_GROUP).names)]))


def find_combiner(name: str) -> type[Combiner]:
    """Look up a registered name, `module:Class` or `file.py:Class`."""
    if name in _REGISTRY:
        return _REGISTRY[name]
    for entry in entry_points(group=ENTRY_POINT_GROUP, name=name):
        return register_combiner(name)(_import_class(entry.value))
    if ":" in name:
        return _import_class(name)
    raise EnsembleError(
        f"Unknown combiner '{name}'. Choose from: {', '.join(combiner_names())}; or give your own as module:Class."
    )


def _import_class(location: str) -> type[Combiner]:
    source, _, class_name = location.rpartition(":")
    try:
        module = _import_source(source)
    except (ImportError, OSError, ValueError, TypeError) as error:
        raise EnsembleError(f"Cannot import the combiner {location}: {error}") from None
    cls = getattr(module, class_name, None)
    _require_combiner(cls, location)
    return getattr(module, class_name)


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


def _require_combiner(cls: object, name: str) -> None:
    if not (isinstance(cls, type) and issubclass(cls, Combiner)):
        raise EnsembleError(f"'{name}' must name a subclass of fairseq_ensemble.Combiner, but it is {cls!r}.")
