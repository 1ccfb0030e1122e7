"""Which ensemble to use: fit, decode and test every member and combiner, and report."""

from .run import CompareOptions, compare

__all__ = ["CompareOptions", "compare"]
