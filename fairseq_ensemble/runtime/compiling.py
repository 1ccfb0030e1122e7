"""Compiling with numba, and keeping the machine code for the next run."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba import extending
from numba.core.typing import Signature

from ..caches import cache_entry
from ..files import digest

_PACKAGE = Path(__file__).parents[1]
# What an intrinsic's definition returns: its signature, and the function that emits its LLVM IR.
Definition = tuple[Signature, Callable[..., object]]
# numba's type stubs count a definition's first parameter, the typing context, which callers do not pass.
intrinsic: Callable[[Callable[..., Definition]], Callable[..., int]] = extending.intrinsic


def cached(compiler: Callable[..., Any], *arguments: object, **options: object) -> Callable[..., Any]:
    """A decorator that compiles with `compiler`, `njit` or `cfunc`, and keeps the machine code in our cache.

    Left to itself, numba would write inside the package, or fail if it cannot.
    """

    def decorate(function: Callable[..., object]) -> object:
        folder, settings = _folder(), vars(numba.config)
        earlier, settings["CACHE_DIR"] = settings["CACHE_DIR"], str(folder)
        try:
            return compiler(*arguments, cache=folder is not None, **options)(function)
        finally:
            settings["CACHE_DIR"] = earlier

    return decorate


def digest_of_kernels(package: Path) -> str:
    """A digest of every file beside a kernel. numba watches only a kernel's file, and not those that it inlines."""
    folders = sorted({path.parent for path in package.rglob("*kernels.py")})
    return digest([path.read_bytes() for folder in folders for path in sorted(folder.glob("*.py"))])


@cache
def _folder() -> Path | None:
    folder = cache_entry("kernels", digest(digest_of_kernels(_PACKAGE), numba.__version__))
    for path in folder.rglob("*.nb[ic]") if folder else ():
        with suppress(OSError):
            # Each is a pickle. A crash can leave one cut short or full of zeros, which numba would fail on for ever.
            if not (content := path.read_bytes()).startswith(b"\x80") or not content.endswith(b"."):
                path.unlink()
    return folder
