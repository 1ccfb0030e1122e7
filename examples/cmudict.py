"""CMUdict, letters to phonemes: five members of different architectures and sizes, and every combiner.

    python examples/cmudict.py cmudict.dict runs/cmudict

The tokens are phonemes, so the tables' WER is the phoneme error rate. Run it again after a stop and it continues.
"""

import argparse
import json
import subprocess
from pathlib import Path

from fairseq_ensemble import Ensemble, System, build_combiner
from fairseq_ensemble.analysis import METRICS, paired_test
from fairseq_ensemble.combiners import combiner_names
from fairseq_ensemble.support.files import file_stem

from cmudict_data import SOURCE, TARGET, read_pronunciations, write_corpus
from training_jobs import Job, command, tool, train

TRAINING = (
    "--optimizer adam --adam-betas (0.9,0.98) --lr-scheduler polynomial_decay --warmup-updates 200 --clip-norm 1 "
    "--criterion label_smoothed_cross_entropy --label-smoothing 0.1 --dropout 0 --max-tokens 1200 "
    "--num-workers 0 --data-buffer-size 0 --no-epoch-checkpoints --log-format json --log-interval 50"
)
VARIANTS = [
    *(f"decision_template[similarity={kind}]" for kind in ("euclidean", "mahalanobis")),
    *(f"stacking[model={kind}]" for kind in ("network", "random_forest", "gradient_boosting")),
    *(f"mixture_of_experts[loss={kind}]" for kind in ("cooperative", "competitive")),
]


def transformer(encoder_layers: int, decoder_layers: int, width: int, feed_forward: int) -> str:
    sides = "--{0}-embed-dim {1} --{0}-ffn-embed-dim {2} --{0}-attention-heads 4 --{0}-normalize-before"
    shape = " ".join(sides.format(side, width, feed_forward) for side in ("encoder", "decoder"))
    return f"--arch transformer --encoder-layers {encoder_layers} --decoder-layers {decoder_layers} {shape}"


def lstm(embedding: int, encoder: int, decoder: int) -> str:
    return (
        f"--arch lstm --encoder-bidirectional --encoder-embed-dim {embedding} --encoder-hidden-size {encoder} "
        f"--decoder-embed-dim {embedding} --decoder-hidden-size {decoder} --decoder-out-embed-dim {decoder}"
    )


FCONV = (
    "--arch fconv --encoder-embed-dim 64 --decoder-embed-dim 64 --decoder-out-embed-dim 64 "
    "--encoder-layers [(96,3)]*4 --decoder-layers [(96,3)]*3"
)
# name: updates, flags
GOOD = {
    "transformer": (6000, f"{transformer(3, 2, 96, 256)} --lr 0.004"),
    "lstm": (4500, f"{lstm(48, 128, 128)} --lr 0.006"),
    "fconv": (5000, f"{FCONV} --lr 0.003"),
}
SMALL = {
    "small_transformer": (2500, f"{transformer(1, 1, 48, 128)} --lr 0.008"),
    "small_lstm": (2500, f"{lstm(24, 32, 48)} --lr 0.012"),
}
# Stopped long before they can spell, for the safety test.
USELESS = {
    "useless_transformer": (20, f"{transformer(1, 1, 48, 128)} --lr 0.008"),
    "useless_lstm": (20, f"{lstm(24, 32, 48)} --lr 0.012"),
}


def prepare(dictionary: Path, run: Path, stride: int = 1) -> None:
    """One training word in every `stride` is kept."""
    if (run / "data").is_dir():
        return
    write_corpus(read_pronunciations(dictionary), run / "text", stride)
    for stale in (run / "data.partial").glob("*"):
        stale.unlink()
    splits = [f"--{split}pref={run / 'text' / split}" for split in ("train", "valid", "test")]
    subprocess.run(
        [tool("fairseq-preprocess"), "-s", SOURCE, "-t", TARGET, *splits, f"--destdir={run / 'data.partial'}"],
        check=True,
    )
    (run / "data.partial").rename(run / "data")


