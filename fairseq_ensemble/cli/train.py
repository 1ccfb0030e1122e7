"""Train one member, or a set of diverse ones, from a preset. Any other flag is passed on to fairseq-train."""

import argparse
import os
import shlex
import subprocess
import sys
from pathlib import Path

from ..support.errors import EnsembleError
from ..support.files import OutputFolder, file_stem
from ..training.presets import PRESETS, preset_flags

_PACKAGE = Path(__file__).parents[1]
_SUBSPACE_BINS = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="from prepare, label or fairseq-preprocess")
    parser.add_argument("--save-dir", type=Path, required=True, metavar="DIR", help="a stopped run resumes here")
    parser.add_argument(
        "--preset", choices=list(PRESETS["speech"]), default="tiny", help="tiny suits a CPU, and base a GPU"
    )
    several = parser.add_mutually_exclusive_group()
    several.add_argument("--features", metavar="A,B", help="speech: train a member on each, as in mel,mfcc,gammatone")
    several.add_argument("--members", type=int, metavar="N", help="train this many, which differ as --vary says")
    parser.add_argument(
        "--vary",
        choices=["seed", "bagging", "subspace"],
        help="the seed alone (the default), or also the rows, or for speech the feature's bins",
    )
    parser.add_argument("--dry-run", action="store_true", help="print the calls, and train nothing")


def run(arguments: argparse.Namespace) -> None:
    reads = _what_is_in(arguments.data)
    members = _members(arguments, reads)
    for folder, differing in members.items():
        flags = preset_flags(reads, arguments.preset, [*differing, *arguments.fairseq_flags])
        words = [str(arguments.data), "--user-dir", str(_PACKAGE), "--save-dir", str(folder), *flags]
        print(shlex.join(["fairseq-train", *words]), flush=True)
        if arguments.dry_run:
            continue
        with OutputFolder(folder, "train").locked(wait=False):
            if subprocess.call([sys.executable, "-m", "fairseq_cli.train", *words]):
                raise EnsembleError(f"fairseq-train stopped, for the reason above. The same command resumes {folder}.")
    if not arguments.dry_run:
        path = os.pathsep.join(str(folder / "checkpoint_last.pt") for folder in members)
        print(f"Decode with: --path {shlex.quote(path)}")


def _what_is_in(data: Path) -> str:
    if any(data.glob("dict.*.txt")):
        return "text"
    if any(data.glob("*.tsv")):
        return "speech"
    raise EnsembleError(f"{data} has no manifests and no dictionaries. Make it with prepare or fairseq-preprocess.")


def _members(arguments: argparse.Namespace, reads: str) -> dict[Path, list[str]]:
    """Each member's folder, and the flags that make it differ."""
    if reads == "text" and (arguments.features or arguments.vary == "subspace"):
        raise EnsembleError(f"--features and --vary subspace are for speech, and {arguments.data} holds text.")
    if arguments.vary and not arguments.members:
        raise EnsembleError("--vary would have no effect without --members.")
    if arguments.features is None and arguments.members is None:
        return {arguments.save_dir: []}
    given = {word.partition("=")[0] for word in arguments.fairseq_flags}
    if clash := given & ({"--seed", "--feature"} if arguments.features else {"--seed"}):
        raise EnsembleError(f"{min(clash)} would make the members alike: each gets its own. Leave it out.")
    if arguments.features is not None:
        named = {feature: ["--feature", feature] for feature in _features(arguments.features)}
    elif arguments.members < 1:
        raise EnsembleError(f"--members must be at least 1, not {arguments.members}.")
    else:
        more = {"bagging": ["--bagging"], "subspace": ["--subspace-bins", str(_SUBSPACE_BINS)]}.get(arguments.vary, [])
        named = {f"member{number}": more for number in range(1, arguments.members + 1)}
    seeded = enumerate(named.items(), 1)
    return {arguments.save_dir / file_stem(name): [*flags, "--seed", str(seed)] for seed, (name, flags) in seeded}


def _features(listed: str) -> list[str]:
    """The names in `--features`. All are checked now, and not when their turn comes in an hour."""
    from ..features import FEATURES

    names = [name.strip() for name in listed.split(",")]
    if unknown := [name for name in names if name not in FEATURES]:
        raise EnsembleError(f"Unknown feature '{unknown[0]}'. Choose from: {', '.join(FEATURES)}.")
    return names
