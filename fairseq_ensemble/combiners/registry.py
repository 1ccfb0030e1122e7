"""Combiners by name."""

from collections.abc import Callable

from ..registry import Registered, Registry, name_of
from .base import Combiner

__all__ = ["ENTRY_POINT_GROUP", "combiner_names", "find_combiner", "name_of", "register_combiner"]

ENTRY_POINT_GROUP = "fairseq_ensemble.combiners"

_COMBINERS = Registry(Combiner, "combiner", ENTRY_POINT_GROUP)


def register_combiner(name: str) -> Callable[[Registered], Registered]:
    return _COMBINERS.register(name)


def combiner_names() -> list[str]:
    return _COMBINERS.names()


def find_combiner(name: str) -> type[Combiner]:
    return _COMBINERS.find(name)
