"""`compare` on files: how it grows, and what combining finished transcripts gains on rows that it was not tuned on.

    python benchmarks/compare.py CORPORA runs/compare growth consultations confidences

CORPORA is as for english.py, with system-outputs/consultations too: a table for each system, and ref.tsv.
"""

import random
import time
from pathlib import Path

from fairseq_ensemble.analysis.comparison import MBR, ROVER, ROVER_PLUS
from fairseq_ensemble.transcripts import compare_files

from english_sets import english_sets
from measuring import describe_processor, output_and_peak, print_row, run_parts
from systems import GRANITE, PARAKEET, texts_of

COMBINED, TUNED_ON = (ROVER, ROVER_PLUS, MBR), ("day1", "day2")


def cost_of(
    folder: Path, systems: int, utterances: int, words: range, stops_early: bool = False
) -> tuple[float, float]:
    """Seconds and peak MB, from the command to the report. Each system gets about a tenth of the words wrong."""
    choose, vocabulary = random.Random(0), [f"word{number}" for number in range(5000)]
    texts = [choose.choices(vocabulary, k=choose.choice(words)) for _ in range(utterances)]

    def heard(word: str) -> str:
        return word if choose.random() > 0.1 else " ".join(choose.choices(vocabulary, k=choose.choice([0, 1, 1, 1, 2])))

    (folder / "ref").write_text("".join(f"u{row} {' '.join(text)}\n" for row, text in enumerate(texts)))
    for system in range(systems):
        kept = slice(100 if stops_early and not system else None)
        lines = (f"u{row} {' '.join(map(heard, text[kept]))}\n" for row, text in enumerate(texts))
        (folder / f"s{system}").write_text("".join(lines))
    flags = ["--references", "ref", "--hypotheses", *(f"s{system}" for system in range(systems))]
    started, (_, peak) = time.perf_counter(), output_and_peak(["compare", *flags], folder)
    return time.perf_counter() - started, peak


def growth(_: Path, run: Path) -> None:
    print(describe_processor(), end="\n\n")
    print_row("Systems", "Utterances", "Words in each", "Seconds", "Peak MB", header=True)
    short, long = range(5, 36), range(19_000, 19_001)
    for systems, utterances, words in ((5, 300, short), (50, 300, short), (5, 3000, short), (5, 1, long)):
        seconds, peak = cost_of(run, systems, utterances, words, words == long)
        print_row(systems, utterances, f"{words[0]} to {words[-1]}", f"{seconds:.0f}", f"{peak:.0f}")


def print_gains(name: str, references: Path, systems: list[Path], run: Path) -> None:
    (run / "same.txt").write_text("okay,OK\n")
    options = {"normalizer": "english", "equivalents": run / "same.txt", "unmatched": "empty"}
    (test,) = compare_files(references, systems, run / "report", **options).tests
    rates = (f"{test.row(system).scores['wer']:.2f}" for system in (test.best_member, *COMBINED))
    print_row(name, test.words, *rates, test.row(ROVER_PLUS).against_best_member)


def consultations(corpora: Path, run: Path) -> None:
    """ROVER+'s weights were chosen on the first two days."""
    folder = corpora / "system-outputs/consultations"
    lines = (folder / "ref.tsv").read_text().splitlines(keepends=True)
    (held_out := run / "held-out.tsv").write_text("".join(line for line in lines if not line.startswith(TUNED_ON)))
    systems = sorted(set(folder.glob("*.tsv")) - {folder / "ref.tsv"})
    print_row("Systems", "Words", "The best", *COMBINED, "ROVER+ against the best", header=True)
    for name, some in (
        ("All eight", systems),
        ("The first four by name", systems[:4]),
        ("The other four", systems[4:]),
    ):
        print_gains(name, held_out, some, run)


def confidences(corpora: Path, run: Path) -> None:
    """Parakeet and Granite alone on test-other in noise, as plain text and as CTM with times and confidences."""
    sets = english_sets(corpora, run, "test")
    rows = [*sets["White noise, 5 dB"], *sets["Everyday noise, 0 dB"]]
    (references := run / "noisy.txt").write_text("".join(f"u{at} {row.text}\n" for at, row in enumerate(rows)))
    for name, model in (("parakeet", PARAKEET), ("granite", GRANITE)):
        found = texts_of(
            "our words", model, [row.audio for row in rows], run / f"{name}.json", precision="int8", beam=1
        )
        texts = (" ".join([f"u{at}", *(word["text"] for word in words)]) + "\n" for at, words in enumerate(found))
        (run / f"{name}.txt").write_text("".join(texts))
        timed = (
            (at, word["start"], word["end"] - word["start"], word["text"], word["confidence"])
            for at, words in enumerate(found)
            for word in words
        )
        (run / f"{name}.ctm").write_text("".join("u{} 1 {:.2f} {:.2f} {} {:.3f}\n".format(*word) for word in timed))
    print_row("Files", "Words", "The best", *COMBINED, "ROVER+ against the best", header=True)
    for suffix in ("txt", "ctm"):
        print_gains(suffix, references, [run / f"parakeet.{suffix}", run / f"granite.{suffix}"], run)


if __name__ == "__main__":
    run_parts({part.__name__: part for part in (growth, consultations, confidences)}, __doc__)
