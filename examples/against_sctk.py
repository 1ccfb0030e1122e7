"""Check a report's error counts, ROVER and significance against NIST's SCTK, which `apt install sctk` gives.

fairseq-ensemble demo --an4 AN4 --output runs/an4-report
python examples/against_sctk.py runs/an4-report/hypotheses/test.jsonl mfcc gammatone group_delay cqt mel
"""

import argparse
import json
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path

from fairseq_ensemble.analysis import METRICS, paired_test
from fairseq_ensemble.analysis.rover import rover

WER = METRICS["wer"]


def sctk(folder: Path, command: str, stdin: str = "") -> str:
    words = ["sctk", *command.split()]
    return subprocess.run(words, cwd=folder, input=stdin, capture_output=True, text=True, check=True).stdout


def sclite(folder: Path, references: Sequence[str], texts: Sequence[str], output: str, title: str = "system") -> str:
    for name, lines in (("ref", references), ("hyp", texts)):
        (folder / name).write_text("".join(f"{text} (all_{row})\n" for row, text in enumerate(lines)))
    return sctk(folder, f"sclite -r ref trn -h hyp trn {title} -i rm -s -f 0 -o {output} stdout")


def their_errors(folder: Path, references: Sequence[str], texts: Sequence[str]) -> int:
    total = re.search(r"\| Sum.*", sclite(folder, references, texts, "rsum"))[0]
    return int(re.findall(r"\d+", total)[-2])


def their_rover(folder: Path, transcripts: Sequence[str]) -> str:
    """It needs times, so each transcript's words are spread over one second."""
    for system, text in enumerate(transcripts):
        words = text.split() or ["@"]  # its word for nothing
        lines = [f"u 1 {place / len(words):.4f} {1 / len(words):.4f} {word} 1\n" for place, word in enumerate(words)]
        (folder / f"{system}.ctm").write_text("".join(lines))
    inputs = " ".join(f"-h {system}.ctm ctm" for system in range(len(transcripts)))
    sctk(folder, f"rover {inputs} -o voted -m meth1 -a 1 -c 0 -s -f 0")
    return " ".join(line.split()[4] for line in (folder / "voted").read_text().splitlines() if line.split()[4] != "@")


def their_p(folder: Path, references: Sequence[str], pair: Sequence[Sequence[str]]) -> float:
    """By the matched-pairs sentence-segment test. It prints no p below 0.001."""
    aligned = "".join(sclite(folder, references, texts, "sgml", f"system{place}") for place, texts in enumerate(pair))
    sctk(folder, "sc_stats -p -t mapsswe -u -n pair", aligned)
    return float(re.search(r"\d\.\d{3}", (folder / "pair.stats.unified").read_text())[0])


def print_checks(folder: Path, references: Sequence[str], systems: Mapping[str, Sequence[str]]) -> None:
    by_row = list(zip(*systems.values(), strict=True))
    voted = {"our ROVER": list(map(rover, by_row)), "its ROVER": [their_rover(folder, row) for row in by_row]}
    counts = {name: WER.statistics(references, texts) for name, texts in {**systems, **voted}.items()}
    print("| System | Our errors | sclite's |\n|---|---|---|")
    for name, texts in {**systems, **voted}.items():
        print(f"| {name} | {counts[name][:, 0].sum():.0f} | {their_errors(folder, references, texts)} |")
    differing = [row for row in zip(by_row, *voted.values(), strict=True) if row[1] != row[2]]
    print(f"\nThe ROVERs differ on {len(differing)} of {len(by_row)} rows.", *differing, sep="\n")
    print("\n| Pair | Our p over utterances | sc_stats's p |\n|---|---|---|")
    for pair, ours in paired_test(WER, counts, list(combinations(systems, 2))).items():
        theirs = their_p(folder, references, [systems[name] for name in pair])
        print(f"| {', '.join(pair)} | {ours.p:.3f} | {theirs:.3f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("hypotheses", type=Path, help="a report's hypotheses/SUBSET.jsonl")
    parser.add_argument("systems", nargs="+", help="the best first")
    arguments = parser.parse_args()
    rows = list(map(json.loads, arguments.hypotheses.read_text().splitlines()))
    systems = {name: [row["hypotheses"][name] for row in rows] for name in arguments.systems}
    with tempfile.TemporaryDirectory() as folder:
        print_checks(Path(folder), [row["reference"] for row in rows], systems)


if __name__ == "__main__":
    main()
