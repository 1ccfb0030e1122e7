"""hydra 1.0 calls `find_module`, gone in Python 3.12. Its parser imports `typing.io`, gone in 3.13."""

import sys
import typing
from importlib.machinery import FileFinder


def _find_module(finder: FileFinder, name: str) -> object:
    spec = finder.find_spec(name)
    return spec.loader if spec else None


def apply() -> None:
    """Put both back, where they are missing."""
    if not hasattr(FileFinder, "find_module"):
        setattr(FileFinder, "find_module", _find_module)  # noqa: B010 (its type differs between Pythons)
    sys.modules.setdefault("typing.io", typing)
