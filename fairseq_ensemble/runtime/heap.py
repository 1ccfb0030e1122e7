"""Giving freed memory back to the system."""

import ctypes
import sys
import time

_SECONDS_BETWEEN_RELEASES = 1.0
_last_release = time.monotonic()
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # as in malloc.h
_LARGEST_IN_HEAP = 2**25  # where glibc's own threshold settles


def release_freed_memory() -> None:
    """glibc keeps the gaps that freed tensors leave, and later ones of other sizes do not fit in them."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def keep_temporaries() -> None:
    """glibc would give a step's large temporaries back at once, and the next step would fault every page in again.

    This changes the whole process, so only a command may call it.
    """
    if sys.platform == "linux" and (set_option := getattr(ctypes.CDLL(None), "mallopt", None)):
        set_option(_M_MMAP_THRESHOLD, _LARGEST_IN_HEAP)
        set_option(_M_TRIM_THRESHOLD, 8 * _LARGEST_IN_HEAP)


def keep_heap_small() -> None:
    """For loops over large tensors, which would touch more and more of the gaps. Most calls return at once."""
    global _last_release
    if time.monotonic() - _last_release > _SECONDS_BETWEEN_RELEASES:
        release_freed_memory()
        _last_release = time.monotonic()
