"""Freed memory goes back to the system, and a loop keeps its temporaries."""

import platform
import subprocess
import sys
from types import SimpleNamespace

import pytest

from fairseq_ensemble.runtime import heap


def test_a_loop_releases_memory_at_most_once_a_second(monkeypatch):
    clock, released = SimpleNamespace(now=0.0), []
    monkeypatch.setattr(heap, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(heap, "_last_release", 0.0)
    monkeypatch.setattr(heap, "release_freed_memory", lambda: released.append(clock.now))
    for clock.now in (0.5, 1.5, 2.0, 2.4, 2.6, 2.7):
        heap.keep_heap_small()
    assert released == [1.5, 2.6]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators have their own rules")
def test_a_loop_reuses_the_pages_of_its_temporaries():
    script = (
        "import resource, runpy, sys; runpy.run_path(sys.argv[1])['keep_temporaries']()\n"
        "faults = []\n"
        "for _ in range(4):\n"
        "    temporaries = [b'x' * 2**24 for _ in range(4)]; del temporaries\n"
        "    faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)\n"
        "print(faults[-1] - faults[1])"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script, heap.__file__])) < 10
