"""Declaring a command-line flag as a dataclass field, as fairseq reads them."""

from dataclasses import field
from typing import Any

DEFAULT_MAX_FIT_TOKENS = 100_000


def flag(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


# The decoding flags mean the same to fairseq's commands and to ours.
HELP = {
    "combiner": "a registered name (default: average), or module:Class for your own",
    "combiner_weights": "one weight for each member, as in 0.5,0.3,0.2",
    "combiner_state": "the file that `fairseq-ensemble fit` wrote",
    "combiner_options": "the combiner's own options, as in key=value,key=value",
    "joint_ctc_weight": "share of the CTC head in each member's distribution (default: as stored in training)",
    "engine": "how the members are run: auto, stacked or generic",
    "cuda_graphs": "replay the stacked engine's steps as CUDA graphs (experimental)",
    "trust_checkpoints": "allow checkpoints that need arbitrary pickled code",
}
