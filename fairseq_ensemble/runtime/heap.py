"""Giving freed memory back to the system."""

import ctypes
import sys
import time

_SECONDS_BETWEEN_RELEASES = 1.0
_last_release = time.monotonic()
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # as in malloc.h
_LARGEST_IN_HEAP = 2**25  # where glibc's own threshold settles


def release_freed_memory() -> None:
    """Give the system the gaps that freed tensors leave. glibc keeps them, and tensors of other sizes do not fit."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def keep_temporaries() -> None:
    """Have glibc keep a step's large temporaries, or the next step would fault every page in again.

    This changes the whole process, so only a command may call it.
    """
    if sys.platform == "linux" and (set_option := getattr(ctypes.CDLL(None), "mallopt", None)):
        set_option(_M_MMAP_THRESHOLD, _LARGEST_IN_HEAP)
        set_option(_M_TRIM_THRESHOLD, 8 * _LARGEST_IN_HEAP)


def keep_heap_small() -> None:
    """Release freed memory at most once a second. A loop over large tensors would touch more and more of the gaps."""
    global _last_release
    if time.monotonic() - _last_release > _SECONDS_BETWEEN_RELEASES:
        release_freed_memory()
        _last_release = time.monotonic()
