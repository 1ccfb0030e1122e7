"""Timing and peak memory, on Linux."""

import multiprocessing
import re
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

warnings.filterwarnings("ignore")


def best_seconds(work: Callable[[], object], budget: float = 5.0) -> float:
    """The fastest of as many runs as start within the budget."""
    times: list[float] = []
    while sum(times) < budget:
        started = time.perf_counter()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return min(times)


def resident_megabytes(field: str = "VmRSS") -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def peak_megabytes() -> float:
    return resident_megabytes("VmHWM")


def in_new_process(function: Callable, *arguments: object):
    """So that one measurement's memory does not count towards the next."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fairseq_ensemble.ensemble", "sklearn.ensemble"])
    with ProcessPoolExecutor(1, mp_context=context) as pool:
        return pool.submit(function, *arguments).result()


def print_row(*cells: object, header: bool = False) -> None:
    print(f"| {' | '.join(map(str, cells))} |" + f"\n{'|---' * len(cells)}|" * header, flush=True)
