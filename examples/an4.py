"""From the AN4 corpus to a table of results: five members, one for each feature, and every combiner.

    python examples/an4.py AN4_FOLDER runs/an4

Every choice is made on dev. Run it again after a stop and it continues.
"""

import argparse
from pathlib import Path

import fairseq_ensemble
from fairseq_ensemble.cli.main import main as fairseq_ensemble_command

from training_jobs import Job, tool, train

FEATURES = ("mel", "mfcc", "gammatone", "cqt", "group_delay")
CONFIGS = Path(__file__).resolve().parent.parent / "configs"
UPDATES = 9000


def training_job(feature: str, seed: int, data: Path, run: Path, updates: int) -> Job:
    folder = run / "training" / feature
    paths = {
        "common.user_dir": fairseq_ensemble.__path__[0],
        "task.data": data,
        "checkpoint.save_dir": folder,
        "hydra.run.dir": folder,
    }
    command = [tool("fairseq-hydra-train"), "--config-dir", str(CONFIGS), "--config-name", "an4"]
    command += [f"{key}='{path}'" for key, path in paths.items()]
    command += [f"task.feature={feature}", f"common.seed={seed}", f"optimization.max_update={updates}"]
    return Job(folder, command, updates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path, help="AN4, with its etc/ and wav/ folders")
    parser.add_argument("run", type=Path, help="the folder to work in")
    parser.add_argument("--updates", type=int, default=UPDATES, help="of each member (default: %(default)s)")
    arguments = parser.parse_args()
    run = arguments.run.resolve()
    data = run / "data"

    if fairseq_ensemble_command(["prepare", "an4", str(arguments.corpus), str(data)]):
        raise SystemExit(1)
    jobs = [training_job(feature, seed, data, run, arguments.updates) for seed, feature in enumerate(FEATURES, 1)]
    train(jobs)


if __name__ == "__main__":
    main()
