"""The stacked engine: Transformers of one shape, run as a single batched model."""

from .fairseq_group import StackedGroup
from .support import shape_of, why_unstackable

__all__ = ["StackedGroup", "shape_of", "why_unstackable"]