def training_job(run: Path, name: str, updates: int, flags: str, data: str = "data") -> Job:
    words = [tool("fairseq-train"), str(run / data), "--save-dir", str(run / name), *TRAINING.split(), *flags.split()]
    # The learning rate falls to 0 at the last update, except for runs that stop while it is still warming up.
    return Job(run / name, [*words, f"--max-update={updates}", f"--total-num-update={max(updates, 1000)}"], updates)


def checkpoints(run: Path, names: list[str]) -> str:
    return ":".join(str(run / name / "checkpoint_last.pt") for name in names)


def compare(run: Path, names: list[str], output: str, *flags: str) -> None:
    if not (run / output / "report.html").is_file():
        common = ("--metric", "wer", "--max-len-b", "40", "--max-tokens", "4000", "--output", run / output)
        command("compare", run / "data", "--path", checkpoints(run, names), *common, *flags)


def print_fitted_against_unfitted(report: Path) -> None:
    """The best fitted rule by dev, against the unfitted one that is best on the test set itself."""
    results = json.loads((report / "results.json").read_text())
    rows = results["tests"][0]["rows"]
    fitted = min((row["system"] for row in rows if row["kind"] == "fitted"), key=results["fit_scores"].get)
    unfitted = min((row for row in rows if row["kind"] == "combiner"), key=lambda row: row["scores"]["wer"])["system"]
    records = [json.loads(line) for line in (report / "hypotheses" / "test.jsonl").read_text().splitlines()]
    references = [record["reference"] for record in records]
    texts = {system: [record["hypotheses"][system] for record in records] for system in (fitted, unfitted)}
    statistics = {system: METRICS["wer"].statistics(references, written) for system, written in texts.items()}
    difference = paired_test(METRICS["wer"], statistics, [(fitted, unfitted)]).get((fitted, unfitted), "too few rows")
    print(f"{fitted} against {unfitted}: {difference}")


def print_beam_against_greedy(run: Path) -> None:
    rows = json.loads((run / "report" / "results.json").read_text())["tests"][0]["rows"]
    systems = {row["system"]: System(build_combiner(row["system"])) for row in rows if row["kind"] == "combiner"}
    for row in (row for row in rows if row["kind"] == "fitted"):
        state = run / "report" / "states" / f"{file_stem(row['system'])}.safetensors"
        systems[row["system"]] = System(build_combiner(state=state))
    ensemble = Ensemble.load(checkpoints(run, [*GOOD, *SMALL]), run / "data", beam=1, max_len_b=40)
    greedy = ensemble.decode("test", systems)
    print("\n| Combiner | Greedy | Beam 5 | Change |\n|---|---|---|---|")
    for row in (row for row in rows if row["system"] in systems):
        narrow, wide = 100 * greedy.errors(row["system"]).rate, row["scores"]["wer"]
        print(f"| {row['system']} | {narrow:.2f} | {wide:.2f} | {wide / narrow - 1:+.1%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dictionary", type=Path, help="cmudict.dict, plain or gzipped")
    parser.add_argument("run", type=Path, help="the folder to work in")
    arguments = parser.parse_args()
    run = arguments.run

    prepare(arguments.dictionary, run)
    train([training_job(run, name, *settings) for name, settings in (GOOD | SMALL | USELESS).items()])
    quick = "--no-member-selection"
    compare(run, [*GOOD, *SMALL], "report", quick, "--combiners", ",".join([*combiner_names(), *VARIANTS]))
    print_fitted_against_unfitted(run / "report")
    print_beam_against_greedy(run)
    compare(run, [*GOOD], "report-good", quick, "--combiners", "geometric,log_linear,stacking")
    safe = "weighted,log_linear,stacking,mixture_of_experts,corrected_product"
    compare(run, [*GOOD, *USELESS], "report-useless", quick, "--combiners", safe)


if __name__ == "__main__":
    main()
