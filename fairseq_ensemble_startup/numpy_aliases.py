"""fairseq's span masking uses `np.int`, which numpy 1.24 removed."""

from typing import Any

from .patching import ModuleView


def apply(data_utils: Any) -> None:
    data_utils.np = ModuleView(data_utils.np, int=int)
