"""Five ways to make three members differ, on AN4, with one short training budget for every member.

python examples/an4_diversity.py AN4_FOLDER runs/an4-diversity
"""

import argparse
from pathlib import Path

from fairseq_ensemble import Ensemble
from fairseq_ensemble.analysis import METRICS, paired_test
from fairseq_ensemble.training.resampling import Boosting

from training_jobs import Job, command, hydra_job, train

SEEDS = (1, 2, 3)
# Runs this short need no regularising, and learn faster without it.
SHORT = ("task.spec_augment=none", "+model.dropout=0", "dataset.max_tokens=2000", "lr_scheduler.warmup_updates=100")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--updates", type=int, default=1500)
    arguments = parser.parse_args()
    run, data = arguments.run.resolve(), arguments.run.resolve() / "data"
    command("prepare", "an4", arguments.corpus, data)

    def job(name: str, seed: int, *overrides: str) -> Job:
        return hydra_job(
            "an4", run / name, arguments.updates, f"task.data='{data}'", f"common.seed={seed}", *SHORT, *overrides
        )

    first = job("seed1", 1)
    ensembles = {
        "seed": [first, *(job(f"seed{seed}", seed) for seed in SEEDS[1:])],
        "feature": [first, job("mfcc", 2, "task.feature=mfcc"), job("cqt", 3, "task.feature=cqt")],
        "bagging": [job(f"bag{seed}", seed, "+task.bagging=true") for seed in SEEDS],
        "subspace": [job(f"subspace{seed}", seed, "+task.subspace_bins=40") for seed in SEEDS],
        "boosting": [first],
    }
    waiting = list({job.folder: job for jobs in ensembles.values() for job in jobs}.values())
    # Each boosting round needs the one before, so the other trainings run beside them.
    rounds, earlier = ensembles["boosting"], ()
    for number in SEEDS:
        train([rounds[-1], *waiting[1 + 3 * (number - 1) : 1 + 3 * number]])
        weights = run / f"round{number}.json"
        command("boost", data, "--path", rounds[-1].checkpoint, "--beam", 1, *earlier, "--output", weights)
        if number == len(SEEDS) or Boosting.read(weights).finished:
            break
        rounds.append(job(f"boost{number + 1}", number + 1, f"+task.boosting_weights='{weights}'"))
        earlier = ("--boosting-weights", weights)
    train(waiting)
    if len(rounds) == 1:
        print("Boosting has no row, because it stopped after one member.")
        del ensembles["boosting"]

    rows, statistics = {}, {}
    for name, jobs in ensembles.items():
        given = {"combiner_weights": Boosting.read(weights).member_weights} if name == "boosting" else {}
        ensemble = Ensemble.load([job.checkpoint for job in jobs], data, **given)
        test = ensemble.compare("dev", "test", run / "reports" / name, combiners=[], select_members=False).tests[0]
        decoded = ensemble.decode("test")
        statistics[name] = METRICS["wer"].statistics(decoded.references, decoded.hypotheses["ensemble"])
        members = ", ".join(f"{row.scores['wer']:.1f}" for row in test.rows if row.kind == "member")
        yule_q = "undefined" if test.diversity.yule_q is None else f"{test.diversity.yule_q:.3f}"
        rows[name] = f"{test.diversity.disagreement:.3f} | {yule_q} | {members}"
    differences = paired_test(METRICS["wer"], statistics, [(name, "seed") for name in rows])
    print(
        "\n| Members differ by | Disagreement | Yule's Q | Members' WER | Ensemble's WER | Against seeds |\n"
        + "|---" * 6
        + "|"
    )
    for name, row in rows.items():
        print(f"| {name} | {row} | {METRICS['wer'].score(statistics[name]):.1f} | {differences[name, 'seed']} |")


if __name__ == "__main__":
    main()
