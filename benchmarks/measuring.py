"""Timing and peak memory, on Linux."""

import argparse
import multiprocessing
import re
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from fairseq_ensemble.runtime.heap import keep_temporaries

warnings.filterwarnings("ignore")
keep_temporaries()  # as our commands do

_FEATURES = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_int8", "asimddp")


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def best_seconds(work: Callable[[], object], budget: float = 5.0) -> float:
    """The fastest of as many runs as start within the budget."""
    times: list[float] = []
    while sum(times) < budget:
        times.append(seconds_of(work))
    return min(times)


def resident_megabytes(field: str = "VmRSS") -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def peak_megabytes() -> float:
    return resident_megabytes("VmHWM")


def output_and_peak(words: Sequence[object], folder: Path | None = None) -> tuple[bytes, float]:
    """What `fairseq-ensemble` prints, and its peak in MB. The system's own count would include this process's."""
    command, peak = [sys.executable, "-m", "fairseq_ensemble", *map(str, words)], 0.0
    with tempfile.TemporaryFile() as output, subprocess.Popen(command, cwd=folder, stdout=output) as process:
        while process.poll() is None:
            found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = int(found[1]) / 1024 if found else peak
            time.sleep(0.05)
        assert process.returncode == 0
        output.seek(0)
        return output.read(), peak


def _new_process() -> ProcessPoolExecutor:
    """So that one measurement's memory does not count towards the next."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fairseq_ensemble.ensemble", "sklearn.ensemble"])
    return ProcessPoolExecutor(1, mp_context=context)


def in_new_process(function: Callable, *arguments: object):
    with _new_process() as pool:
        return pool.submit(function, *arguments).result()


class Remote:
    """An object that lives in a process of its own."""

    _held: object

    def __init__(self, cls: type, *arguments: object) -> None:
        self._pool = _new_process()
        self._pool.submit(Remote._build, cls, *arguments).result()

    def __enter__(self) -> "Remote":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()

    def call(self, method: str, *arguments: object):
        return self._pool.submit(Remote._call, method, *arguments).result()

    @staticmethod
    def _build(cls: type, *arguments: object) -> None:
        Remote._held = cls(*arguments)

    @staticmethod
    def _call(method: str, *arguments: object):
        return getattr(Remote._held, method)(*arguments)


def run_parts(parts: dict[str, Callable[[Path, Path], None]], description: str) -> None:
    """Runs those that the command line names, on its corpora and in its folder."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("run", type=Path, help="the folder to work in")
    parser.add_argument("parts", nargs="+", choices=parts)
    arguments = parser.parse_args()
    arguments.run.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts:
        parts[part](arguments.corpora, arguments.run)
        print()


def spread(values: Sequence[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def print_row(*cells: object, header: bool = False) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    if header:
        print("|---" * len(cells) + "|")


def describe_processor() -> str:
    listing = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", listing)
    features = [feature for feature in _FEATURES if feature in listing.split()]
    return f"{name[1] if name else 'A processor'} with {', '.join(features)}; torch {torch.__version__}"
