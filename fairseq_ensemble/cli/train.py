"""The subcommands that make members: `prepare`, `train`, `average` and `boost`, and `user-dir` for fairseq's own."""

import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ..options.subcommands import (
    DEFAULT_VOCABULARY_TYPES,
    Arguments,
    AverageArguments,
    BoostArguments,
    PrepareArguments,
    TrainArguments,
)
from ..support.arguments import split_paths
from ..support.errors import EnsembleError
from ..support.files import OutputFile, OutputFolder, file_stem
from .shared import load_ensemble, output_file

_USER_DIR = Path(__file__).absolute().parents[1]
_FRAMES_PER_MINUTE = 6000
_FLAGS_TO_VARY = {"seed": [], "bagging": ["--bagging"], "subspace": ["--subspace-bins", "40"]}


def print_user_dir(arguments: Arguments) -> None:
    """Print the path to give fairseq's --user-dir."""
    print(_USER_DIR)


def prepare(arguments: PrepareArguments) -> None:
    """Turn a speech corpus into manifests, a vocabulary and a config."""
    from ..data.layouts import LAYOUTS, read_layout
    from ..data.prepare import prepare as write_data_folder
    from ..data.prepare import read_sentencepiece, train_sentencepiece
    from ..data.raw_corpora import read_an4, read_librispeech, read_table_corpus

    if arguments.test_speakers is not None and arguments.corpus != "table":
        raise EnsembleError(f"--test-speakers applies only to a table: {arguments.corpus} has its own subsets.")
    subsets = arguments.subsets.split(",") if arguments.subsets else None
    if arguments.corpus in LAYOUTS:
        corpus = read_layout(arguments.corpus, arguments.source, subsets)
    elif arguments.corpus == "librispeech":
        corpus = read_librispeech(arguments.source, subsets)
    elif subsets:
        raise EnsembleError(f"--subsets applies only to librispeech, {', '.join(LAYOUTS)}.")
    elif arguments.corpus == "an4":
        corpus = read_an4(arguments.source)
    else:
        corpus = read_table_corpus(arguments.source, arguments.test_speakers)
    folder = OutputFolder(arguments.data, "prepare", arguments.force, inputs=[arguments.source])

    def build_vocabulary() -> bytes:
        if arguments.sentencepiece_model:
            return read_sentencepiece(arguments.sentencepiece_model)
        kind = arguments.vocab_type or DEFAULT_VOCABULARY_TYPES[arguments.corpus]
        return train_sentencepiece(corpus.training_texts(), kind, arguments.vocab_size)

    jobs = arguments.jobs and max(1, arguments.jobs)
    tokens = write_data_folder(corpus, folder, None if arguments.vocab_type == "none" else build_vocabulary, jobs)
    for name, utterances in corpus.subsets.items():
        minutes = sum(utterance.frames for utterance in utterances) / _FRAMES_PER_MINUTE
        speakers = len({utterance.speaker for utterance in utterances} - {""})
        counts = f"{len(utterances)} utterances" + (f", {speakers} speakers" if speakers else "")
        print(f"{arguments.data / name}.tsv: {counts}, {minutes:.1f} minutes")
    if tokens:
        print(f"{arguments.data / 'dict.txt'}: {tokens} tokens")


def train(arguments: TrainArguments) -> None:
    """Train one member, or a set of diverse ones, from a preset. Any other flag is passed on to fairseq-train."""
    from ..training.presets import preset_flags

    reads = _speech_or_text(arguments.data)
    members = _flags_by_member(arguments, reads)
    for folder, member_flags in members.items():
        flags = preset_flags(reads, arguments.preset, [*member_flags, *arguments.unknown_flags])
        words = [str(arguments.data), "--user-dir", str(_USER_DIR), "--save-dir", str(folder), *flags]
        print(shlex.join(["fairseq-train", *words]), flush=True)
        if arguments.dry_run:
            continue
        with OutputFolder(folder, "train").locked(wait=False):
            if subprocess.call([sys.executable, "-m", "fairseq_cli.train", *words]):
                raise EnsembleError(f"fairseq-train stopped, for the reason above. The same command resumes {folder}.")
    if not arguments.dry_run:
        path = os.pathsep.join(str(folder / "checkpoint_last.pt") for folder in members)
        print(f"Decode with: --path {shlex.quote(path)}")


