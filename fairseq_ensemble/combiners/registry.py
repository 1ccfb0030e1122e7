"""Combiners by name."""

from ..registry import Registry
from .base import Combiner

_COMBINERS = Registry(Combiner, "combiner", "fairseq_ensemble.combiners")
register_combiner, combiner_names, find_combiner = _COMBINERS.register, _COMBINERS.names, _COMBINERS.find
