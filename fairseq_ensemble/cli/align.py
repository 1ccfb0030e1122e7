"""Time a given transcript against its recording, or a folder of transcripts against one of recordings."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ..data.audio_folders import audio_files
from ..errors import EnsembleError
from .transcripts import Job, add_output_arguments, choose_formats, list_spans

if TYPE_CHECKING:
    from ..ensemble import Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("audio", metavar="AUDIO", help="a file, a folder to search, or - for standard input")
    parser.add_argument(
        "transcript", type=Path, metavar="TRANSCRIPT", help="plain text, or a folder with a .txt for each"
    )
    add_output_arguments(parser, "json")


def run(arguments: argparse.Namespace) -> None:
    from ..data.transcript_text import read_transcript

    files = audio_files(arguments.audio)
    formats = choose_formats(arguments, arguments.format or "json", files)
    paths = {file: _transcript_of(Path(file), Path(arguments.audio), arguments.transcript) for file in files}
    texts = {file: read_transcript(path) for file, path in paths.items()}

    def timed(file: str, heard: "Result") -> "Result":
        from ..transcription.given_text import timed_text

        result = timed_text(texts[file], heard, file)
        if unsaid := sum(not word.said for word in result.words):
            message = (
                f"{unsaid} of its {len(result.words)} words are not in the recording. Subtitles and CTM leave them out"
            )
            print(f"{paths[file]}: {message}.", file=sys.stderr)
        if result.unheard:
            print(f"{paths[file]} has no words for the speech at {list_spans(result.unheard)}.", file=sys.stderr)
        return result

    Job(arguments, formats, files, paths).run(timed)


def _transcript_of(file: Path, audio: Path, transcript: Path) -> Path:
    """In a folder, a transcript lies where its recording does in the other."""
    if not transcript.is_dir():
        if audio.is_dir():
            raise EnsembleError(
                f"{audio} is a folder, so the transcripts must be one too, with a .txt for each recording."
            )
        return transcript
    mirrored = (transcript / (file.relative_to(audio) if audio.is_dir() else file.name)).with_suffix(".txt")
    if not mirrored.is_file():
        raise EnsembleError(f"{file} has no transcript: there is no {mirrored}.")
    return mirrored
