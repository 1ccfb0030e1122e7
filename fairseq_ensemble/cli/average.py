"""Average checkpoints of one training run, or strip one for sharing."""

import argparse
import re
import signal
import sys
from pathlib import Path

from ..support.errors import EnsembleError
from ..support.files import OutputFile
from .shared_flags import add_force_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="CHECKPOINT", help="files, or with --last one folder")
    parser.add_argument("--last", type=int, metavar="N", help="take the folder's last N numbered checkpoints")
    parser.add_argument("--output", help="the checkpoint to write", required=True, type=Path)
    add_force_argument(parser)
    parser.add_argument("--strip", action="store_true", help="half precision, with no optimiser state or local paths")
    parser.add_argument("--joint-ctc-weight", type=float, metavar="W", help="store this decoding share of the CTC head")


def run(arguments: argparse.Namespace) -> None:
    paths = arguments.inputs if arguments.last is None else _last_checkpoints(arguments.inputs, arguments.last)
    output = OutputFile(arguments.output, "average", arguments.force, inputs=paths)

    from ..data.checkpoints import trusting
    from ..training.averaging import average_checkpoints

    # A job that is told to stop then unwinds, which removes its half-written file.
    earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with trusting(bool(arguments.trust_checkpoints)):
            average_checkpoints(paths, output, arguments.strip, arguments.joint_ctc_weight)
    finally:
        signal.signal(signal.SIGTERM, earlier)
    print(f"Wrote {arguments.output} from {', '.join(path.name for path in paths)}")


def _last_checkpoints(inputs: list[Path], count: int) -> list[Path]:
    if len(inputs) != 1 or not inputs[0].is_dir() or count < 1:
        raise EnsembleError("--last takes a count of at least 1, and one folder: the training's --save-dir.")
    # By epoch, or else by update. A run may hold both kinds.
    for pattern in (r"checkpoint(\d+)\.pt", r"checkpoint_\d+_(\d+)\.pt"):
        numbered = {int(match[1]): path for path in inputs[0].iterdir() if (match := re.fullmatch(pattern, path.name))}
        if len(numbered) >= count:
            return [numbered[number] for number in sorted(numbered)[-count:]]
    raise EnsembleError(f"{inputs[0]} has fewer than {count} numbered checkpoints. Lower --last, or name the files.")
