"""The thesis's experiment on LibriSpeech: five features by two vocabularies, from the corpus to the reports.

    python examples/librispeech.py LibriSpeech runs/librispeech

Run it again after a stop and it continues. Arguments such as optimization.lr=[0.001] go to every training.
"""

import argparse
import json
import os
from pathlib import Path

import torch
from matplotlib.figure import Figure

from training_jobs import Job, command, hydra_job, train

FEATURES = ("mel", "mfcc", "gammatone", "cqt", "group_delay")
FIXED_RULES = "geometric,harmonic,max"
# The thesis's member sets: vocabulary, members and combiners.
EXPERIMENTS = {
    "unigram-fixed": ("unigram", ("mel", "mfcc", "cqt"), FIXED_RULES),
    "unigram-weighted": ("unigram", FEATURES, "weighted[signed=true],weighted"),
    "characters": ("char", FEATURES[:4], f"{FIXED_RULES},borda,weighted,decision_template"),
}
VOCABULARIES = ("unigram", "char")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("run", type=Path, help="the folder to work in")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="for fairseq-hydra-train")
    parser.add_argument("--train", default="train-clean-100,train-clean-360,train-other-500")
    parser.add_argument("--fit", default="dev-clean", help="validates the training, and fits the combiners")
    parser.add_argument("--test", default="dev-other,test-clean,test-other")
    parser.add_argument("--updates", type=int, default=150_000)
    parser.add_argument("--average", type=int, default=10, metavar="N", help="average the last N epochs")
    parser.add_argument(
        "--max-len-b", default="200", help="as in fairseq-generate; lower it for barely trained members"
    )
    return parser.parse_intermixed_args()


def training_job(arguments: argparse.Namespace, vocabulary: str, feature: str) -> Job:
    gpus = torch.cuda.device_count()
    overrides = [
        f"feature={feature}",
        f"vocabulary={vocabulary}",
        f"+task.feature_cache='{(arguments.run / 'feature-cache').resolve()}'",  # shared by the vocabularies
        f"dataset.train_subset='{arguments.train}'",
        f"dataset.valid_subset={arguments.fit}",
        f"optimization.update_freq=[{max(1, 8 // max(1, gpus))}]",
        f"checkpoint.keep_last_epochs={arguments.average}",
        f"common.fp16={gpus > 0}",
    ]
    folder = arguments.run / "training" / vocabulary / feature
    return hydra_job("librispeech", folder, arguments.updates, *overrides, *arguments.overrides)


def logged_losses(log: Path, key: str) -> dict[int, float]:
    """The values of `key` by update, from fairseq's JSON log. A resumed run's replace the ones that it repeats."""
    lines = (line[line.index('{"epoch"') :] for line in log.read_text().splitlines() if f'"{key}_loss"' in line)
    return {int(entry[f"{key}_num_updates"]): float(entry[f"{key}_loss"]) for entry in map(json.loads, lines)}


def draw_training_curves(jobs: dict[tuple[str, str], Job], valid_subset: str, path: Path) -> None:
    figure = Figure((9, 3.6), layout="constrained")
    for axes, vocabulary in zip(figure.subplots(1, 2), VOCABULARIES, strict=True):
        for colour, feature in enumerate(FEATURES):
            for key, style, label in (("train", ".-", feature), (valid_subset, "x--", None)):
                losses = logged_losses(jobs[vocabulary, feature].log, key)
                axes.plot(list(losses), list(losses.values()), style, color=f"C{colour}", label=label)
        axes.set(
            title=f"{vocabulary}: training, and {valid_subset} (crosses)",
            xlabel="Updates",
            ylabel="Loss, bits per token",
            xlim=(0, 1.05 * jobs[vocabulary, FEATURES[0]].updates),
        )
    axes.legend(frameon=False)
    figure.savefig(path, dpi=120)


def main() -> None:
    arguments = parse_arguments()
    run = arguments.run
    subsets = ",".join(dict.fromkeys(f"{arguments.train},{arguments.fit},{arguments.test}".split(",")))
    os.environ["LIBRISPEECH_DATA"] = str((run / "data").resolve())
    for vocabulary in VOCABULARIES:
        folder = run / "data" / vocabulary
        command("prepare", "librispeech", arguments.corpus, folder, "--vocab-type", vocabulary, "--subsets", subsets)

    jobs = {
        (vocabulary, feature): training_job(arguments, vocabulary, feature)
        for vocabulary in VOCABULARIES
        for feature in FEATURES
    }
    # On GPUs each training takes them all.
    train(list(jobs.values()), at_once=1 if torch.cuda.is_available() else None)
    draw_training_curves(jobs, arguments.fit, run / "training-curves.png")
    members = {key: run / "members" / key[0] / f"{key[1]}.pt" for key in jobs}
    for key, job in jobs.items():
        if not members[key].is_file() or members[key].stat().st_mtime < job.marker.stat().st_mtime:
            # fairseq has kept only the last epochs. A run that ends within its first has none.
            epochs = len(list(job.folder.glob("checkpoint[0-9]*.pt")))
            inputs = (job.folder, "--last", epochs) if epochs else (job.checkpoint,)
            command("average", *inputs, "--strip", "--output", members[key])

    for name, (vocabulary, features, combiners) in EXPERIMENTS.items():
        command(
            *("compare", run / "data" / vocabulary, "--path", ":".join(str(members[vocabulary, f]) for f in features)),
            *("--fit-subset", arguments.fit, "--gen-subset", arguments.test, "--combiners", combiners),
            *("--beam", 1, "--max-len-b", arguments.max_len_b, "--output", run / "reports" / name),
        )


if __name__ == "__main__":
    main()