def _speech_or_text(data: Path) -> str:
    if any(data.glob("dict.*.txt")):
        return "text"
    if any(data.glob("*.tsv")):
        return "speech"
    raise EnsembleError(f"{data} has no manifests and no dictionaries. Make it with prepare or fairseq-preprocess.")


def _flags_by_member(arguments: TrainArguments, reads: str) -> dict[Path, list[str]]:
    """Each member's folder, and the flags that make it differ."""
    if reads == "text" and (arguments.features or arguments.vary == "subspace"):
        raise EnsembleError(f"--features and --vary subspace are for speech, and {arguments.data} holds text.")
    if "vary" in arguments.given and not arguments.members:
        raise EnsembleError("--vary would have no effect without --members.")
    if arguments.features is None and arguments.members is None:
        return {arguments.save_dir: []}
    given = {word.partition("=")[0] for word in arguments.unknown_flags}
    if clash := given & ({"--seed", "--feature"} if arguments.features else {"--seed"}):
        raise EnsembleError(f"{min(clash)} would make the members alike: each gets its own. Leave it out.")
    if arguments.features is not None:
        flags_by_name = {feature: ["--feature", feature] for feature in _checked_features(arguments.features)}
    else:
        numbers = range(1, (arguments.members or 0) + 1)
        flags_by_name = {f"member{number}": _FLAGS_TO_VARY[arguments.vary] for number in numbers}
    return {
        arguments.save_dir / file_stem(name): [*flags, "--seed", str(seed)]
        for seed, (name, flags) in enumerate(flags_by_name.items(), 1)
    }


def _checked_features(listed: str) -> list[str]:
    """The names in `--features`. All are checked before the first member trains."""
    from ..features import FEATURES

    names = [name.strip() for name in listed.split(",")]
    if unknown := [name for name in names if name not in FEATURES]:
        raise EnsembleError(f"Unknown feature '{unknown[0]}'. Choose from: {', '.join(FEATURES)}.")
    return names


def average(arguments: AverageArguments) -> None:
    """Average checkpoints of one training run, or strip one for sharing."""
    paths = list(arguments.inputs) if arguments.last is None else _last_checkpoints(arguments.inputs, arguments.last)
    output = OutputFile(arguments.output, "average", arguments.force, inputs=paths)

    from ..data.checkpoints import trusting
    from ..training.averaging import average_checkpoints

    # SIGTERM then raises SystemExit, and the half-written file is removed on the way out.
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with trusting("trust_checkpoints" in arguments.typed):
            average_checkpoints(paths, output, arguments.strip, arguments.joint_ctc_weight)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    print(f"Wrote {arguments.output} from {', '.join(path.name for path in paths)}")


def _last_checkpoints(inputs: Sequence[Path], count: int) -> list[Path]:
    if len(inputs) != 1 or not inputs[0].is_dir():
        raise EnsembleError("--last takes one folder: the training's --save-dir.")
    # By epoch, or else by update. A run may hold both kinds.
    for pattern in (r"checkpoint(\d+)\.pt", r"checkpoint_\d+_(\d+)\.pt"):
        numbered = {int(match[1]): path for path in inputs[0].iterdir() if (match := re.fullmatch(pattern, path.name))}
        if len(numbered) >= count:
            return [numbered[number] for number in sorted(numbered)[-count:]]
    raise EnsembleError(f"{inputs[0]} has fewer than {count} numbered checkpoints. Lower --last, or name the files.")


def boost(arguments: BoostArguments) -> None:
    """One AdaBoost round: weigh a trained member, and the training utterances for the next one."""
    from ..training.resampling import Boosting

    if len(split_paths(arguments.typed.get("members"))) > 1:
        raise EnsembleError("A round weighs one member: give --path only the latest.")
    output = output_file(arguments, arguments.output)
    before = Boosting.read(arguments.boosting_weights) if arguments.boosting_weights else None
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
