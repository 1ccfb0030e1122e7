"""What `transcribe` and `align` share: their formats, and taking recordings to files or to standard output."""

import argparse
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..options import SubtitleOptions, TranscribeOptions
from ..recordings.formats import FORMATS, Format, Transcript
from ..recordings.transcript_folder import TranscriptFolder, distinct_names
from ..support.arguments import as_flag
from ..support.errors import EnsembleError
from ..support.files import OutputFolder, digest
from ..support.progress import audio_progress
from .shared_flags import add_force_argument, default_to_english, load_ensemble, skipping_failures

if TYPE_CHECKING:
    from ..ensemble import Ensemble, Result

Finish = Callable[[str, "Result"], "Result"]  # takes a file and its result
Skip = Callable[[EnsembleError], None]

_ONE_LINE = str.maketrans({"\t": "\\t", "\n": "\\n", "\r": "\\r"})


def add_output_arguments(parser: argparse.ArgumentParser, default: str) -> None:
    """Adds the flags that say what to write, and where."""
    parser.add_argument("--format", metavar="A,B", help=f"one or more of {', '.join(FORMATS)} (default: {default})")
    parser.add_argument("--output-dir", type=Path, metavar="DIR", help="files for each input; a stopped run resumes")
    add_force_argument(parser)


def choose_formats(arguments: argparse.Namespace, listed: str, files: Collection[str]) -> list[Format]:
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
    if "-" in files and sys.stdin.isatty():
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


def _refuse_idle_flags(arguments: argparse.Namespace, ensemble: "Ensemble") -> None:
    setup = ensemble.engine.setup(ensemble.system)
    recombines_hypotheses = setup.options.beam > 1 and setup.beam_stop != "stock"
    if not (setup.is_consensus or setup.selector or recombines_hypotheses):
        for name in ("normalizer", "equivalents"):
            if getattr(arguments, name):
                raise EnsembleError(f"{as_flag(name)} would have no effect: this search compares no texts.")
    if missing := [folder for folder in setup.options.folders if not Path(folder).is_dir()]:
        raise EnsembleError(f"--data names {missing[0]}, and there is no such folder.")


