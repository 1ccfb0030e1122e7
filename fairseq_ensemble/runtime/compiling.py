"""Compiling with numba, and keeping the machine code for the next run. A fault in that cache only costs time."""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any

import numba
from numba import extending, types
from numba.core import caching, serialize
from numba.core.ccallback import CFunc
from numba.core.runtime import rtsys
from numba.core.typing import Signature

from ..support.caches import cache_entry
from ..support.files import digest

_PACKAGE = Path(__file__).parents[1]
# What an intrinsic's definition returns: its signature, and the function that emits its LLVM IR.
Definition = tuple[Signature, Callable[..., object]]
# numba's type stubs count a definition's first parameter, the typing context, which callers do not pass.
intrinsic: Callable[[Callable[..., Definition]], Callable[..., int]] = extending.intrinsic


def void_intrinsic(emit: Callable[..., None]) -> Callable[..., int]:
    """Makes `emit(builder, *operands)`, which emits LLVM IR, callable in a kernel with integers or addresses."""

    @wraps(emit)  # numba reads the names of the operands from it
    def define(_: object, *operands: object) -> Definition:
        return types.void(*[types.intp] * len(operands)), lambda _, builder, __, values: emit(builder, *values)

    return intrinsic(define)


def cached_njit(function: Callable[..., object]) -> Any:
    """`numba.njit`, with our cache."""
    compiled: Any = numba.njit(function)
    compiled._cache = _cache_for(function)
    return compiled


def cached_cfunc(function: Callable[..., object], signature: Signature, **options: object) -> CFunc:
    """`numba.cfunc`, with our cache."""
    compiled: Any = CFunc(function, (signature.args, signature.return_type), {}, options)
    compiled._cache = _cache_for(function)
    compiled.compile()
    return compiled


def digest_of_kernels(package: Path) -> str:
    """A digest of every file beside a kernel. numba watches only a kernel's file, and not those that it inlines."""
    folders = sorted({path.parent for path in package.rglob("*kernels.py")})
    return digest([path.read_bytes() for folder in folders for path in sorted(folder.glob("*.py"))])


class _ChecksummedCode(caching.CompileResultCacheImpl):
    """Damaged machine code would still unpickle, and then crash."""

    def reduce(self, compiled: object) -> tuple[bytes, int]:
        stored = serialize.dumps(super().reduce(compiled))
        return stored, zlib.crc32(stored)

    def rebuild(self, context: object, payload: tuple[bytes, int]) -> object:
        stored, checksum = payload
        return super().rebuild(context, pickle.loads(stored)) if zlib.crc32(stored) == checksum else None


class _OptionalCache(caching.FunctionCache):
    """numba's own raises on a full disk, and on a damaged file in every later run."""

    _impl_class: Any = _ChecksummedCode

    def load_overload(self, signature: object, context: object) -> object:
        """numba's own first imports the whole compiler, and scipy with it. Cached code needs only the runtime."""
        rtsys.initialize(context)
        with suppress(Exception):  # a damaged pickle can raise anything
            return self._load_overload(signature, context)
        with suppress(OSError):
            self.flush()
        return None

    def save_overload(self, signature: object, compiled: object) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


def _cache_for(function: Callable[..., object]) -> object:
    """Left to itself, numba would write inside the package, or fail if it cannot."""
    if (folder := _folder()) is not None:
        settings = vars(numba.config)
        earlier, settings["CACHE_DIR"] = settings["CACHE_DIR"], str(folder)
        try:
            with suppress(OSError, RuntimeError):  # it finds no place to write
                return _OptionalCache(function)
        finally:
            settings["CACHE_DIR"] = earlier
    return caching.NullCache()


@cache
def _folder() -> Path | None:
    return cache_entry("kernels", digest(digest_of_kernels(_PACKAGE), numba.__version__))
