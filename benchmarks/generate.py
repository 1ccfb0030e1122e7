"""What `fairseq-generate` gains over stock fairseq, with five members of the thesis's size, at beam 5.

    python benchmarks/generate.py [--rounds 3]

The members are `s2t_transformer`s with random weights, so that stock can run them too. Inputs last 7 s, and every
output has 30 tokens. The times are those that the command prints, which leave out loading.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import fairseq_ensemble

from measuring import describe_processor, print_row, spread

MEMBERS, FRAMES, TOKENS, LENGTH = 5, 700, 10_000, 30
ROWS_BY_BATCH = {1: 6, 16: 16}
OURS = ["--user-dir", fairseq_ensemble.__path__[0], "--task", "ensemble_speech_to_text"]
SYSTEMS = {"stock": ["--task", "speech_to_text"], "float32": OURS, "int8": [*OURS, "--precision", "int8"]}


def fairseq(command: str, *words: object) -> str:
    program = Path(sys.executable).with_name(f"fairseq-{command}")
    finished = subprocess.run([program, *map(str, words), "--cpu"], capture_output=True, text=True, check=False)
    if finished.returncode:
        sys.exit(finished.stderr)
    return finished.stdout + finished.stderr


def write_data(folder: Path) -> None:
    (folder / "dict.txt").write_text("".join(f"{token} 1\n" for token in range(TOKENS)))
    (folder / "config.yaml").write_text("vocab_filename: dict.txt\ninput_feat_per_channel: 80\n")
    rows = []
    for row in range(max(ROWS_BY_BATCH.values())):
        np.save(folder / f"{row}.npy", np.random.default_rng(row).standard_normal((FRAMES, 80), np.float32))
        rows.append(f"{row}\t{folder / f'{row}.npy'}\t{FRAMES}\t1 2 3\n")
    for batch, count in ROWS_BY_BATCH.items():
        (folder / f"batch{batch}.tsv").write_text("id\taudio\tn_frames\ttgt_text\n" + "".join(rows[:count]))
    for subset in ("train", "valid"):
        shutil.copy(folder / "batch1.tsv", folder / f"{subset}.tsv")


def write_members(folder: Path) -> str:
    """One update makes a checkpoint. The others differ a little from it, so that nothing can be shared."""
    flags = "--task speech_to_text --arch s2t_transformer_s --share-decoder-input-output-embed --optimizer sgd --lr 0"
    flags += " --batch-size 1 --max-update 1 --disable-validation --no-epoch-checkpoints --no-save-optimizer-state"
    fairseq("train", folder, "--save-dir", folder, *flags.split())
    state, paths = torch.load(folder / "checkpoint_last.pt", weights_only=False), []
    for member in range(MEMBERS):
        state["model"]["decoder.layer_norm.bias"] += 0.01
        torch.save(state, path := folder / f"member{member}.pt")
        paths.append(str(path))
    return ":".join(paths)


def seconds(folder: Path, members: str, batch: int, flags: list[str]) -> float:
    search = f"--gen-subset batch{batch} --batch-size {batch} --max-tokens 50000 --beam 5 --quiet"
    lengths = ("--min-len", LENGTH, "--max-len-b", LENGTH)
    printed = fairseq("generate", folder, "--path", members, *search.split(), *lengths, *flags)
    tokens, rate = re.search(r"\(([\d,]+) tokens\) in .* ([\d.]+) tokens/s", printed).groups()
    return int(tokens.replace(",", "")) / float(rate)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    print(describe_processor(), end="\n\n")
    with tempfile.TemporaryDirectory() as name:
        write_data(folder := Path(name))
        members = write_members(folder)
        print_row("Batch", "Stock, s an utterance", "Times its speed: float32", "int8", header=True)
        for batch, rows in ROWS_BY_BATCH.items():
            times = [[seconds(folder, members, batch, flags) for flags in SYSTEMS.values()] for _ in range(rounds)]
            stock, *others = np.transpose(times)
            print_row(batch, f"{np.median(stock) / rows:.2f}", *(spread(stock / ours) for ours in others))


if __name__ == "__main__":
    main()
