"""From the AN4 corpus to a table of results: five members, one for each feature, and every combiner.

    python examples/an4.py AN4_FOLDER runs/an4

Every choice is made on dev. Run it again after a stop and it continues.
"""

import argparse
from pathlib import Path

import fairseq_ensemble

from training_jobs import command, hydra_job, train

FEATURES = ("mel", "mfcc", "gammatone", "cqt", "group_delay")
UPDATES = 9000
CTC_SHARES = (0.5, 0.7, 0.3, 0.9)  # a tie goes to the first


def choose_ctc_share(checkpoints: list[Path], data: Path) -> float:
    rates = {}
    for share in CTC_SHARES:
        decoded = fairseq_ensemble.Ensemble.load(checkpoints, data, joint_ctc_weight=share).decode("dev")
        rates[share] = decoded.errors("ensemble").rate
        print(f"Joint CTC weight {share}: the average has {rates[share]:.2%} WER on dev", flush=True)
    return min(rates, key=rates.get)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path, help="AN4, with its etc/ and wav/ folders")
    parser.add_argument("run", type=Path, help="the folder to work in")
    parser.add_argument("--updates", type=int, default=UPDATES, help="of each member (default: %(default)s)")
    arguments = parser.parse_args()
    run, data = arguments.run, arguments.run / "data"

    command("prepare", "an4", arguments.corpus, data)
    jobs = []
    for seed, feature in enumerate(FEATURES, 1):
        overrides = (f"task.data='{data.resolve()}'", f"task.feature={feature}", f"common.seed={seed}")
        jobs.append(hydra_job("an4", run / "training" / feature, arguments.updates, *overrides))
    train(jobs)

    share = choose_ctc_share([job.checkpoint for job in jobs], data)
    members = [run / "members" / f"{feature}.pt" for feature in FEATURES]
    for job, member in zip(jobs, members, strict=True):
        command("average", job.checkpoint, "--strip", "--joint-ctc-weight", share, "--output", member)
    command("compare", data, "--path", ":".join(map(str, members)), "--selectors", "none", "--output", run / "report")


if __name__ == "__main__":
    main()
