"""A full or damaged cache of compiled kernels only costs time."""

import errno
import subprocess
import sys
from unittest import mock

import pytest
from numba.core import caching

from fairseq_ensemble.runtime import compiling


def twice(number):
    return 2 * number


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(compiling, "_folder", lambda: tmp_path)


def was_cached():
    kernel = compiling.cached_njit(twice)
    assert kernel(21) == 42
    return bool(kernel.stats.cache_hits)


def test_a_full_disk():
    full = OSError(errno.ENOSPC, "No space left on device")
    with mock.patch.object(caching.IndexDataCacheFile, "_open_for_write", side_effect=full):
        assert [was_cached(), was_cached()] == [False, False]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_damage_in_the_middle_of_a_file_is_mended(tmp_path, suffix):
    assert [was_cached(), was_cached()] == [False, True]
    (path,) = tmp_path.rglob(f"*.{suffix}")
    content = path.read_bytes()
    path.write_bytes(content[:100] + b"\xff" * (len(content) - 200) + content[-100:])
    assert [was_cached(), was_cached()] == [False, True]


def test_a_new_process_runs_a_cached_kernel_without_importing_the_compiler(tmp_path):
    (script := tmp_path / "kernel.py").write_text(
        "import pathlib, sys, numpy\n"
        "from fairseq_ensemble.runtime import compiling\n"
        "compiling._folder = lambda: pathlib.Path(__file__).parent\n"
        "def zeros(count): return numpy.zeros(count)\n"  # a new array needs numba's runtime
        "print(compiling.cached_njit(zeros)(2), 'numba.np.arraymath' in sys.modules)\n"
    )
    printed = [subprocess.check_output([sys.executable, script], text=True) for _ in range(2)]
    assert printed == ["[0. 0.] True\n", "[0. 0.] False\n"]
