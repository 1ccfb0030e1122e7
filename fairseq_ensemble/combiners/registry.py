"""Combiners by name."""

from ..registry import Registry, name_of
from .base import Combiner

__all__ = ["ENTRY_POINT_GROUP", "combiner_names", "find_combiner", "name_of", "register_combiner"]

ENTRY_POINT_GROUP = "fairseq_ensemble.combiners"

_COMBINERS = Registry(Combiner, "combiner", ENTRY_POINT_GROUP)
register_combiner, combiner_names, find_combiner = _COMBINERS.register, _COMBINERS.names, _COMBINERS.find
