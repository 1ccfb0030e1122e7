"""Ensemble decoding for fairseq and Hugging Face models, with pluggable combiners.

The names that README.md and docs/ show are kept from one release to the next. Anything else can change.

Importing this package loads neither fairseq nor torch. If fairseq is already loaded, as under `--user-dir`, it
registers the tasks and architectures.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

import fairseq_ensemble_startup

if TYPE_CHECKING:
    from .combiners import Combiner, FitData, build_combiner, register_combiner, save_combiner
    from .ensemble import Ensemble, System
    from .selection import Selector, register_selector
    from .support.errors import EnsembleError

__all__ = [
    "Combiner",
    "Ensemble",
    "EnsembleError",
    "FitData",
    "Selector",
    "System",
    "build_combiner",
    "register_combiner",
    "register_selector",
    "save_combiner",
]

_HOMES = {"Ensemble": "ensemble", "System": "ensemble", "EnsembleError": "support.errors"}
_HOMES |= {"Selector": "selection", "register_selector": "selection"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'combiners')}"), name)


fairseq_ensemble_startup.install()
if "fairseq" in sys.modules:
    importlib.import_module(f"{__name__}.tasks")
