"""What `transcribe` and `align` share: their formats, and taking recordings to files or to standard output."""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import EnsembleError
from ..files import OutputFolder, checksum_of, digest
from ..flags import as_flag
from ..options import SubtitleOptions, TranscribeOptions
from ..progress import audio_progress
from ..transcription.formats import FORMATS, Format, Transcript
from ..transcription.transcript_folder import TranscriptFolder, distinct_names
from .shared_flags import add_force_argument, default_to_english, load_ensemble, skipping_failures

if TYPE_CHECKING:
    from ..ensemble import Ensemble, Result

_ONE_LINE = str.maketrans({"\t": "\\t", "\n": "\\n", "\r": "\\r"})


def add_output_arguments(parser: argparse.ArgumentParser, default: str) -> None:
    """Adds the flags that say what to write, and where."""
    parser.add_argument("--format", metavar="A,B", help=f"one or more of {', '.join(FORMATS)} (default: {default})")
    parser.add_argument("--output-dir", type=Path, metavar="DIR", help="files for each input; a stopped run resumes")
    add_force_argument(parser)


def choose_formats(arguments: argparse.Namespace, listed: str, files: Sequence[str]) -> list[Format]:
    """The formats of a list with commas. Flags that none of them would read are refused."""
    names = list(dict.fromkeys(name.strip().lower() for name in listed.split(",")))
    if unknown := [name for name in names if name not in FORMATS]:
        raise EnsembleError(f"Unknown --format '{unknown[0]}'. Choose from: {', '.join(FORMATS)}.")
    formats = [FORMATS[name] for name in names]
    if not arguments.output_dir:
        if len(formats) > 1:
            raise EnsembleError(f"--format {listed} makes a file of each. Give --output-dir.")
        if formats[0].holds_one_recording and len(files) > 1:
            raise EnsembleError(
                f"--format {listed} is for one recording, and there are {len(files)}. Give --output-dir."
            )
        if arguments.force:
            raise EnsembleError("--force would have no effect without --output-dir.")
    if "-" in files and (sys.stdin.isatty() or files.count("-") > 1):
        raise EnsembleError("- stands for one recording on standard input. Pipe it in, or name its file.")
    for flags, need in (("aligner word_confidence", "needs_words"), ("subtitle_width subtitle_seconds", "has_cues")):
        given = [name for name in flags.split() if getattr(arguments, name, None) is not None]
        if given and not any(getattr(form, need) for form in formats):
            suiting = ", ".join(name for name, form in FORMATS.items() if getattr(form, need))
            raise EnsembleError(
                f"{as_flag(given[0])} would have no effect on {listed}. Give as --format one of: {suiting}."
            )
    return formats


def list_spans(spans: Sequence[tuple[float, float]]) -> str:
    """Stretches of a recording, for a message."""
    return ", ".join(f"{start:.1f} to {end:.1f} s" for start, end in spans)


