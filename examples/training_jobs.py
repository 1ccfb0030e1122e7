"""What the recipes share: running our commands, and running trainings side by side with their progress shown."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import fairseq_ensemble
from fairseq_ensemble.cli.main import main

_CONFIGS = Path(__file__).resolve().parent.parent / "configs"
_SECONDS_BETWEEN_REPORTS = 30


@dataclass
class Job:
    folder: Path  # fairseq's --save-dir
    command: list[str]
    updates: int

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint_last.pt"

    @property
    def log(self) -> Path:
        return self.folder / "output.log"

    @property
    def marker(self) -> Path:
        return self.folder / f"finished-{self.updates}"

    def progress(self) -> str:
        seen = re.findall(r'num_updates": "(\d+)"', self.log.read_text())
        return f"{self.folder.name} {int(seen[-1]) / self.updates if seen else 0:.0%}"


def tool(name: str) -> str:
    """A command from the environment that runs this script, whether or not it is activated."""
    return str(Path(sys.executable).with_name(name))


def command(*arguments: object) -> None:
    """Run `fairseq-ensemble`, and stop if it fails."""
    if status := main([str(argument) for argument in arguments]):
        sys.exit(status)


def hydra_job(config: str, folder: Path, updates: int, *overrides: str) -> Job:
    """A training by `fairseq-hydra-train` on a file in configs/. hydra changes folder, so paths must be absolute."""
    paths = {"common.user_dir": Path(fairseq_ensemble.__path__[0])}
    paths |= {"checkpoint.save_dir": folder, "hydra.run.dir": folder}
    words = [tool("fairseq-hydra-train"), "--config-dir", str(_CONFIGS), "--config-name", config]
    words += [f"{key}='{path.resolve()}'" for key, path in paths.items()]
    return Job(folder, [*words, f"optimization.max_update={updates}", *overrides], updates)


def train(jobs: Sequence[Job], at_once: int | None = None) -> None:
    """By default one to a core. Finished jobs are skipped, and fairseq resumes the others."""
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    running: dict[subprocess.Popen, Job] = {}
    waiting = [job for job in jobs if not job.marker.exists()]
    started = reported = time.monotonic()
    try:
        while waiting or running:
            while waiting and len(running) < (at_once or os.cpu_count() or 1):
                job = waiting.pop(0)
                job.folder.mkdir(parents=True, exist_ok=True)
                with job.log.open("a") as log:
                    running[subprocess.Popen(job.command, stdout=log, stderr=log, env=environment)] = job
            time.sleep(1)
            for process in [process for process in running if process.poll() is not None]:
                job = running.pop(process)
                if process.returncode:
                    sys.exit(f"Training failed: {job.log.read_text().splitlines()[-1]}\nThe log is {job.log}")
                job.marker.touch()
            if running and time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
                reported = time.monotonic()
                shares = ", ".join(job.progress() for job in running.values())
                print(f"Training, {(reported - started) / 60:.0f} min: {shares}; {len(waiting)} waiting", flush=True)
    finally:
        for process in running:
            process.terminate()
