"""Giving freed memory back to the system."""

import ctypes
import sys


def release_freed_memory() -> None:
    """glibc keeps the gaps that the members' freed weights leave, and the larger stacked ones do not fit in them."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
