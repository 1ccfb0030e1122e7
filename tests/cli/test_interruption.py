"""A stopped `fit` or `compare` leaves the earlier output whole, and a rerun finishes."""

import errno
import multiprocessing
import os
import signal
import sys
from pathlib import Path
from unittest import mock

import pytest

from fairseq_ensemble.cli.main import main

from helpers import CLIPS, MEMBERS, joined, ours, words_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks the test process")


def full_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


STOPS = {
    "Ctrl-C": (lambda: signal.default_int_handler(signal.SIGINT, None), 130),
    "a kill": (lambda: os.kill(os.getpid(), signal.SIGKILL), -signal.SIGKILL),
    "a full disk": (full_disk, 1),
}


def status_when_stopped(stop, file_name, *arguments):
    """Run a command in a process that is stopped half-way through writing that file."""
    write = Path.write_bytes

    def write_half(path, content):
        if file_name in path.name:
            write(path, content[: len(content) // 2])
            stop()
        return write(path, content)

    def run():
        with mock.patch.object(Path, "write_bytes", write_half):
            sys.exit(main(words_of(arguments)))

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join()
    return process.exitcode


@pytest.mark.parametrize(
    ("command", "output", "last_file", "stops"),
    [
        ("fit --combiner naive_bayes", "state.safetensors", "state.safetensors", STOPS),
        ("compare --combiners max --no-member-selection --beam 1", "", "test.csv", ["a kill", "a full disk"]),
    ],
)
def test_earlier_outputs_stay_whole(tmp_path, command, output, last_file, stops):
    earlier = tmp_path / (output or "report.html")
    earlier.write_text("earlier")
    arguments = (command, CLIPS, "--path", joined(MEMBERS[:2]), "--force --output", tmp_path / output)
    for stop, status in map(STOPS.get, stops):
        assert status_when_stopped(stop, last_file, *arguments) == status
        assert earlier.read_text() == "earlier"
    ours(*arguments)
    assert earlier.stat().st_size > 1000 and not list(tmp_path.rglob("*.tmp"))
