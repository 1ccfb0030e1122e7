"""What an earlier comparison wrote in a folder, so that a new one leaves none of it behind, and nothing else goes."""

import glob
import json
from pathlib import Path

from ...files import file_stem


def files_of_earlier_report(output: Path) -> set[Path]:
    try:
        tests = json.loads((output / "results.json").read_bytes())["tests"]
        subsets = [file_stem(test["subset"]) for test in tests]
        systems = [file_stem(row["system"]) for test in tests for row in test["rows"] if row["kind"] != "member"]
    except (OSError, ValueError, LookupError, TypeError):
        return set()
    files = {output / "states" / f"{system}.{suffix}" for system in systems for suffix in ("safetensors", "json")}
    for subset in subsets:
        files |= {output / "hypotheses" / f"{subset}.{suffix}" for suffix in ("jsonl", "csv")}
        for suffix in ("pdf", "svg"):
            files |= set((output / "figures").glob(f"{glob.escape(subset)}-*.{suffix}"))
    return files
