"""The flags that say which members to load and how to run them, named as in `fairseq-generate`."""

import argparse
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import EnsembleError
from ..files import OutputFile
from ..flags import DEFAULT_MAX_FIT_TOKENS, HELP, as_flag, split_paths

if TYPE_CHECKING:
    from ..ensemble import Ensemble

_FLAGS: dict[str, dict[str, Any]] = {
    "joint_ctc_weight": {"type": float, "metavar": "W", "help": HELP["joint_ctc_weight"]},
    "precision": {"help": HELP["precision"]},
    "padding_stride": {"type": int, "metavar": "N", "help": HELP["padding_stride"]},
    "language": {"metavar": "LANG", "help": HELP["language"]},
    "engine": {"help": HELP["engine"]},
    "cuda_graphs": {"action": "store_true", "help": HELP["cuda_graphs"]},
    "trust_checkpoints": {"action": "store_true", "help": HELP["trust_checkpoints"]},
    "config_yaml": {"metavar": "FILE", "help": "speech: the config file in DATA"},
    "max_source_positions": {"type": int, "metavar": "N", "help": "the longest input, in frames or tokens"},
    "max_target_positions": {"type": int, "metavar": "N", "help": "the longest reference, in tokens"},
    "source_lang": {"metavar": "LANG", "help": "translation: the source language"},
    "target_lang": {"metavar": "LANG", "help": "translation: the target language"},
    "source_prefix": {"metavar": "TEXT", "help": HELP["source_prefix"]},
    "post_process": {"metavar": "KIND", "help": "translation: join subwords, as in sentencepiece or subword_nmt"},
    "beam": {"type": int, "metavar": "N", "help": "beam size (default: 5)"},
    "beam_stop": {"metavar": "RULE", "help": HELP["beam_stop"]},
    "temperature": {"type": float, "help": "above 1 flattens each member's distribution"},
    "no_repeat_ngram_size": {"type": int, "metavar": "N", "help": "forbid repeated N-grams"},
    "lm_path": {"metavar": "MODEL", "help": "a language model for shallow fusion, named as a member is"},
    "lm_weight": {"type": float, "metavar": "W", "help": "its weight"},
    "word_bonus": {"type": float, "metavar": "NATS", "help": HELP["word_bonus"]},
    "candidates": {"type": int, "metavar": "K", "help": HELP["candidates"]},
    "member_tokenizers": {"metavar": "A:B", "help": HELP["member_tokenizers"]},
    "lenpen": {"type": float, "help": "length penalty (default: 1)"},
    "max_len_a": {"type": float, "metavar": "A", "help": "outputs stop at A * input length + B tokens"},
    "max_len_b": {"type": int, "metavar": "B", "help": "see --max-len-a"},
    "prefix_size": {"type": int, "metavar": "N", "help": "start each output with N tokens of its reference"},
    "max_tokens": {"type": int, "metavar": "N", "help": "the most frames or tokens in a batch"},
    "batch_size": {"type": int, "metavar": "N", "help": "the most sentences in a batch"},
    "cpu": {"action": "store_true", "help": "do not use a GPU"},
    "member_devices": {"metavar": "A,B", "help": "spread the members over devices, as in cuda:0,cuda:1"},
    "fp16": {"action": "store_true", "help": "run the members at half precision"},
}
_DATA_FILES = ("*.tsv", "*.yaml", "dict*.txt", "spm*.txt", "*.model", "*.npz", "*.bin", "*.idx", "*.zip")
_SHORT_FLAGS = {"source_lang": ["-s"], "target_lang": ["-t"]}
_COMBINER_FLAGS: tuple[str, ...] = ("combiner", "combiner_weights", "combiner_state", "combiner_options")
_COMBINER_FLAGS += ("selector", "selector_state", "selector_options")


def add_member_arguments(parser: argparse.ArgumentParser, path_default: str = "") -> None:
    group = parser.add_argument_group("members and search")
    path_help = "checkpoints, hub names and model folders, joined by colons"
    if path_default:
        path_help += f" (default: {path_default})"
    group.add_argument("--path", metavar="A:B", help=path_help)
    group.add_argument("--ensemble", metavar="NAME|FILE", help="english, or an ensemble file; other flags override it")
    for name, options in _FLAGS.items():
        group.add_argument(*_SHORT_FLAGS.get(name, ()), as_flag(name), default=None, **options)
    _forward(parser, "ensemble", *_FLAGS)


