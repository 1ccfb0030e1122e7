"""Print the path to give fairseq's --user-dir."""

import argparse
from pathlib import Path


def run(arguments: argparse.Namespace) -> None:
    print(Path(__file__).absolute().parent.parent)
