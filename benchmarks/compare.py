"""The time of `compare` on five systems' files, from the command to the report.

python benchmarks/compare.py
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def seconds_for(utterances: int, folder: Path) -> float:
    """Utterances have 5 to 35 words, and each system gets about a tenth of them wrong."""
    choose, words = random.Random(0), [f"word{number}" for number in range(5000)]
    texts = [choose.choices(words, k=choose.randint(5, 35)) for _ in range(utterances)]
    rows = (f"u{row}\ts{row % 40}\t{' '.join(text)}\n" for row, text in enumerate(texts))
    (folder / "ref.tsv").write_text("id\tspeaker\ttext\n" + "".join(rows))

    def heard(word: str) -> str:
        return word if choose.random() > 0.1 else " ".join(choose.choices(words, k=choose.choice([0, 1, 1, 1, 2])))

    for name in "abcde":
        (folder / name).write_text("".join(f"u{row} {' '.join(map(heard, text))}\n" for row, text in enumerate(texts)))
    started = time.perf_counter()
    command = [sys.executable, "-m", "fairseq_ensemble", "compare", "--references", "ref.tsv", "--hypotheses", *"abcde"]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (seconds_for(size, Path(scratch)) for size in (3000, 30_000))
    print(f"3,000 utterances: {small:.1f} s. Ten times as many: {large / small:.1f} times as long.")
