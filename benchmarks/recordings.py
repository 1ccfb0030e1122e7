"""Long recordings: errors when utterances are joined, words hallucinated from noise, and word times.

    pip install pocketsphinx
    python benchmarks/recordings.py CORPORA runs/recordings an4 chapter noise times

CORPORA holds an4, librispeech/LibriSpeech and noise. pocketsphinx is the forced aligner.
"""

import argparse
import re
from collections import Counter
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np

from fairseq_ensemble import Ensemble
from fairseq_ensemble.analysis.error_rates import count_errors
from fairseq_ensemble.analysis.normalizers import build_normalizer
from fairseq_ensemble.cli import demo
from fairseq_ensemble.data.folder import DataFolder
from fairseq_ensemble.ensemble import Result

from english_sets import RATE, Row, joined, librispeech, pause, samples_of
from measuring import print_row
from systems import PAIR, WHISPER

SHIFT_SECONDS, TIMED_UTTERANCES = 1.23, 20


def error_rate(rows: list[Row], texts: list[str], normalizer: str = "english") -> str:
    normalize = build_normalizer(normalizer)
    truth = " ".join(normalize(row.text) for row in rows)
    return f"{100 * count_errors([truth], [' '.join(map(normalize, texts))]).rate:.2f}"


def longest_chapter(corpora: Path) -> list[Row]:
    rows = librispeech(corpora / "librispeech/LibriSpeech/dev-other")
    ((folder, _),) = Counter(Path(row.audio).parent for row in rows).most_common(1)
    return [row for row in rows if Path(row.audio).parent == folder]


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
    ensemble = Ensemble.load("english")
    print_joined("A chapter of dev-other, english", ensemble, longest_chapter(corpora), "english")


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


def forced_starts(rows: list[Row], spans: np.ndarray) -> list[tuple[str, float]]:
    """Less the utterances with a word that its dictionary lacks."""
    from pocketsphinx import Decoder

    decoder, starts = Decoder(samprate=RATE, lm=None, loglevel="FATAL"), []
    for row, (start, _) in zip(rows, spans, strict=True):
        if all(map(decoder.lookup_word, row.text.lower().split())):
            decoder.set_align_text(row.text.lower())
            decoder.start_utt()
            decoder.process_raw((32767 * samples_of(row.audio)).astype(np.int16).tobytes(), full_utt=True)
            decoder.end_utt()
            starts += [
                (segment.word.partition("(")[0], start + segment.start_frame / 100) for segment in decoder.seg() or ()
            ]
    return [word for word in starts if word[0][0].isalpha()]


def starts_of(result: Result) -> list[tuple[str, float]]:
    return [(re.sub(r"[^\w']", "", word.text.lower()), word.start) for word in result.words]


def gaps(first: list[tuple[str, float]], second: list[tuple[str, float]]) -> np.ndarray:
    """For each word that both have, how much later it starts in the second."""
    words = [[word for word, _ in starts] for starts in (first, second)]
    blocks = SequenceMatcher(None, *words, False).get_matching_blocks()
    return np.array([second[b + at][1] - first[a + at][1] for a, b, size in blocks for at in range(size)])


def times(corpora: Path, _: Path) -> None:
    rows = librispeech(corpora / "librispeech/LibriSpeech/test-other")
    rows, ensemble = rows[:: len(rows) // TIMED_UTTERANCES][:TIMED_UTTERANCES], Ensemble.load(PAIR)
    (samples, spans), found = joined(rows, 1), []
    both, forced = [samples, np.concatenate([pause(SHIFT_SECONDS), samples])], forced_starts(rows, spans)
    heads = ("Words", "Outside their utterance", "Moved within 40 ms", "Median error of the start, s")
    print_row("--aligner", *heads, header=True)
    for aligner in ("auto", "attention"):
        plain, moved = ensemble.transcribe(both, RATE, aligner=aligner)
        outside = sum(not ((spans[:, 0] <= word.start) & (word.end <= spans[:, 1])).any() for word in plain.words)
        found.append(starts := starts_of(plain))
        steady = np.abs(gaps(starts, starts_of(moved)) - SHIFT_SECONDS) <= 0.04
        print_row(aligner, len(starts), outside, f"{steady.mean():.1%}", f"{np.median(abs(gaps(forced, starts))):.3f}")
    print(f"\nThe two differ by {np.median(abs(gaps(*found))):.3f} s at the median.")


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (an4, chapter, noise, times)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("run", type=Path, help="the folder to work in")
    parser.add_argument("parts", nargs="+", choices=PARTS)
    arguments = parser.parse_args()
    arguments.run.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts:
        PARTS[part](arguments.corpora, arguments.run)
        print()
