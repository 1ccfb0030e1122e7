"""The speed of `english`, with word times, against that in another checkout of this project.

git worktree add ../earlier COMMIT
python benchmarks/versions.py ../earlier LibriSpeech/dev-other
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from measuring import print_row


def seconds_in(checkout: Path, files: list[Path]) -> float:
    """Without loading."""
    command = [sys.executable, checkout / "benchmarks" / "systems.py", "our words", "english", "{}", *files]
    finished = subprocess.run(command, capture_output=True, check=True, env=os.environ | {"PYTHONPATH": str(checkout)})
    return json.loads(finished.stdout)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("audio", type=Path, help="a folder of FLAC files")
    parser.add_argument("--rounds", type=int, default=3, help="each has ten other utterances")
    arguments = parser.parse_args()
    files, ratios = sorted(arguments.audio.rglob("*.flac")), []
    print_row("Round", "There, s", "Here, s", "Times as fast", header=True)
    for number in range(arguments.rounds):
        chosen = files[number :: len(files) // 10][:10]
        there, here = (seconds_in(checkout, chosen) for checkout in (arguments.checkout, Path(__file__).parents[1]))
        ratios.append(there / here)
        print_row(number + 1, f"{there:.1f}", f"{here:.1f}", f"{ratios[-1]:.2f}")
    print_row("Median", "", "", f"{statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main()
