"""Transcribe audio and video files, and folders of them, as text, JSON, subtitles or timed words."""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..data.audio_folders import audio_files
from ..errors import EnsembleError, report
from ..files import OutputFolder
from ..progress import audio_progress
from ..transcription.transcript_folder import TranscriptFolder, distinct_names
from . import demo
from .shared_flags import (
    add_combiner_arguments,
    add_force_argument,
    add_member_arguments,
    add_normalizer_argument,
    load_ensemble,
)

if TYPE_CHECKING:
    from ..ensemble import Result

_SUFFIXES = {"text": ".txt", "json": ".json", "srt": ".srt", "vtt": ".vtt", "ctm": ".ctm"}
_ONE_LINE = str.maketrans({"\t": "\\t", "\n": "\\n", "\r": "\\r"})


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="AUDIO", help="files, folders to search, or - for standard input")
    parser.add_argument("--format", choices=list(_SUFFIXES), help="default: text, which prints FILE<tab>TEXT")
    parser.add_argument(
        "--json", action="store_true", help="the same as --format json: words with times and confidence"
    )
    parser.add_argument(
        "--output-dir", type=Path, metavar="DIR", help="write a file for each input; a stopped run resumes"
    )
    add_force_argument(parser)
    add_cutting_arguments(parser)
    parser.add_argument(
        "--aligner", choices=["auto", "attention"], help="for word times (default: CTC if a member has it)"
    )
    parser.add_argument("--data", help="the data folder, which only stock members need")
    add_normalizer_argument(parser, scores=False)
    add_combiner_arguments(parser)
    add_member_arguments(parser, path_default="the demo's members")


def add_cutting_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--max-seconds", type=float, metavar="S", help="the longest piece (default: as suits the members)"
    )
    parser.add_argument(
        "--no-vad", action="store_true", help="take everything for speech, and cut where it is quietest"
    )
    parser.add_argument("--track", type=int, metavar="N", help="from 1 (default: the file's own, if it has speech)")
    parser.add_argument(
        "--channels",
        metavar="HOW",
        help="auto (default: apart if their speech differs), mix, separate or N",
    )


def run(arguments: argparse.Namespace) -> None:
    files = [file for given in arguments.inputs for file in audio_files(given)]
    form = _choose_format(arguments, files)
    if arguments.path is None and arguments.ensemble is None:
        print(f"No --path was given, so these are the demo's members. {demo.LIMITS}", file=sys.stderr)
        print("For real speech, give --ensemble english.", file=sys.stderr)
        arguments.path = demo.MEMBERS
        arguments.max_seconds = arguments.max_seconds or demo.LONGEST_SECONDS
    ensemble, folder, names = load_ensemble(arguments), None, distinct_names(files)
    options = {
        "max_seconds": arguments.max_seconds,
        "vad": not arguments.no_vad,
        "aligner": arguments.aligner or "auto",
        "track": arguments.track,
        "channels": arguments.channels or "auto",
    }
    if arguments.output_dir:
        output = OutputFolder(arguments.output_dir, "transcribe", arguments.force, map(Path, files))
        folder = TranscriptFolder(output, _SUFFIXES[form], ensemble.runner.lineup.digest(options), files)
        files, names = _unfinished(folder), folder.names
    sources = [sys.stdin.buffer if file == "-" else file for file in files]
    with skipping_failures(len(files)) as skip, audio_progress(len(files)) as show:
        for source, result in ensemble.stream(
            sources, words=form != "text", on_error=skip, on_progress=show, **options
        ):
            file = source if isinstance(source, str) else "-"
            if form not in ("text", "json") and result.words and result.words[0].start is None:
                skip(EnsembleError(f"{file} holds stored features, which have no word times. Give the recording."))
            elif folder is not None:
                folder.write(file, _format(form, file, names[file], result))
            else:
                print(f"{file.translate(_ONE_LINE)}\t" if form == "text" else "", end="")
                print(_format(form, file, names[file], result), end="", flush=True)


@contextmanager
def skipping_failures(files: int) -> Iterator[Any]:
    """Yields a function that reports a file's error. If there was any, the block ends with one more."""
    failures: list[EnsembleError] = []

    def skip(error: EnsembleError) -> None:
        failures.append(error)
        report(error)

    yield skip
    if failures:
        raise EnsembleError(f"{len(failures)} of {files} files could not be read.")


def _choose_format(arguments: argparse.Namespace, files: Sequence[str]) -> str:
    needs_json = arguments.json or arguments.nbest
    if needs_json and arguments.format not in (None, "json"):
        raise EnsembleError(f"--json and --nbest write JSON, so they cannot go with --format {arguments.format}.")
    form = arguments.format or ("json" if needs_json else "text")
    if form in ("srt", "vtt") and len(files) > 1 and not arguments.output_dir:
        raise EnsembleError(f"Subtitles are for one recording, and there are {len(files)}. Give --output-dir.")
    if arguments.force and not arguments.output_dir:
        raise EnsembleError("--force would have no effect without --output-dir.")
    if "-" in files and (sys.stdin.isatty() or files.count("-") > 1):
        raise EnsembleError("- stands for one recording on standard input. Pipe it in, or name its file.")
    if form == "text" and arguments.aligner:
        raise EnsembleError("--aligner would have no effect on plain text. Give --format json, srt, vtt or ctm.")
    return form


def _unfinished(folder: TranscriptFolder) -> list[str]:
    remaining = folder.unfinished()
    if finished := folder.names.keys() - set(remaining):
        print(f"{len(finished)} of {len(folder.names)} files are transcribed already.", file=sys.stderr)
    if unknown := sum(map(folder.has_unknown_settings, finished)):
        print(f"{unknown} are from an earlier release, whatever its settings. --force redoes them.", file=sys.stderr)
    return remaining


def _format(form: str, file: str, name: str, result: "Result") -> str:
    from ..transcription.subtitles import as_ctm, as_srt, as_vtt

    if form == "text":
        return f"{result.text}\n"
    if form == "ctm":
        return as_ctm(result.words, name)
    if form != "json":
        return (as_srt if form == "srt" else as_vtt)(result.words)
    record = {"file": file, "text": result.text, "score": result.score, "words": list(map(asdict, result.words))}
    record["segments"] = [
        {"start": own.start, "end": own.end, "text": own.text, "score": own.score, "channel": own.channel}
        for own in result.segments
    ]
    record |= {"nbest": [own.as_record() for own in result.nbest]} if result.nbest else {}
    return json.dumps(record, ensure_ascii=False) + "\n"
