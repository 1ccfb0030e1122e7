"""Transcribe audio and video files, and folders of them, as text, JSON, subtitles, timed words or a review page."""

import argparse
import sys
from typing import TYPE_CHECKING

from ..data.locations import audio_sources
from ..recordings.formats import FORMATS
from ..support.errors import EnsembleError
from .transcripts import Job, add_output_arguments, choose_formats, list_spans

if TYPE_CHECKING:
    from ..ensemble import Result

_OTHER_LANGUAGE = "If it is in another language, try --ensemble multilingual."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="AUDIO", help="files, folders to search, or - for standard input")
    add_output_arguments(parser, "text, which prints FILE<tab>TEXT")
    parser.add_argument("--json", action="store_true", help="the same as --format json, with times and confidence")


def run(arguments: argparse.Namespace) -> None:
    if arguments.inputs.count("-") > 1:
        raise EnsembleError("- stands for one recording on standard input. Give it once.")
    files = audio_sources(arguments.inputs)
    needs_json = arguments.json or arguments.nbest
    formats = choose_formats(arguments, arguments.format or ("json" if needs_json else "text"), files)
    if needs_json and FORMATS["json"] not in formats:
        raise EnsembleError(f"--json and --nbest write JSON, so they cannot go with --format {arguments.format}.")
    Job(arguments, formats, files).run(_with_unheard_reported)


def _with_unheard_reported(file: str, result: "Result") -> "Result":
    if result.unheard and not result.text:
        raise EnsembleError(f"{file} has speech, and the members found no words in it. {_OTHER_LANGUAGE}")
    if spans := list_spans(result.unheard):
        print(f"{file}: no words were found in the speech at {spans}. {_OTHER_LANGUAGE}", file=sys.stderr)
    return result
