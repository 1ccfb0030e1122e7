"""Two ranks as torchrun would start them, but forked from a process that has already imported torch and our code."""

import multiprocessing
import os
import runpy
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from helpers import words_of


def on_two_ranks(module, *arguments, kill_when=None, **environment):
    """Runs `python -m module`, until `kill_when()`. The outputs are those of both ranks, the first's first."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fairseq_ensemble.ensemble", "helpers"])
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "GLOO_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryDirectory() as folder:
        shared = module, words_of(arguments), os.environ | address | environment, Path(folder)
        ranks = [context.Process(target=_run, args=(str(rank), *shared)) for rank in range(2)]
        for rank in ranks:
            rank.start()
        while kill_when and ranks[0].is_alive() and not kill_when():
            ranks[0].join(0.1)
        for rank in ranks if kill_when else ():
            rank.kill()
        for rank in ranks:
            rank.join()
        outputs = ("".join(path.read_text() for path in sorted(Path(folder).glob(f"{stream}-*"))) for stream in (1, 2))
        return subprocess.CompletedProcess(module, max(abs(rank.exitcode) for rank in ranks), *outputs)


def _run(rank, module, words, environment, folder):
    os.environ.update(environment, RANK=rank, LOCAL_RANK=rank, WORLD_SIZE="2")
    for stream in (1, 2):
        os.dup2(os.open(folder / f"{stream}-{rank}", os.O_WRONLY | os.O_CREAT), stream)
    sys.argv = [module, *words]
    runpy.run_module(module, run_name="__main__")
