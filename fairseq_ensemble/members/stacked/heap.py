"""Giving freed memory back to the system."""

import ctypes
import sys
import time

_SECONDS_BETWEEN_RELEASES = 1.0
_last_release = time.monotonic()


def release_freed_memory() -> None:
    """glibc keeps the gaps that freed tensors leave, and later ones of other sizes do not fit in them."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def keep_heap_small() -> None:
    """For loops over large tensors, which would touch more and more of the gaps. Most calls return at once."""
    global _last_release
    if time.monotonic() - _last_release > _SECONDS_BETWEEN_RELEASES:
        release_freed_memory()
        _last_release = time.monotonic()
