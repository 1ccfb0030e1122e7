"""Time a given transcript against its recording, or a folder of transcripts against one of recordings."""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ..data.locations import audio_sources
from ..recordings.formats import FORMATS
from ..support.errors import EnsembleError
from .transcripts import Job, add_output_arguments, choose_formats, list_spans

if TYPE_CHECKING:
    from ..ensemble import Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("audio", metavar="AUDIO", help="a file, a folder to search, or - for standard input")
    parser.add_argument(
        "transcript", type=Path, metavar="TRANSCRIPT", help="text, captions or any output of ours; or a folder of them"
    )
    add_output_arguments(parser, "json")
    parser.add_argument(
        "--keep-heard",
        action="store_true",
        help="keep the heard words that the text lacks, as alternatives and in the page's sound",
    )


def run(arguments: argparse.Namespace) -> None:
    from ..transcripts.one_recording import spoken_text

    files = audio_sources([arguments.audio])
    formats = choose_formats(arguments, arguments.format or "json", files)
    if arguments.keep_heard and not {FORMATS["json"], FORMATS["html"]} & set(formats):
        raise EnsembleError("--keep-heard would have no effect, except on --format json and html.")
    paths = _transcripts_of(files, Path(arguments.audio), arguments.transcript)
    texts = {file: spoken_text(path, "transcript") for file, path in paths.items()}

    def timed(file: str, heard: "Result") -> "Result":
        from ..recordings.given_text import timed_text

        result = timed_text(texts[file], heard, file, arguments.keep_heard)
        if unsaid := sum(not word.said for word in result.words):
            message = (
                f"{unsaid} of its {len(result.words)} words are not in the recording. Subtitles and CTM leave them out"
            )
            print(f"{paths[file]}: {message}.", file=sys.stderr)
        if result.unheard:
            print(f"{paths[file]} has no words for the speech at {list_spans(result.unheard)}.", file=sys.stderr)
        return result

    given = {file: (text, arguments.keep_heard) for file, text in texts.items()}
    Job(arguments, formats, files, given, paths.values()).run(timed)


def _transcripts_of(files: Iterable[str], audio: Path, transcript: Path) -> dict[str, Path]:
    from ..transcripts.folders import TranscriptFiles

    if not transcript.is_dir():
        if audio.is_dir():
            raise EnsembleError(f"{audio} is a folder, so the transcripts must be in a folder too.")
        return dict.fromkeys(files, transcript)
    found, top = TranscriptFiles(transcript), audio if audio.is_dir() else audio.parent
    return {file: found.read(found.name_for(Path(file), Path(file).relative_to(top)))[0] for file in files}
