"""The speed of `english` with word times, on 2 threads: against one Parakeet in transformers, and against the release.

    python benchmarks/english_speed.py CORPORA runs/speed work start hour pairing

CORPORA is as for english.py. Times leave out loading, except under `start`. Ratios are of three rounds.
"""

import random
import subprocess
import sys
from functools import partial
from pathlib import Path

import soundfile

from fairseq_ensemble.data.audio_files import measure_frames
from fairseq_ensemble.ensemble import Result, Word
from fairseq_ensemble.recordings.given_text import timed_text

from english_sets import librispeech, long_recording, manifest
from measuring import describe_processor, print_row, run_parts, seconds_of, spread
from systems import PARAKEET, RELEASE, checkout_of, fastest_in_transformers, run

ROUNDS, UTTERANCES_A_ROUND = 3, 25
english = partial(run, "our words", "english")


def work(corpora: Path, folder: Path) -> None:
    """Each round has other utterances, and another whole interview."""
    utterances = [row.audio for row in librispeech(corpora / "librispeech/LibriSpeech/test-other")]
    step = len(utterances) // UTTERANCES_A_ROUND
    rounds_by_name = {
        "Utterances": [utterances[first::step][:UTTERANCES_A_ROUND] for first in range(ROUNDS)],
        "Interviews": [[row.audio] for row in manifest(corpora / "interviews/test.tsv")[:ROUNDS]],
    }
    peer = partial(run, "transformers", PARAKEET, **fastest_in_transformers(PARAKEET, utterances[::step][:10]))
    systems = english, peer, partial(english, checkout=checkout_of(RELEASE, folder))
    for system in systems[::2]:  # fills the caches. Some of these clips call for Whisper
        system([row.audio for row in manifest(corpora / "accents/dev.tsv")[:12]])
    print(describe_processor(), end="\n\n")
    print_row("Work", "Times real time", "Times Parakeet's speed", f"Times {RELEASE}'s", "Peak MB", header=True)
    for name, rounds in rounds_by_name.items():
        ours, *others = zip(*([system(files) for system in systems] for files in rounds), strict=True)
        speeds = [sum(map(measure_frames, files)) / 100 / one.seconds for files, one in zip(rounds, ours, strict=True)]
        ratios = ([other.seconds / one.seconds for other, one in zip(runs, ours, strict=True)] for runs in others)
        peaks = " / ".join(f"{max(one.megabytes for one in runs):.0f}" for runs in (ours, *others))
        print_row(name, spread(speeds), *map(spread, ratios), peaks)


def start(corpora: Path, _: Path) -> None:
    files = [row.audio for row in librispeech(corpora / "librispeech/LibriSpeech/test-other")]
    file = min(files, key=lambda audio: abs(soundfile.info(audio).duration - 5))
    program = Path(sys.executable).with_name("fairseq-ensemble")
    commands = [sys.executable, "-c", "import torch"], [program, "transcribe", file], [program, "transcribe", "--help"]
    runs = [partial(subprocess.run, words, check=True, capture_output=True) for words in commands]
    times = [list(map(seconds_of, runs)) for _ in range(1 + ROUNDS)][1:]  # the first fills the caches
    print(f"`import torch`: {spread([one[0] for one in times])} s")
    for name, column in (("From the command to the text of a 5 s file", 1), ("--help", 2)):
        print(f"{name}: {spread([one[column] / one[0] for one in times])} times that")


def hour(corpora: Path, folder: Path) -> None:
    """Of LibriSpeech's utterances, joined."""
    print_row("Minutes", "Times real time", "Peak MB", header=True)
    for minutes in (10, 60):
        file, _, spans = long_recording(corpora, minutes, folder)
        timing = english([file])
        print_row(minutes, f"{spans[-1, 1] / timing.seconds:.1f}", f"{timing.megabytes:.0f}")


def pairing(corpora: Path, _: Path) -> None:
    """What `align` does after decoding, on LibriSpeech's words in a random order. A tenth of them are misheard."""
    vocabulary = " ".join(row.text for row in librispeech(corpora / "librispeech/LibriSpeech/test-other")).split()
    draw, runs = random.Random(0), []
    for count in (3000, 30_000):
        typed = draw.choices(vocabulary, k=count)
        heard = [word if draw.random() > 0.1 else draw.choice(vocabulary) for word in typed]
        words = tuple(Word(word, 0.9, 1, index / 2, index / 2 + 0.4) for index, word in enumerate(heard))
        runs.append(partial(timed_text, " ".join(typed), Result(" ".join(heard), 0, words), "talk"))
    ratios = [seconds_of(runs[1]) / seconds_of(runs[0]) for _ in range(ROUNDS)]
    print(f"Ten times the text takes {spread(ratios)} times as long to align")


if __name__ == "__main__":
    run_parts({part.__name__: part for part in (work, start, hour, pairing)}, __doc__)
