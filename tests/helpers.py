"""Running fairseq's commands inside the test process, which saves starting Python and torch each time."""

import contextlib
import importlib
import io
import math
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import fairseq_ensemble
from fairseq_ensemble.cli import demo
from fairseq_ensemble.cli.main import main
from fairseq_ensemble.members import Location
from fairseq_ensemble.support.fairseq_extra import has_fairseq

ROOT = Path(__file__).parent.parent
USER_DIR = fairseq_ensemble.__path__[0]
CLIPS = demo.DEMO_DATA / "clips"
MEMBERS = [Location(name).path for name in demo.MEMBERS]
SPEECH = ["--user-dir", USER_DIR, "--task", "ensemble_speech_to_text"]
TINY = (*SPEECH, "--valid-subset dev --batch-size 6 --arch asr_transformer_tiny --encoder-layers 1")
TRANSLATION = ["--user-dir", USER_DIR, "--task", "ensemble_translation"]
TWO_RANKS = "--nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"

TRANSFORMER = (
    "--arch transformer --encoder-layers 1 --decoder-layers 2 --encoder-embed-dim 32 --decoder-embed-dim 32 "
    "--encoder-ffn-embed-dim 48 --decoder-ffn-embed-dim 48 --encoder-attention-heads 2 --decoder-attention-heads 2"
)
TEXT_ARCHITECTURES = {
    "post_norm": TRANSFORMER,
    "post_norm_twin": f"{TRANSFORMER} --seed 2",
    "pre_norm": f"{TRANSFORMER} --encoder-normalize-before --decoder-normalize-before --activation-fn gelu "
    "--encoder-learned-pos --decoder-learned-pos --layernorm-embedding --share-decoder-input-output-embed",
    "lstm": "--arch lstm --encoder-embed-dim 24 --encoder-hidden-size 32 --decoder-embed-dim 24 "
    "--decoder-hidden-size 32 --decoder-out-embed-dim 24 --lr 0.02",
    "fconv": "--arch fconv --encoder-embed-dim 24 --decoder-embed-dim 24 --decoder-out-embed-dim 24 "
    "--encoder-layers [(24,3)] --decoder-layers [(24,3)]",
}
STOCK_SPEECH = (
    "--arch s2t_transformer --encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 32 --encoder-ffn-embed-dim 48 "
    "--encoder-attention-heads 2 --decoder-attention-heads 2 --conv-channels 32"
)


def joined(paths):
    return ":".join(map(str, paths))


def words_of(arguments):
    """Strings are split at spaces, a list gives its items as they are, and anything else is one argument."""
    split = (
        item.split() if isinstance(item, str) else item if isinstance(item, list) else [item] for item in arguments
    )
    return [str(word) for words in split for word in words]


def fairseq(command, *arguments):
    if not has_fairseq():
        pytest.skip("fairseq is not installed")
    output = io.StringIO()
    module = importlib.import_module(f"fairseq_cli.{command}")
    with mock.patch.object(sys, "argv", [command, *words_of(arguments)]), contextlib.redirect_stdout(output):
        module.cli_main()
    return output.getvalue()


def ours(*arguments):
    """Run `fairseq-ensemble`, and return its output."""
    output = io.StringIO()
    with contextlib.redirect_stdout(output):
        assert main(words_of(arguments)) == 0
    return output.getvalue()


def run_installed(command, *arguments, **options):
    """A real process, for what only a fresh interpreter shows."""
    program = Path(sys.executable).with_name(command)
    return subprocess.run([program, *words_of(arguments)], capture_output=True, text=True, check=False, **options)


def train(data, folder, updates, *arguments):
    fairseq(
        "train",
        *(data, "--save-dir", folder, "--max-update", updates, "--optimizer adam --lr 0.005 --cpu --num-workers 0"),
        "--data-buffer-size 0 --no-epoch-checkpoints --save-interval 1000 --disable-validation --log-format none",
        *arguments,
    )
    return folder / "checkpoint_last.pt"


@dataclass
class Generated:
    """`fairseq-generate`'s output. Each field maps a sentence to its n-best list; scores are natural logs."""

    tokens: dict = field(default_factory=dict)
    texts: dict = field(default_factory=dict)
    scores: dict = field(default_factory=dict)
    token_scores: dict = field(default_factory=dict)
    alignments: dict = field(default_factory=dict)
    summary: str = ""

    @classmethod
    def parse(cls, output):
        found = cls()
        for line in output.splitlines():
            head, *cells = line.split("\t")
            kind, _, number = head.partition("-")
            if line.startswith("Generate "):
                found.summary = line
            elif kind == "H":
                found.tokens.setdefault(int(number), []).append(cells[1])
                found.scores.setdefault(int(number), []).append(float(cells[0]) * math.log(2))
            elif kind == "D":
                found.texts.setdefault(int(number), []).append(cells[1])
            elif kind == "P":
                found.token_scores.setdefault(int(number), []).append(np.array(cells[0].split(), float) * math.log(2))
            elif kind == "A":
                found.alignments.setdefault(int(number), []).append(cells[0])
        return found

    @property
    def best(self):
        return [self.texts[sentence][0] for sentence in sorted(self.texts)]

    def assert_equals(self, other):
        assert self.tokens and self.tokens == other.tokens
        for sentence, scores in self.scores.items():
            assert scores == pytest.approx(other.scores[sentence], abs=1e-4)
            for actual, expected in zip(self.token_scores[sentence], other.token_scores[sentence], strict=True):
                assert actual == pytest.approx(expected, abs=5e-4)  # printed with four decimals


def generate(data, paths, *arguments):
    return Generated.parse(fairseq("generate", data, "--path", [joined(paths)], "--cpu --num-workers 0", *arguments))


def interactive(data, paths, lines, folder, *arguments):
    (folder / "input.txt").write_text("".join(f"{line}\n" for line in lines))
    arguments = ("--path", [joined(paths)], "--cpu --input", folder / "input.txt", *arguments)
    return Generated.parse(fairseq("interactive", data, *arguments))


def write_table(path, *rows):
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    return path


def clip_rows(subset="test"):
    """The id, the audio path and the text of each demo clip."""
    rows = [line.split("\t") for line in (CLIPS / f"{subset}.tsv").read_text().splitlines()[1:]]
    return [(name, CLIPS / audio, text) for name, audio, text, _ in rows]
