"""What greedy decoding could gain if one member drafted several tokens and all verified them in one pass.

    python benchmarks/drafting.py

The trained demo members give how often a draft is accepted. Members of the thesis's size, as in generate.py, give the
times. A pass over k tokens is timed as one step of k rows, and a restart costs nothing, so the gain is a bound.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch

from fairseq_ensemble import Ensemble
from fairseq_ensemble.cli import demo
from fairseq_ensemble.data.vocabulary import EOS

from generate import LENGTH, write_data, write_members
from measuring import best_seconds, describe_processor, print_row

DRAFT_LENGTHS = range(1, 9)


def acceptance() -> float:
    """The share of the ensemble's tokens that its likeliest drafter would have written too."""
    ensemble = Ensemble.load(demo.MEMBERS, beam=1)
    clips = sorted((demo.DEMO_DATA / "clips").glob("*.ogg"))
    texts = [result.text for result in ensemble.transcribe(clips, words=False, vad=False)]
    profile = torch.cat(ensemble.profiles(clips, texts), 1)
    return float((profile.argmax(2) == profile.logsumexp(0).argmax(1)).float().mean(1).max())


def step_seconds(encoded: object, rows: int) -> float:
    def run() -> None:
        decoder = encoded.start(rows)
        for step in range(1, LENGTH + 1):
            decoder.step(torch.full((rows, step), EOS))

    return best_seconds(run, 1) / LENGTH


def main() -> None:
    print(f"{describe_processor()}\n\nA draft's token is accepted {(accepted := acceptance()):.0%} of the time.\n")
    print_row(
        "Precision", "The encoders' share of the time", "Most gain at that rate", "If all were accepted", header=True
    )
    with tempfile.TemporaryDirectory() as name:
        write_data(folder := Path(name))
        members = write_members(folder)
        for precision in ("float32", "int8"):
            engine = Ensemble.load(members, folder, precision=precision, batch_size=1, cpu=True).engine
            encoded = next(engine.batches(engine.subset("batch1"))).encoded
            encoding = best_seconds(lambda engine=engine, encoded=encoded: engine.encode(encoded.sources).start(), 2)
            stepwise, drafting = encoding + LENGTH * step_seconds(encoded, 1), step_seconds(encoded.select([0]), 1)
            rounds = np.array([length * drafting + step_seconds(encoded, length + 1) for length in DRAFT_LENGTHS])
            tokens = ([sum(rate**at for at in range(length + 1)) for length in DRAFT_LENGTHS] for rate in (accepted, 1))
            gains = (stepwise / (encoding + LENGTH * (rounds / a_round).min()) for a_round in tokens)
            print_row(precision, f"{encoding / stepwise:.0%}", *(f"{gain:.2f}" for gain in gains))


if __name__ == "__main__":
    main()
