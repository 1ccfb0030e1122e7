"""What fairseq's commands and ours share about their flags."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field
from typing import Any

from .errors import EnsembleError

DEFAULT_MAX_FIT_TOKENS = 100_000


def flag(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


def as_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def split_paths(paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None) -> list[str]:
    """The entries of `--path` or DATA: joined by colons, or already a list."""
    if isinstance(paths, str | os.PathLike):
        return os.fspath(paths).split(os.pathsep) if os.fspath(paths) else []
    return [os.fspath(path) for path in paths or ()]


def parse_weights(weights: str | Sequence[float]) -> list[float]:
    try:
        return [float(weight) for weight in (weights.split(",") if isinstance(weights, str) else weights)]
    except ValueError:
        raise EnsembleError(f"Weights are numbers with commas between, as in 0.5,0.3,0.2. Got '{weights}'.") from None


def split_options(options: str | Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(options, str):
        return dict(options or {})
    pairs: dict[str, Any] = {}
    for pair in filter(str.strip, options.split(",")):
        key, equals, value = (part.strip() for part in pair.partition("="))
        key = key.replace("-", "_")
        if not equals or key in pairs:
            raise EnsembleError(f"Options are key=value, each key once, with commas between. Got '{options}'.")
        pairs[key] = value
    return pairs


# The decoding flags mean the same to fairseq's commands and to ours.
HELP = {
    "combiner": "a registered name (default: average), or module:Class for your own",
    "combiner_weights": "one weight for each member, as in 0.5,0.3,0.2",
    "combiner_state": "the file that `fairseq-ensemble fit` wrote",
    "combiner_options": "the combiner's own options, as in key=value,key=value",
    "selector": "choose among the finished hypotheses: rescore, mbr, rover, or module:Class for your own",
    "selector_state": "the file that `fairseq-ensemble fit --selector` wrote",
    "selector_options": "the selector's own options, as in key=value,key=value",
    "candidates": "how many of the leader's next tokens the members with other tokens score (default: 12)",
    "member_tokenizers": "for members with other tokens that hold no tokenizer: files for each, as in :b.model",
    "word_bonus": "added to a hypothesis's score for each word, to offset a language model's liking for few",
    "joint_ctc_weight": "share of the CTC head in each member's distribution (default: as stored in training)",
    "engine": "how the members are run: auto, stacked or generic",
    "cuda_graphs": "replay the stacked engine's steps as CUDA graphs (experimental)",
    "precision": "the members' arithmetic: float32 (default), bfloat16, or on a CPU int8",
    "padding_stride": "Whisper: let one position of its padding stand for N; 1 is exact (default: 1, or 8 with int8)",
    "normalizer": "applied to both sides before scoring and voting: none (default), basic or english",
    "bleu_tokenizer": "sacreBLEU's, such as 13a, intl, zh or char (default: by the target language)",
    "language": "speech: the language, for members that need one (default: detected)",
    "source_prefix": "text: put before each source, as in 'summarize: ' (default: the member's own for the languages)",
    "beam_stop": "when beam search ends: stock, leading or exact (default: stock for fairseq members, else leading)",
    "trust_checkpoints": "allow members that need pickled or remote code, which can do anything",
}
