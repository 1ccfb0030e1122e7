"""Transcribe audio and video files, and folders of them, as text, JSON, subtitles or timed words."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from ..data.audio_folders import audio_files
from ..errors import EnsembleError
from ..files import OutputFolder
from ..options import TranscribeOptions
from ..progress import audio_progress
from ..transcription.formats import FORMATS, Transcript
from ..transcription.transcript_folder import TranscriptFolder, distinct_names
from .shared_flags import add_force_argument, load_ensemble, skipping_failures

_OTHER_LANGUAGE = "If it is in a language that they do not know, give --ensemble multilingual."
_ONE_LINE = str.maketrans({"\t": "\\t", "\n": "\\n", "\r": "\\r"})


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="AUDIO", help="files, folders to search, or - for standard input")
    parser.add_argument("--format", choices=list(FORMATS), help="default: text, which prints FILE<tab>TEXT")
    parser.add_argument("--json", action="store_true", help="the same as --format json, with times and confidence")
    parser.add_argument("--output-dir", type=Path, metavar="DIR", help="a file for each input; a stopped run resumes")
    add_force_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    files = [file for given in arguments.inputs for file in audio_files(given)]
    form = FORMATS[_choose_format(arguments, files)]
    if arguments.members is None and arguments.ensemble is None:
        arguments.ensemble = "english"
    options = TranscribeOptions.of(TranscribeOptions.typed(arguments)).changed_values()
    ensemble, folder, names = load_ensemble(arguments), None, distinct_names(files)
    if arguments.output_dir:
        output = OutputFolder(arguments.output_dir, "transcribe", arguments.force, map(Path, files))
        folder = TranscriptFolder(output, form.suffix, ensemble.engine.spec.digest(options), files)
        files, names = _unfinished(folder), folder.names
    sources = [sys.stdin.buffer if file == "-" else file for file in files]
    with skipping_failures(len(files)) as skip, audio_progress(len(files)) as show:
        results = ensemble.stream(sources, words=form.needs_words, on_error=skip, on_progress=show, **options)
        for source, result in results:
            file = source if isinstance(source, str) else "-"
            if result.unheard and result.text:
                spans = ", ".join(f"{start:.1f} to {end:.1f} s" for start, end in result.unheard)
                print(f"{file}: speech got no words at {spans}. {_OTHER_LANGUAGE}", file=sys.stderr)
            if form.needs_times and result.words and result.words[0].start is None:
                skip(EnsembleError(f"{file} holds stored features, which have no word times. Give the recording."))
            elif result.unheard and not result.text:
                skip(EnsembleError(f"{file} has speech, and the members found no words in it. {_OTHER_LANGUAGE}"))
            elif folder is not None:
                folder.write(file, form.write(Transcript(result, file, names[file])))
            else:
                label = f"{file.translate(_ONE_LINE)}\t" if form is FORMATS["text"] else ""
                print(label + form.write(Transcript(result, file, names[file])), end="", flush=True)


def _choose_format(arguments: argparse.Namespace, files: Sequence[str]) -> str:
    needs_json = arguments.json or arguments.nbest
    if needs_json and arguments.format not in (None, "json"):
        raise EnsembleError(f"--json and --nbest write JSON, so they cannot go with --format {arguments.format}.")
    name = arguments.format or ("json" if needs_json else "text")
    if FORMATS[name].holds_one_recording and len(files) > 1 and not arguments.output_dir:
        raise EnsembleError(f"--format {name} is for one recording, and there are {len(files)}. Give --output-dir.")
    if arguments.force and not arguments.output_dir:
        raise EnsembleError("--force would have no effect without --output-dir.")
    if "-" in files and (sys.stdin.isatty() or files.count("-") > 1):
        raise EnsembleError("- stands for one recording on standard input. Pipe it in, or name its file.")
    if not FORMATS[name].needs_words and (arguments.aligner or arguments.word_confidence):
        flag = "--aligner" if arguments.aligner else "--word-confidence"
        timed = ", ".join(other for other, form in FORMATS.items() if form.needs_words)
        raise EnsembleError(f"{flag} would have no effect on plain text. Give one of these as --format: {timed}.")
    return name


def _unfinished(folder: TranscriptFolder) -> list[str]:
    remaining = folder.unfinished()
    if finished := folder.names.keys() - set(remaining):
        print(f"{len(finished)} of {len(folder.names)} files are transcribed already.", file=sys.stderr)
    if unknown := sum(map(folder.has_unknown_settings, finished)):
        print(f"{unknown} are from an earlier release, whatever its settings. --force redoes them.", file=sys.stderr)
    return remaining
