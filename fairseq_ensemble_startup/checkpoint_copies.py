"""fairseq writes one checkpoint atomically, then copies it to checkpoint_last.pt. A kill there loses the run."""

import os
from types import ModuleType

from .patching import ModuleView


def apply(checkpoint_utils: ModuleType) -> None:
    """Make each copy under a temporary name, and rename it when it is whole."""
    paths = checkpoint_utils.PathManager

    def copy(source: str, destination: str, overwrite: bool = False) -> bool:
        if not (overwrite and paths.supports_rename(destination)):
            return paths.copy(source, destination, overwrite)
        copied = paths.copy(source, f"{destination}.tmp", overwrite)
        os.replace(f"{destination}.tmp", destination)  # noqa: PTH105
        return copied

    vars(checkpoint_utils).update(PathManager=ModuleView(paths, copy=copy))
