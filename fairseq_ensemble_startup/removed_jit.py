"""fairseq decorates a few helpers with `torch.jit.script`, which torch 2.16 lacks. They run as well unscripted."""

from types import ModuleType


def apply(first_module: ModuleType) -> None:
    """Where torch has no `jit.script`, add one that returns its function unchanged."""
    jit = first_module.torch.jit
    if not hasattr(jit, "script"):
        jit.script = lambda function, *_, **__: function
