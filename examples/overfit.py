"""A check to run before a long training: can the model learn a few utterances by heart?

    python examples/overfit.py runs/librispeech/data/unigram train-clean-100 runs/overfit

It trains on the subset's shortest utterances, and decodes those same ones. The WER should be near 0.
"""

import argparse
import shutil
from pathlib import Path

import fairseq_ensemble
from fairseq_ensemble.data.folder import DataFolder
from fairseq_ensemble.data.manifest import format_manifest
from fairseq_ensemble.support.files import OutputFile

from training_jobs import Job, command, tool, train

TRAINING = (
    "--task ensemble_speech_to_text --spec-augment none --dropout 0 --attention-dropout 0 --activation-dropout 0 "
    "--optimizer adam --lr 0.001 --lr-scheduler inverse_sqrt --warmup-updates 30 --clip-norm 5 --batch-size 8 "
    "--valid-subset train --disable-validation --save-interval 100000 --no-epoch-checkpoints --num-workers 0 "
    "--log-format json --distributed-world-size 1"
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder from `fairseq-ensemble prepare`")
    parser.add_argument("subset")
    parser.add_argument("run", type=Path, help="the folder to work in")
    parser.add_argument("--arch", default="asr_transformer")
    parser.add_argument("--utterances", type=int, default=4)
    parser.add_argument("--updates", type=int, default=250)
    arguments = parser.parse_args()

    run = arguments.run
    run.mkdir(parents=True, exist_ok=True)
    for name in ("config.yaml", "dict.txt", "sentencepiece.model"):
        shutil.copy(arguments.data / name, run)
    utterances = DataFolder(arguments.data).utterances(arguments.subset, trusted_frames=6000)
    shortest = sorted(utterances, key=lambda utterance: utterance.frames)[: arguments.utterances]
    OutputFile(run / "train.tsv", "overfit").write(format_manifest(shortest))

    words = [tool("fairseq-train"), str(run), "--user-dir", fairseq_ensemble.__path__[0], *TRAINING.split()]
    words += ["--arch", arguments.arch, "--save-dir", str(run), f"--max-update={arguments.updates}"]
    job = Job(run, words, arguments.updates)
    train([job])
    # fairseq's own search stops once `beam` hypotheses have ended, even if a far likelier one is still growing.
    decoding = ("--gen-subset", "train", "--beam-stop", "exact", "--output", run / "decoded.jsonl")
    command("decode", run, "--path", job.checkpoint, *decoding)


if __name__ == "__main__":
    main()
