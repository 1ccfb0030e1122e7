"""fairseq uses `np.int` in span masking, and `np.compat.long` in language-model data and length buckets."""

from types import ModuleType, SimpleNamespace

from .patching import ModuleView


def apply(module: ModuleType) -> None:
    """Give one module a numpy that still has these names."""
    vars(module).update(np=ModuleView(module.np, int=int, compat=SimpleNamespace(long=int)))
