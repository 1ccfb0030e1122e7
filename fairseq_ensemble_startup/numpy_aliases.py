"""fairseq uses `np.int` in span masking, and `np.compat.long` in language-model data and length buckets."""

from types import SimpleNamespace
from typing import Any

from .patching import ModuleView


def apply(module: Any) -> None:
    module.np = ModuleView(module.np, int=int, compat=SimpleNamespace(long=int))
