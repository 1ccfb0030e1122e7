"""Transcribe audio files and folders. Prints FILE<tab>TEXT, or JSON lines."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from ..errors import EnsembleError, report
from . import demo
from .shared_flags import add_combiner_arguments, add_member_arguments, add_normalizer_argument, load_ensemble

_AUDIO_SUFFIXES = {
    *(".wav", ".w64", ".rf64", ".flac", ".sph", ".aif", ".aiff", ".aifc", ".au", ".caf"),
    *(".mp3", ".mp2", ".ogg", ".oga", ".opus", ".m4a", ".m4b", ".aac", ".amr", ".wma", ".mka"),
    *(".webm", ".mp4", ".mov", ".mkv", ".3gp", ".avi"),
}
_ONE_LINE = str.maketrans({"\t": "\\t", "\n": "\\n", "\r": "\\r"})


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="AUDIO", help="files, or folders to search")
    parser.add_argument("--json", action="store_true", help="add each word's confidence and the members' agreement")
    parser.add_argument(
        "--max-seconds", type=float, metavar="S", help="split longer recordings at pauses (default: the members' limit)"
    )
    parser.add_argument("--data", help="the data folder, which only stock members need")
    add_normalizer_argument(parser, scores=False)
    add_combiner_arguments(parser)
    add_member_arguments(parser, path_default="the demo's members")


def run(arguments: argparse.Namespace) -> None:
    files = [file for given in arguments.inputs for file in _audio_files(given)]
    if arguments.path is None:
        print(f"No --path was given, so these are the demo's members. {demo.LIMITS}", file=sys.stderr)
        arguments.path, arguments.max_seconds = demo.MEMBERS, arguments.max_seconds or demo.LONGEST_SECONDS
    failures: list[EnsembleError] = []

    def skip(error: EnsembleError) -> None:
        failures.append(error)
        report(error)

    ensemble, as_json = load_ensemble(arguments), arguments.json or bool(arguments.nbest)
    for file, result in ensemble.stream(files, words=as_json, max_seconds=arguments.max_seconds, on_error=skip):
        record = {"file": file, **asdict(result), "nbest": [own.as_record() for own in result.nbest]}
        if not arguments.nbest:
            del record["nbest"]
        print(
            json.dumps(record, ensure_ascii=False) if as_json else f"{file.translate(_ONE_LINE)}\t{result.text}",
            flush=True,
        )
    if failures:
        raise EnsembleError(f"{len(failures)} of {len(files)} files could not be read.")


def _audio_files(given: str) -> list[str]:
    if not Path(given).is_dir():
        return [given]
    # macOS leaves a hidden `._name.wav` beside each file that it copies.
    files = sorted(path for path in Path(given).rglob("[!.]*") if path.is_file())
    found = [path for path in files if path.suffix.lower() in _AUDIO_SUFFIXES]
    if not found:
        raise EnsembleError(f"The folder {given} has no audio files ({', '.join(sorted(_AUDIO_SUFFIXES))}).")
    if skipped := [path for path in files if path.suffix.lower() not in _AUDIO_SUFFIXES]:
        examples = {path.suffix.lower(): str(path) for path in reversed(skipped)}
        print(
            f"Skipped {len(skipped)} files that are not named as audio, such as "
            f"{', '.join(sorted(examples.values()))}. Name a file to have it read.",
            file=sys.stderr,
        )
    return sorted(map(str, found))
