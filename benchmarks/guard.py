"""Whether `english` makes more errors here than in an earlier commit, on a fixed sample of the dev sets.

    python benchmarks/guard.py CORPORA runs/guard

It prints the errors of both and every word that changed, and fails if the errors rose by more than 2%. int8 results
vary between processors, so the earlier commit runs on this one, once; its texts are then kept in the run's folder.
"""

import argparse
import difflib
import json
import subprocess
import sys
from pathlib import Path

from fairseq_ensemble.analysis import count_errors
from fairseq_ensemble.support.files import digest

import systems
from english_sets import Row, english_normalizer, english_sets
from measuring import describe_processor, print_row
from systems import RELEASE, ROOT, checkout_of

MOST_RISE = 0.02
CONTEXT_WORDS = 3
# About 25 minutes of speech, which takes 2 cores about 6 minutes.
SAMPLE = {
    "Interviews": slice(1),
    "Accents": slice(None),
    "dev-other": slice(1, None, 9),
    "White noise, 5 dB": slice(None, None, 3),
    "Meetings": slice(None),
}


def transcribe(checkout: Path, rows: list[Row]) -> list[str]:
    """`english`'s texts, by the code of a checkout."""
    return systems.run("ours", "english", [row.audio for row in rows], checkout).texts


def baseline_texts(commit: str, rows: list[Row], run: Path) -> list[str]:
    commit = subprocess.check_output(["git", "rev-parse", commit], cwd=ROOT, text=True).strip()
    saved = run / f"{digest(commit, describe_processor(), rows)}.json"
    if not saved.exists():
        saved.write_text(json.dumps(transcribe(checkout_of(commit, run), rows)))
    return json.loads(saved.read_text())


def print_changes(row: Row, before: str, after: str) -> None:
    """Each changed passage as written, since case and punctuation matter to readers and not to the error rate."""
    old, new = before.split(), after.split()
    for kind, start, stop, new_start, new_stop in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        if kind != "equal":
            left, right = old[max(0, start - CONTEXT_WORDS) : start], old[stop : stop + CONTEXT_WORDS]
            change = f"[{' '.join(old[start:stop])} -> {' '.join(new[new_start:new_stop])}]"
            print(f"{Path(row.audio).stem}: {' '.join([*left, change, *right])}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("run", type=Path, help="the folder to work in")
    parser.add_argument("--baseline", default=RELEASE, metavar="COMMIT", help=f"default: {RELEASE}, the last release")
    arguments = parser.parse_args()
    arguments.run.mkdir(parents=True, exist_ok=True)
    sets = english_sets(arguments.corpora, arguments.run, "dev")
    named_rows = [(name, row) for name, part in SAMPLE.items() for row in sets[name][part]]
    rows = [row for _, row in named_rows]
    before, after = baseline_texts(arguments.baseline, rows, arguments.run), transcribe(ROOT, rows)
    for row, old, new in zip(rows, before, after, strict=True):
        print_changes(row, old, new)

    normalize = english_normalizer()
    references = [normalize(row.text) for row in rows]
    old_counts, new_counts = (count_errors(references, list(map(normalize, texts))) for texts in (before, after))
    print(f"\n{describe_processor()}\n")
    print_row("Data", "Words", f"Errors in {arguments.baseline}", "Errors here", header=True)
    for name in (*SAMPLE, "All"):
        chosen = [name in (of_row, "All") for of_row, _ in named_rows]
        print_row(
            name, *(column[chosen].sum() for column in (old_counts.lengths, old_counts.errors, new_counts.errors))
        )
    rise = new_counts.errors.sum() / old_counts.errors.sum() - 1
    print(f"\nErrors: {rise:+.1%}")
    if rise > MOST_RISE:
        sys.exit(f"That is more than the {MOST_RISE:.0%} that is allowed.")


if __name__ == "__main__":
    main()
