"""One AdaBoost round: weigh a trained member, and the training utterances for the next one."""

import argparse
from pathlib import Path

from ..support.arguments import split_paths
from ..support.errors import EnsembleError
from .shared_flags import add_force_argument, load_ensemble, output_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="the data folder")
    parser.add_argument("--train-subset", default="train", help="default: train")
    parser.add_argument(
        "--boosting-weights", type=Path, metavar="FILE", help="the file that this member was trained with"
    )
    parser.add_argument("--output", required=True, type=Path, help="the file to train the next member with")
    add_force_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..training.resampling import Boosting

    if len(split_paths(arguments.members)) > 1:
        raise EnsembleError("A round weighs one member: give --path only the latest.")
    output = output_file(arguments)
    before = arguments.boosting_weights and Boosting.read(arguments.boosting_weights)
    decoded = load_ensemble(arguments).decode(arguments.train_subset)
    counts = decoded.errors("ensemble")
    rates = counts.errors / counts.lengths.clip(1)
    after, error = (before or Boosting.start(decoded.ids)).after_round(decoded.ids, rates)
    output.write(after.as_json())
    print(f"Round {len(after.member_weights)}: the weighted error is {error:.4f}.")
    if after.finished:
        print("Boosting stops here, because the error is 0 or at least 0.5.")
    else:
        print(f"Train the next member with --boosting-weights {arguments.output}")
    if any(after.member_weights):
        print(f"Decode the members so far with --combiner-weights {','.join(f'{w:.4g}' for w in after.member_weights)}")