class Job:
    """Recordings on their way to transcripts. Under torchrun, each rank takes a share of them.

    `sources` are as `audio_sources` gives them. `texts` are any that were given for the recordings, with the options
    that go with them, so that a changed one is not taken for finished.
    """

    def __init__(
        self,
        arguments: argparse.Namespace,
        formats: list[Format],
        sources: Mapping[str, str],
        texts: Mapping[str, object] | None = None,
        more_inputs: Iterable[Path] = (),
    ) -> None:
        self._formats, self._sources, self._texts = formats, sources, texts or {}
        self._subtitles = SubtitleOptions.of(SubtitleOptions.typed(arguments))
        self._options = TranscribeOptions.of(TranscribeOptions.typed(arguments))
        default_to_english(arguments)
        self._ensemble: Ensemble = load_ensemble(arguments, distributed=True)
        _refuse_idle_flags(arguments, self._ensemble)
        self._ranks = self._ensemble.engine.ranks
        if "-" in sources and self._ranks.count > 1:
            raise EnsembleError("The ranks of torchrun cannot share standard input. Name the file.")
        inputs = [*map(Path, [*sources, *self._ensemble.engine.options.named_files]), *more_inputs]
        self._output = arguments.output_dir and OutputFolder(
            arguments.output_dir, arguments.command, arguments.force, inputs
        )

    def run(self, finish: Finish) -> None:
        """Transcribes the recordings, and writes what `finish` makes of each result. It may refuse one."""
        with skipping_failures(len(self._sources), self._ranks) as skip:
            (self._write if self._output else self._print)(finish, skip)

    def _print(self, finish: Finish, skip: Skip) -> None:
        """One process prints each as it comes. Of several, the first prints them all at the end, in order."""
        (form,), files, names = self._formats, list(self._sources), distinct_names(self._sources)
        texts: Iterable[tuple[str, str]] = (
            (file, form.write(Transcript(result, file, names[file], self._subtitles)))
            for file, result in self._results(files, finish, skip)
        )
        if self._ranks.count > 1:
            gathered = self._ranks.gather(list(texts))
            texts = [] if self._ranks.rank else sorted(gathered, key=lambda pair: files.index(pair[0]))
        for file, text in texts:
            label = f"{file.translate(_ONE_LINE)}\t" if form is FORMATS["text"] else ""
            print(label + text, end="", flush=True)

    def _write(self, finish: Finish, skip: Skip) -> None:
        formats = {form.suffix: form for form in self._formats}
        folder = TranscriptFolder(self._output, self._sources, formats, self._options.chosen_sound)
        settings = self._settings()
        lacking = self._lacking(folder, settings, skip)
        self._ranks.gather([])  # so that none writes before all have seen what is left
        for file, result in self._results(list(lacking), finish, skip):
            transcript = Transcript(result, self._sources[file], folder.names[file], self._subtitles)
            texts = {suffix: formats[suffix].write(transcript) for suffix in lacking[file]}
            try:
                folder.write(file, texts, settings[file], [one for one in texts if formats[one].needs_playback])
            except EnsembleError as error:
                skip(error)
        if lacking:
            self._note(f"The transcripts are in {self._output.path}.")

    def _settings(self) -> dict[str, dict[str, str]]:
        """For each file and suffix, a key that changes when its transcript could."""
        common, subtitles = self._ensemble.engine.spec.digest(self._options.changed_values()), self._subtitles
        settings: dict[str, dict[str, str]] = {file: {} for file in self._sources}
        for file, form in product(self._sources, self._formats):
            more, text = subtitles.changed_values() if form.has_cues else {}, self._texts.get(file)
            settings[file][form.suffix] = digest(common, more, text) if more or text else common
        return settings

    def _lacking(
        self, folder: TranscriptFolder, settings: Mapping[str, Mapping[str, str]], skip: Skip
    ) -> dict[str, list[str]]:
        """The suffixes to write for each recording that lacks any. A file that a person corrected is kept."""
        lacking: dict[str, list[str]] = {}
        finished = []
        for file, name in folder.names.items():
            if name != Path(file).stem and file != "-":
                self._note(f"The transcript of {file} is named {name}, to tell it from another.")
            if not (suffixes := folder.unfinished(file, settings[file])):
                finished.append(file)
            for suffix in [one for one in suffixes if not self._output.force and self._output.was_edited(name + one)]:
                path = self._output.path / (name + suffix)
                self._note(f"{path} was changed after it was written, and is kept. Delete it to have it made again.")
                suffixes.remove(suffix)
            try:
                self._output.check(*(name + suffix for suffix in suffixes))
            except EnsembleError as error:
                if not self._ranks.rank:
                    skip(error)
            else:
                lacking |= {file: suffixes} if suffixes else {}
        if finished:
            self._note(f"{len(finished)} of {len(folder.names)} files are transcribed already.")
        if unknown := sum(folder.has_unknown_settings(file, self._formats[0].suffix) for file in finished):
            self._note(f"{unknown} are from an earlier release, whatever its settings. --force redoes them.")
        return lacking

    def _results(self, files: list[str], finish: Finish, skip: Skip) -> Iterator[tuple[str, "Result"]]:
        """Those of this rank's share. A file that fails is reported, and left out."""
        files = files[self._ranks.rank :: self._ranks.count]
        options: dict[str, Any] = self._options.changed_values()
        options["words"] = bool(self._texts) or any(form.needs_words for form in self._formats)
        options["playback"] = any(form.needs_playback for form in self._formats)
        sources = [sys.stdin.buffer if file == "-" else file for file in files]
        with audio_progress(len(files)) as show:
            for source, result in self._ensemble.stream(sources, on_error=skip, on_progress=show, **options):
                file = source if isinstance(source, str) else "-"
                try:
                    if any(form.needs_times for form in self._formats):
                        result.require_times(file)
                    result = finish(file, result)
                except EnsembleError as error:
                    skip(error)
                else:
                    yield file, result

    def _note(self, message: str) -> None:
        if not self._ranks.rank:
            print(message, file=sys.stderr)