class Job:
    """Recordings on their way to transcripts. Under torchrun, each rank takes a share of them.

    `texts` are any that were given for the recordings, so that a changed one is not taken for finished.
    """

    def __init__(
        self, arguments: argparse.Namespace, formats: list[Format], files: list[str], texts: Mapping[str, Path]
    ) -> None:
        self._formats, self._files, self._names = formats, files, distinct_names(files)
        self._has_texts, self._output_dir = bool(texts), arguments.output_dir
        self._subtitles = SubtitleOptions.of(SubtitleOptions.typed(arguments))
        self._options = TranscribeOptions.of(TranscribeOptions.typed(arguments)).changed_values()
        default_to_english(arguments)
        self._ensemble: Ensemble = load_ensemble(arguments, distributed=True)
        self._ranks = self._ensemble.engine.ranks
        if "-" in files and self._ranks.count > 1:
            raise EnsembleError("The ranks of torchrun cannot share standard input. Name the file.")
        self._folders: list[TranscriptFolder] = []
        if arguments.output_dir:
            inputs = [*map(Path, files), *texts.values(), *map(Path, filter(None, [getattr(arguments, "terms", None)]))]
            self._open(OutputFolder(arguments.output_dir, arguments.command, arguments.force, inputs), texts)

    def _open(self, output: OutputFolder, texts: Mapping[str, Path]) -> None:
        settings = self._ensemble.engine.spec.digest(self._options)
        checksums = {file: checksum_of(path) for file, path in texts.items()}
        for form in self._formats:
            more = self._subtitles.changed_values() if form.has_cues else {}
            by_file = {
                file: digest(settings, more, checksums.get(file)) if more or texts else settings for file in self._files
            }
            self._folders.append(TranscriptFolder(output, form.suffix, by_file))
        self._names = self._folders[0].names

    def run(self, finish: Callable[[str, "Result"], "Result"]) -> None:
        """Transcribes the recordings, and writes what `finish` makes of each result. It may refuse one."""
        unfinished = [set(folder.unfinished()) for folder in self._folders]
        files = self._remaining(unfinished) if self._folders else self._files
        self._ranks.gather([])  # so that none writes before all have seen what is left
        with skipping_failures(len(files), self._ranks) as skip:
            transcripts = self._transcripts(files[self._ranks.rank :: self._ranks.count], finish, skip)
            if not self._folders:
                self._print(transcripts, files)
                return
            for transcript in transcripts:
                for folder, form, lacking in zip(self._folders, self._formats, unfinished, strict=True):
                    if transcript.file in lacking:
                        folder.write(transcript.file, form.write(transcript))
        if files and not self._ranks.rank:
            print(f"The transcripts are in {self._output_dir}.", file=sys.stderr)

    def _print(self, transcripts: Iterator[Transcript], files: list[str]) -> None:
        """One process prints each as it comes. Of several, the first prints them all at the end, in order."""
        (form,) = self._formats
        label = "{}\t".format if form is FORMATS["text"] else "".format
        texts: Iterable[tuple[str, str]] = ((one.file, form.write(one)) for one in transcripts)
        if self._ranks.count > 1:
            gathered = self._ranks.gather(list(texts))
            texts = [] if self._ranks.rank else sorted(gathered, key=lambda pair: files.index(pair[0]))
        for file, text in texts:
            print(label(file.translate(_ONE_LINE)) + text, end="", flush=True)

    def _remaining(self, unfinished: list[set[str]]) -> list[str]:
        remaining = [file for file in self._names if any(file in lacking for lacking in unfinished)]
        if (finished := self._names.keys() - set(remaining)) and not self._ranks.rank:
            print(f"{len(finished)} of {len(self._names)} files are transcribed already.", file=sys.stderr)
            if unknown := sum(map(self._folders[0].has_unknown_settings, finished)):
                print(
                    f"{unknown} are from an earlier release, whatever its settings. --force redoes them.",
                    file=sys.stderr,
                )
        return remaining

    def _transcripts(
        self, files: list[str], finish: Callable[[str, "Result"], "Result"], skip: Callable[[EnsembleError], None]
    ) -> Iterator[Transcript]:
        """A file that fails is reported, and left out."""
        needs = {name: any(getattr(form, f"needs_{name}") for form in self._formats) for name in ("words", "playback")}
        sources = [sys.stdin.buffer if file == "-" else file for file in files]
        with audio_progress(len(files)) as show:
            options: dict[str, Any] = needs | self._options | ({"words": True} if self._has_texts else {})
            for source, result in self._ensemble.stream(sources, on_error=skip, on_progress=show, **options):
                file = source if isinstance(source, str) else "-"
                try:
                    if any(form.needs_times for form in self._formats):
                        result.require_times(file)
                    result = finish(file, result)
                except EnsembleError as error:
                    skip(error)
                else:
                    yield Transcript(result, file, self._names[file], self._subtitles)
