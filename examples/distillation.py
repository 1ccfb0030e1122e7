"""Distil three small CMUdict members into students of the size of one, trained for as many updates.

    python examples/distillation.py cmudict.dict runs/distillation

The teachers learn from a tenth of the training words. Students learn their distributions on those words, their labels
for other spellings too, or both. The tokens are phonemes, so WER is the phoneme error rate. A stopped run resumes.
"""

import argparse
import json
import re
from pathlib import Path

import fairseq_ensemble
from fairseq_ensemble import Ensemble, System

from cmudict import SMALL, checkpoints, prepare, training_job
from cmudict_data import read_pronunciations, split_of
from score_table import print_scores
from training_jobs import Job, command, train

UPDATES, SHAPE = SMALL["small_transformer"]
TEACHERS = {f"teacher{seed}": f"{SHAPE} --seed {seed}" for seed in (1, 2, 3)}
STUDENT = f"{SHAPE} --seed 4"
COMBINER = "geometric"
LABELLED_STRIDE, SPELLING_STRIDE = 10, 2  # one training word in so many has its phonemes, and its spelling


def taught_job(run: Path, name: str, data: str, flags: str = "") -> Job:
    job = training_job(run, name, UPDATES, f"{STUDENT} --task ensemble_translation {flags}", data)
    job.command += ["--user-dir", fairseq_ensemble.__path__[0], "--criterion", "ensemble_distillation"]
    job.command += ["--teachers", checkpoints(run, [*TEACHERS]), "--combiner", COMBINER]
    job.command += ["--teacher-cache", str(run / "cache")]
    return job


def label_spellings(dictionary: Path, run: Path) -> None:
    """Every label is kept: the words on which the teachers differ are those with most to teach."""
    words = [word for word in read_pronunciations(dictionary) if split_of(word) == "train"][::SPELLING_STRIDE]
    (run / "spellings.txt").write_text("".join(" ".join(word) + "\n" for word in words))
    teachers = ["--path", checkpoints(run, [*TEACHERS]), "--data", run / "data", "--combiner", COMBINER]
    search = ["--beam", 1, "--max-len-b", 40, "--min-agreement", 0]
    command("label", run / "spellings.txt", "--output", run / "labelled", *teachers, *search)


def later_epoch_seconds(job: Job) -> float:
    """The mean over the whole epochs after the first, which fills the cache."""
    ends = [
        float(json.loads(line)["train_wall"]) for line in re.findall(r'{"epoch.*"train_loss.*}', job.log.read_text())
    ]
    return (ends[-2] - ends[0]) / (len(ends) - 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dictionary", type=Path, help="cmudict.dict, plain or gzipped")
    parser.add_argument("run", type=Path, help="the folder to work in")
    parser.add_argument("--subset", default="test")
    arguments = parser.parse_args()
    run = arguments.run

    prepare(arguments.dictionary, run, LABELLED_STRIDE)
    train([training_job(run, name, UPDATES, flags) for name, flags in TEACHERS.items()])
    alone, taught = training_job(run, "untaught", UPDATES, STUDENT), taught_job(run, "token-level", "data")
    train([alone, taught], at_once=2)  # side by side, so that their times compare
    print(f"A cached epoch takes {later_epoch_seconds(taught) / later_epoch_seconds(alone):.2f} times a plain one.")
    label_spellings(arguments.dictionary, run)
    both = taught_job(run, "both", "labelled", "--teacher-weight 1 --distillation-temperature 0.6")  # chosen on dev
    train([training_job(run, "sequence-level", UPDATES, STUDENT, "labelled"), both])

    names = [*TEACHERS, "untaught", "token-level", "sequence-level", "both"]
    members = Ensemble.load(checkpoints(run, names), run / "data", combiner=COMBINER, max_len_b=40)
    systems = {name: System(members=[place]) for place, name in enumerate(names)}
    systems["the teachers together"] = System(members.combiner, members=range(len(TEACHERS)))
    decoded = members.decode(arguments.subset, systems)
    print_scores(decoded.references, decoded.hypotheses, [*TEACHERS])


if __name__ == "__main__":
    main()
