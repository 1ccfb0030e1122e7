"""What this machine offers: its processor's instruction sets, and its free cores.

torch's threads wait for each other by spinning. So when one of them loses its core to another job, every small
operation takes a whole time slice, and two threads are many times slower than one.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import psutil
import torch

CPU_FEATURES = ("avx2", "avx512_bw", "avx_vnni", "avx512_vnni", "amx_int8", "avx512_bf16", "amx_bf16", "neon", "bf16")
# Older versions of torch can test only for these, under these names.
_OLD_TORCH_NAMES = {"avx512_vnni": "vnni", "amx_int8": "amx_tile", "avx512_bf16": "avx512_bf16", "avx2": "avx2"}
_SECONDS_BETWEEN_CHECKS = 0.25
_NEGLIGIBLE_CORES = 0.35  # another job that uses less seldom holds up a thread


@cache
def features() -> tuple[str, ...]:
    """The names of those instruction sets that this CPU has."""
    if hasattr(torch.cpu, "get_capabilities"):
        return tuple(name for name in CPU_FEATURES if torch.cpu.get_capabilities().get(name))
    return tuple(name for name, old in _OLD_TORCH_NAMES.items() if getattr(torch.cpu, f"_is_{old}_supported")())


def with_float64(device: torch.device) -> torch.device:
    """The device itself, or the CPU for Apple's GPU, which has no float64."""
    return torch.device("cpu") if device.type == "mps" else device


def has_bfloat16() -> bool:
    """Whether this CPU has instructions for bfloat16."""
    return any(name.endswith("bf16") for name in features())


class _Usage(NamedTuple):
    """The seconds that have passed, that our cores were busy, and that this process ran."""

    passed: float
    busy: float
    ours: float

    @classmethod
    def now(cls) -> "_Usage":
        by_core, ours = psutil.cpu_times(percpu=True), _our_cores()
        busy = sum(times.user + times.system for core, times in enumerate(by_core) if core in ours)
        return cls(time.monotonic(), busy, time.process_time())


def _our_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


@cache
def _quota() -> int:
    """The cores that a container may use, which torch does not read."""
    from joblib import cpu_count

    return cpu_count()


class _Limit(threading.local):
    most: int | None = None  # the program's own number of threads, inside `sharing_cores`
    usage = _Usage.now()
    taken = 0.0  # cores, by other jobs


_limit = _Limit()


@contextmanager
def sharing_cores() -> Iterator[None]:
    """A block in which `adapt_threads` may lower torch's number of threads. The program's own is restored after it."""
    most = torch.get_num_threads()
    if _limit.most is not None or most == 1:
        yield
        return
    _limit.most = most
    try:
        _use_free_cores()
        yield
    finally:
        _limit.most = None
        torch.set_num_threads(most)


def adapt_threads() -> None:
    """Follows the load of other jobs. It is cheap enough to call at every step or layer."""
    if _limit.most is not None and time.monotonic() - _limit.usage.passed >= _SECONDS_BETWEEN_CHECKS:
        _use_free_cores()


def _use_free_cores() -> None:
    before, now = _limit.usage, _Usage.now()
    seconds = now.passed - before.passed
    if seconds >= _SECONDS_BETWEEN_CHECKS:
        _limit.usage, _limit.taken = now, ((now.busy - before.busy) - (now.ours - before.ours)) / seconds
    free = int(len(_our_cores()) - _limit.taken + _NEGLIGIBLE_CORES)
    threads = max(1, min(free, _quota(), _limit.most or 1))
    if threads != torch.get_num_threads():
        torch.set_num_threads(threads)
