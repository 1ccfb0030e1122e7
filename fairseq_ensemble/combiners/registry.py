"""Combiners by name."""

from ..registry import Registry, name_of
from .base import Combiner

__all__ = ["combiner_names", "find_combiner", "name_of", "register_combiner"]

_COMBINERS = Registry(Combiner, "combiner", "fairseq_ensemble.combiners")
register_combiner, combiner_names, find_combiner = _COMBINERS.register, _COMBINERS.names, _COMBINERS.find
