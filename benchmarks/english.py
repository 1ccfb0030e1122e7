"""The errors of the `english` ensemble, faster-whisper and Parakeet alone, and how well its confidence finds them.

    pip install faster-whisper
    python benchmarks/english.py CORPORA runs/peers

CORPORA holds librispeech/LibriSpeech, common-voice/en and noise. A stopped run resumes.
"""

import argparse
from pathlib import Path

import numpy as np

from fairseq_ensemble import Ensemble
from fairseq_ensemble.analysis.normalizers import build_normalizer
from fairseq_ensemble.engine.words import wrong_words
from fairseq_ensemble.files import file_stem

from english_sets import Row, error_rates, test_sets
from measuring import print_row
from systems import WHISPER, converted, texts_of

PARAKEET = "nvidia/parakeet-ctc-0.6b"


def text_of(words: list[dict]) -> str:
    return " ".join(word["text"] for word in words)


def print_confidence(rows: list[Row], transcripts: list[list[dict]]) -> None:
    """Whisper rates the same words, so that both are looking for the same errors."""
    normalize = build_normalizer("english")
    found = [(row, words) for row, words in zip(rows, transcripts, strict=True) if words]
    is_wrong = np.concatenate([wrong_words(row.text, text_of(words).split(), normalize) for row, words in found])
    alone = Ensemble.load(WHISPER, precision="int8").score(
        [row.audio for row, _ in found], [text_of(words) for _, words in found]
    )
    raters = {
        "english": [word["confidence"] for _, words in found for word in words],
        "Whisper's own probability": [word.confidence for result in alone for word in result.words],
    }
    print(f"\n{is_wrong.sum()} of {len(is_wrong)} words are wrong, so {1 - is_wrong.mean():.1%} are right.\n")
    print_row("Confidence", "Wrong words in the lowest tenth", "Mean", header=True)
    for name, confidence in raters.items():
        assert len(confidence) == len(is_wrong)
        lowest = np.argsort(confidence)[: len(confidence) // 10]
        print_row(name, f"{is_wrong[lowest].sum() / is_wrong.sum():.0%}", f"{np.mean(confidence):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("run", type=Path, help="the folder to work in")
    arguments = parser.parse_args()
    sets, peer, words = test_sets(arguments.corpora, arguments.run), converted(WHISPER, arguments.run), {}
    print_row(
        "Data",
        "Rows",
        "Speakers",
        "faster-whisper",
        "english",
        "Difference",
        "Relative",
        "Parakeet",
        "Difference",
        header=True,
    )
    for name, rows in sets.items():
        files, saved = [row.audio for row in rows], arguments.run / file_stem(name)
        words[name] = texts_of("our words", "english", files, saved / "english.json")
        texts = list(map(text_of, words[name]))
        rates = error_rates(rows, texts_of("peer", peer, files, saved / "peer.json"), texts)
        alone = texts_of("ours", PARAKEET, files, saved / "parakeet.json", precision="int8")
        parakeet, _, difference, _ = error_rates(rows, alone, texts)
        print_row(name, len(rows), len({row.speaker for row in rows}), *rates, parakeet, difference)
    print_confidence(sets["test-other"], words["test-other"])


if __name__ == "__main__":
    main()
