"""Comparing any systems by files of their output. Nothing here imports torch or fairseq."""

from .comparing import compare_files

__all__ = ["compare_files"]
