"""Distil three small CMUdict members into a student of the size of one, trained for as many updates.

    python examples/distillation.py cmudict.dict runs/distillation

The tokens are phonemes, so WER is the phoneme error rate. Run it again after a stop and it continues.
"""

import argparse
import json
import re
import statistics
from itertools import pairwise
from pathlib import Path

import fairseq_ensemble
from fairseq_ensemble import Ensemble, System

from cmudict import SMALL, checkpoints, prepare, training_job
from score_table import print_scores
from training_jobs import Job, train

UPDATES, SHAPE = SMALL["small_transformer"]
TEACHERS = {f"teacher{seed}": f"{SHAPE} --seed {seed}" for seed in (1, 2, 3)}
STUDENT = f"{SHAPE} --seed 4"
COMBINER = "geometric"


def student_job(run: Path) -> Job:
    job = training_job(run, "student", UPDATES, f"{STUDENT} --task ensemble_translation")
    job.command += ["--user-dir", fairseq_ensemble.__path__[0], "--criterion", "ensemble_distillation"]
    job.command += ["--teachers", checkpoints(run, [*TEACHERS]), "--combiner", COMBINER]
    job.command += ["--teacher-cache", str(run / "cache")]
    return job


def later_epoch_seconds(job: Job) -> float:
    """The median over the whole epochs after the first, which fills the cache."""
    ends = [float(json.loads(own)["train_wall"]) for own in re.findall(r'{"epoch.*"train_loss.*}', job.log.read_text())]
    return statistics.median(later - earlier for earlier, later in pairwise(ends[:-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dictionary", type=Path, help="cmudict.dict, plain or gzipped")
    parser.add_argument("run", type=Path, help="the folder to work in")
    parser.add_argument("--subset", default="test")
    arguments = parser.parse_args()
    run = arguments.run

    prepare(arguments.dictionary, run)
    alone, student = training_job(run, "untaught", UPDATES, STUDENT), student_job(run)
    train([*(training_job(run, name, UPDATES, flags) for name, flags in TEACHERS.items()), alone])
    train([student])
    print(f"A cached epoch takes {later_epoch_seconds(student) / later_epoch_seconds(alone):.2f} times a plain one.")

    names = [*TEACHERS, "untaught", "student"]
    members = Ensemble.load(checkpoints(run, names), run / "data", combiner=COMBINER, max_len_b=40)
    systems = {name: System(members=[place]) for place, name in enumerate(names)}
    systems["the teachers together"] = System(members.combiner, members=range(len(TEACHERS)))
    decoded = members.decode(arguments.subset, systems)
    print_scores(decoded.references, decoded.hypotheses, [*TEACHERS])


if __name__ == "__main__":
    main()
