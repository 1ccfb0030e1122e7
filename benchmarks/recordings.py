"""Long recordings: errors when utterances are joined, and words hallucinated from noise.

    python benchmarks/recordings.py CORPORA runs/recordings an4 chapter noise

CORPORA holds an4, librispeech/LibriSpeech and noise.
"""

from pathlib import Path

import numpy as np

from fairseq_ensemble import Ensemble
from fairseq_ensemble.analysis.error_rates import count_errors
from fairseq_ensemble.analysis.normalizers import build_normalizer
from fairseq_ensemble.cli import demo
from fairseq_ensemble.data.folder import DataFolder

from english_sets import RATE, Row, joined, longest_chapter, samples_of
from measuring import print_row, run_parts
from systems import WHISPER


def error_rate(rows: list[Row], texts: list[str], normalizer: str = "english") -> str:
    normalize = build_normalizer(normalizer)
    truth = " ".join(normalize(row.text) for row in rows)
    return f"{100 * count_errors([truth], [' '.join(map(normalize, texts))]).rate:.2f}"


def print_joined(name: str, ensemble: Ensemble, rows: list[Row], normalizer: str) -> None:
    ways = [[samples_of(row.audio) for row in rows], [joined(rows, 0)[0]], [joined(rows, 1)[0]]]
    texts = [[result.text for result in ensemble.transcribe(way, RATE, words=False)] for way in ways]
    print_row("WER", "Minutes", "One by one", "Joined", "Joined with pauses of 1 s", header=True)
    print_row(name, f"{len(ways[1][0]) / RATE / 60:.0f}", *(error_rate(rows, written, normalizer) for written in texts))


def an4(corpora: Path, folder: Path) -> None:
    data = DataFolder(demo.write_an4_manifests(corpora / "an4", folder / "an4"))
    rows = [Row(utterance.audio, utterance.text, utterance.speaker) for utterance in data.utterances("test")]
    print_joined("AN4's test set, the demo's members", Ensemble.load(demo.MEMBERS), rows, "none")


def chapter(corpora: Path, _: Path) -> None:
    print_joined("A chapter of dev-other, by english", Ensemble.load("english"), longest_chapter(corpora), "english")


def noise(corpora: Path, _: Path) -> None:
    clips, rows = list(map(samples_of, sorted((corpora / "noise").glob("*.ogg")))), longest_chapter(corpora)[:4]
    before, after = joined(rows[:2], 0)[0], joined(rows[2:], 0)[0]
    minute = np.concatenate(clips[::2])[: 60 * RATE]
    speech = np.concatenate([before, after])
    mixed = [np.zeros(30 * RATE), np.concatenate([before, minute, after]), speech, speech / 100]
    heads = (f"Words on {len(clips)} noises", "On silence", "In a minute of noise amid speech", "WER", "At -40 dB")
    print_row("Members", *heads, header=True)
    for name, flags in (("english", {}), (WHISPER, {"precision": "int8"})):
        *noises, silence, interrupted, loud, quiet = Ensemble.load(name, **flags).transcribe([*clips, *mixed], RATE)
        hallucinated = sum(0 < (word.start + word.end) / 2 - len(before) / RATE < 60 for word in interrupted.words)
        counts = (sum(len(result.words) for result in noises), len(silence.words), hallucinated)
        print_row(name, *counts, error_rate(rows, [loud.text]), error_rate(rows, [quiet.text]))


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (an4, chapter, noise)}
    run_parts(PARTS, __doc__)
