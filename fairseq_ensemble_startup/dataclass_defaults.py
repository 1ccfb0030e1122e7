"""Python 3.11 refuses unhashable dataclass defaults, and fairseq and hydra use config instances as defaults."""

import dataclasses
import functools
import sys
from typing import Any


def apply() -> None:
    """Make fairseq's and hydra's dataclasses hashable as they are defined."""
    if sys.version_info < (3, 11):
        return
    stock_dataclass = dataclasses.dataclass

    @functools.wraps(stock_dataclass)
    def dataclass(cls: Any = None, /, **options: bool) -> object:
        if cls is None:
            return functools.partial(dataclass, **options)
        cls = stock_dataclass(cls, **options)
        if cls.__hash__ is None and cls.__module__.partition(".")[0] in ("fairseq", "hydra"):
            cls.__hash__ = object.__hash__
        return cls

    dataclass.__kwdefaults__ = stock_dataclass.__kwdefaults__  # type: ignore[attr-defined]  # torch 2.7 reads these
    dataclasses.dataclass = dataclass  # type: ignore[assignment]