def add_normalizer_argument(parser: argparse.ArgumentParser, scores: bool = True) -> None:
    """Where nothing is scored, the normaliser still merges the beam's hypotheses and serves the selectors."""
    parser.add_argument("--normalizer", metavar="NAME", help=HELP["normalizer"])
    _forward(parser, "normalizer")
    if scores:
        parser.add_argument("--bleu-tokenizer", metavar="NAME", help=HELP["bleu_tokenizer"])
        _forward(parser, "bleu_tokenizer")


def add_force_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace files that were edited, or written by others")


def _forward(parser: argparse.ArgumentParser, *names: str) -> None:
    """Note the flags that `load_ensemble` passes on."""
    parser.set_defaults(forwarded=[*names, *(parser.get_default("forwarded") or ())])


def add_combiner_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("combiner and selector")
    group.add_argument("--nbest", type=int, metavar="N", help="give the N best texts with each member's score, in JSON")
    for name in _COMBINER_FLAGS:
        group.add_argument(as_flag(name), metavar=name.split("_")[-1].upper(), help=HELP[name])
    _forward(parser, "nbest", *_COMBINER_FLAGS)


def add_fitting_arguments(parser: argparse.ArgumentParser, needs_data: bool = True) -> None:
    parser.add_argument("data", nargs=None if needs_data else "?", metavar="DATA", help="the data folder")
    add_normalizer_argument(parser)
    parser.add_argument("--fit-subset", help="held-out data (default: dev for speech, valid for translation)")
    parser.add_argument(
        "--max-fit-tokens",
        type=int,
        default=DEFAULT_MAX_FIT_TOKENS,
        metavar="N",
        help="fit on a random sample of at most N tokens, which bounds memory (default: %(default)s)",
    )


def output_file(arguments: argparse.Namespace, command: str, *more_inputs: Path) -> OutputFile:
    """The checked `--output` of a command that loads members."""
    return OutputFile(arguments.output, command, arguments.force, [*more_inputs, *input_files(arguments)])


def input_files(arguments: argparse.Namespace) -> Iterator[Path]:
    """What a run may read, and so must not write."""
    with _importing_quickly():
        from ..engine.ensemble_file import with_ensemble_file

    flags = vars(arguments)
    members, data, given = with_ensemble_file(arguments.path, arguments.data, arguments.ensemble, flags)
    tokenizers = [own for entry in split_paths(given["member_tokenizers"]) for own in entry.split(",")]
    named = [arguments.ensemble, *split_paths(arguments.path), *split_paths(members), given["lm_path"], *tokenizers]
    for noun in ("combiner", "selector"):
        named += [given.get(f"{noun}_state"), *(own.rpartition(":")[0] for own in (given.get(noun) or "").split(","))]
    for name in filter(None, named):
        yield from Path(name).iterdir() if Path(name).is_dir() else [Path(name)]
    languages = [
        f"*.{language}" for language in (*split_paths(arguments.source_lang), arguments.target_lang) if language
    ]
    for folder in map(Path, split_paths(data)):
        for pattern in (*_DATA_FILES, *languages):
            yield from (path for path in folder.glob(pattern) if path.suffix != ".tsv" or not _holds_results(path))


def _holds_results(path: Path) -> bool:
    """An earlier run's JSON lines, whatever they were named."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(1) == b"{"
    return False


def load_ensemble(arguments: argparse.Namespace, distributed: bool = False, **extra: Any) -> "Ensemble":
    given = {name: value for name in arguments.forwarded if (value := getattr(arguments, name)) is not None}
    if not (arguments.path or arguments.ensemble):
        raise EnsembleError("Name the members with --path, or give --ensemble.")
    with _importing_quickly():
        from ..ensemble import Ensemble

        return Ensemble.load(arguments.path, arguments.data, distributed=distributed, **given | extra)


@contextmanager
def _importing_quickly() -> Iterator[None]:
    """The libraries make a million objects that never become garbage, and Python would walk them again and again."""
    if "torch" in sys.modules:
        yield
        return
    thresholds = gc.get_threshold()
    gc.set_threshold(10**6)
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(*thresholds)
