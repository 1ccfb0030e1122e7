"""fairseq decorates a few helpers with `torch.jit.script`, which torch 2.16 lacks. They run as well unscripted."""

from typing import Any


def apply(first_module: Any) -> None:
    jit = first_module.torch.jit
    if not hasattr(jit, "script"):
        jit.script = lambda function, *_, **__: function
