"""The subcommands that take recordings to transcripts, in files or on standard output: `transcribe` and `align`."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..data.locations import audio_sources
from ..options import SubtitleOptions, TranscribeOptions
from ..options.subcommands import AlignArguments, TranscribeArguments, TranscriptArguments
from ..recordings.formats import FORMATS, Format, Transcript
from ..recordings.transcript_folder import TranscriptFolder, distinct_names
from ..support.arguments import as_flag
from ..support.errors import EnsembleError
from ..support.files import OutputFile, OutputFolder, digest
from ..support.progress import audio_progress
from .shared import load_ensemble, output_file, skipping_failures

if TYPE_CHECKING:
    from ..combiners import Dispute
    from ..ensemble import Ensemble, Result

Postprocess = Callable[[str, "Result"], "Result"]  # takes a file and its result
Skip = Callable[[EnsembleError], None]  # reports a file's error, so that the other files can go on

_ONE_LINE = str.maketrans({"\t": "\\t", "\n": "\\n", "\r": "\\r"})
_OTHER_LANGUAGE = "If it is in another language, try --ensemble multilingual."
# The flags that only some formats read, by the attribute of `Format` that says which.
_FORMAT_FLAGS = {"needs_words": ("aligner", "word_confidence"), "has_cues": ("subtitle_width", "subtitle_seconds")}


def transcribe(arguments: TranscribeArguments) -> None:
    """Transcribe audio and video files, and folders of them, as text, JSON, subtitles, a document or a review page."""
    if arguments.inputs.count("-") > 1:
        raise EnsembleError("- stands for one recording on standard input. Give it once.")
    files = audio_sources(arguments.inputs)
    needs_json = arguments.json or "nbest" in arguments.typed
    formats = _choose_formats(arguments, arguments.format or ("json" if needs_json else "text"), files)
    if needs_json and FORMATS["json"] not in formats:
        raise EnsembleError(f"--json and --nbest write JSON, so they cannot go with --format {arguments.format}.")
    disputes = output_file(arguments, arguments.disputes, *map(Path, files)) if arguments.disputes else None
    _TranscriptionJob(arguments, formats, files, disputes_file=disputes).run(_report_untranscribed_speech)


def _report_untranscribed_speech(file: str, result: "Result") -> "Result":
    if result.unheard and not result.text:
        raise EnsembleError(f"{file} has speech, and the members found no words in it. {_OTHER_LANGUAGE}")
    if spans := _list_spans(result.unheard):
        print(f"{file}: no words were found in the speech at {spans}. {_OTHER_LANGUAGE}", file=sys.stderr)
    return result


def align(arguments: AlignArguments) -> None:
    """Time a given transcript against its recording, or a folder of transcripts against one of recordings."""
    from ..transcripts.one_recording import spoken_text

    files = audio_sources([arguments.audio])
    formats = _choose_formats(arguments, arguments.format or "json", files)
    if arguments.keep_heard and not {FORMATS["json"], FORMATS["html"]} & set(formats):
        raise EnsembleError("--keep-heard would have no effect, except on --format json and html.")
    paths = _find_transcripts(files, Path(arguments.audio), arguments.transcript)
    texts = {file: spoken_text(path, "transcript") for file, path in paths.items()}

    def align_text(file: str, recognized: "Result") -> "Result":
        from ..recordings.given_text import timed_text

        result = timed_text(texts[file], recognized, file, arguments.keep_heard)
        if unspoken := sum(not word.said for word in result.words):
            share = f"{unspoken} of its {len(result.words)} words"
            message = f"{paths[file]}: {share} are not in the recording. Subtitles and CTM leave them out."
            print(message, file=sys.stderr)
        if result.unheard:
            print(f"{paths[file]} has no words for the speech at {_list_spans(result.unheard)}.", file=sys.stderr)
        return result

    given = {file: (text, arguments.keep_heard) for file, text in texts.items()}
    _TranscriptionJob(arguments, formats, files, given, paths.values()).run(align_text)


def _find_transcripts(files: Iterable[str], audio: Path, transcript: Path) -> dict[str, Path]:
    from ..transcripts.folders import TranscriptFiles

    if not transcript.is_dir():
        if audio.is_dir():
            raise EnsembleError(f"{audio} is a folder, so the transcripts must be in a folder too.")
        return dict.fromkeys(files, transcript)
    transcripts = TranscriptFiles(transcript)
    root = audio if audio.is_dir() else audio.parent
    return {file: transcripts.read(transcripts.name_for(Path(file), Path(file).relative_to(root)))[0] for file in files}


def _choose_formats(arguments: TranscriptArguments, listed: str, files: Collection[str]) -> list[Format]:
    """The formats of a list with commas. Flags that none of them would read are refused."""
    names = list(dict.fromkeys(name.strip().lower() for name in listed.split(",")))
    if unknown := [name for name in names if name not in FORMATS]:
        raise EnsembleError(f"Unknown --format '{unknown[0]}'. Choose from: {', '.join(FORMATS)}.")
    formats = [FORMATS[name] for name in names]
    if not arguments.output_dir:
        if unprintable := [name for name in names if not FORMATS[name].is_printable]:
            raise EnsembleError(f"--format {unprintable[0]} cannot be printed. Give --output-dir.")
        if len(formats) > 1:
            raise EnsembleError(f"--format {listed} makes a file of each. Give --output-dir.")
        if formats[0].holds_one_recording and len(files) > 1:
            raise EnsembleError(
                f"--format {listed} is for one recording, and there are {len(files)}. Give --output-dir."
            )
        if arguments.force and not arguments.typed.get("disputes"):
            raise EnsembleError("--force would have no effect without --output-dir.")
    if "-" in files and sys.stdin.isatty():
        raise EnsembleError("- stands for one recording on standard input. Pipe it in, or name its file.")
    for attribute, flags in _FORMAT_FLAGS.items():
        given = [name for name in flags if name in arguments.typed]
        readers = [name for name, form in FORMATS.items() if getattr(form, attribute)]
        if given and set(names).isdisjoint(readers):
            raise EnsembleError(
                f"{as_flag(given[0])} would have no effect on {listed}. Give as --format one of: {', '.join(readers)}."
            )
    return formats


def _list_spans(spans: Sequence[tuple[float, float]]) -> str:
    """Time spans, for a message."""
    return ", ".join(f"{start:.1f} to {end:.1f} s" for start, end in spans)


def _refuse_unused_flags(arguments: TranscriptArguments, ensemble: "Ensemble") -> None:
    setup = ensemble.engine.setup(ensemble.system)
    if arguments.typed.get("disputes"):
        from ..engine.decoding import require_disputes

        require_disputes(setup)
    recombines_hypotheses = setup.options.beam > 1 and setup.beam_stop != "stock"
    if not (setup.is_consensus or setup.selector or recombines_hypotheses):
        for name in ("normalizer", "equivalents"):
            if arguments.typed.get(name):
                raise EnsembleError(f"{as_flag(name)} would have no effect: this search compares no texts.")
    if missing := [folder for folder in setup.options.folders if not Path(folder).is_dir()]:
        raise EnsembleError(f"--data names {missing[0]}, and there is no such folder.")


class _TranscriptionJob:
    """Transcribes recordings, and prints or writes the results. Under torchrun, each rank takes a share of them.

    `sources` are as `audio_sources` gives them. `texts` are the transcripts that `align` was given, with its options:
    they are part of the settings, so that a recording is aligned again when its transcript changes.
    """

    def __init__(
        self,
        arguments: TranscriptArguments,
        formats: list[Format],
        sources: Mapping[str, str],
        texts: Mapping[str, object] | None = None,
        more_inputs: Iterable[Path] = (),
        disputes_file: OutputFile | None = None,
    ) -> None:
        self._formats, self._sources, self._texts = formats, sources, texts or {}
        self._subtitles = SubtitleOptions.of(arguments.typed_for(SubtitleOptions))
        self._options = TranscribeOptions.of(arguments.typed_for(TranscribeOptions))
        self._ensemble: Ensemble = load_ensemble(arguments, distributed=True)
        _refuse_unused_flags(arguments, self._ensemble)
        self._ensemble.engine.corpus.require_outside_texts(list(sources))
        self._disputes_file = disputes_file
        self._disputes: list[list[Dispute]] = []  # by recording
        self._ranks = self._ensemble.engine.ranks
        if "-" in sources and self._ranks.count > 1:
            raise EnsembleError("The ranks of torchrun cannot share standard input. Name the file.")
        spec = self._ensemble.engine.spec
        inputs = [*map(Path, [*sources, *spec.options.named_files]), *spec.added_files, *more_inputs]
        self._output: OutputFolder | None = None
        if arguments.output_dir:
            self._output = OutputFolder(arguments.output_dir, arguments.command, arguments.force, inputs)

    def run(self, postprocess: Postprocess) -> None:
        """Transcribes the recordings. `postprocess` may change each result, or refuse it by raising an error."""
        with skipping_failures(len(self._sources), self._ranks) as skip:
            if self._output:
                self._write(self._output, postprocess, skip)
            else:
                self._print(postprocess, skip)
            if self._disputes_file:
                from ..engine.results import format_disputes

                if (by_recording := self._ranks.gather(self._disputes)) and not self._ranks.rank:
                    self._disputes_file.write(format_disputes(chain(*by_recording)))

    def _print(self, postprocess: Postprocess, skip: Skip) -> None:
        """One process prints each as it comes. Of several, the first prints them all at the end, in order."""
        (form,) = self._formats
        files, names = list(self._sources), distinct_names(self._sources)
        texts: Iterable[tuple[str, str]] = (
            (file, str(form.write(Transcript(result, file, names[file], self._subtitles))))
            for file, result in self._results(files, postprocess, skip)
        )
        if self._ranks.count > 1:
            gathered = self._ranks.gather(list(texts))
            texts = [] if self._ranks.rank else sorted(gathered, key=lambda pair: files.index(pair[0]))
        for file, text in texts:
            label = f"{file.translate(_ONE_LINE)}\t" if form is FORMATS["text"] else ""
            print(label + text, end="", flush=True)

    def _write(self, output: OutputFolder, postprocess: Postprocess, skip: Skip) -> None:
        formats = {form.suffix: form for form in self._formats}
        folder = TranscriptFolder(output, self._sources, formats, self._options.chosen_sound)
        settings = self._settings()
        to_write = self._missing_outputs(output, folder, settings, skip)
        self._ranks.gather([])  # a barrier: no rank writes before all have listed what is left
        # The file of disputes is for all the recordings, so those that have transcripts are decoded too.
        for file, result in self._results(list(self._sources if self._disputes_file else to_write), postprocess, skip):
            if file not in to_write:
                continue
            transcript = Transcript(result, self._sources[file], folder.names[file], self._subtitles, not self._texts)
            texts = {suffix: formats[suffix].write(transcript) for suffix in to_write[file]}
            with_sound = [suffix for suffix in texts if formats[suffix].needs_playback]
            try:
                folder.write(file, texts, settings[file], with_sound)
            except EnsembleError as error:
                skip(error)
        if to_write:
            self._note(f"The transcripts are in {output.path}.")

    def _settings(self) -> dict[str, dict[str, str]]:
        """For each file and suffix, a key that changes when its transcript could."""
        common = self._ensemble.engine.spec.digest(self._options.changed_values())
        settings: dict[str, dict[str, str]] = {file: {} for file in self._sources}
        for file, form in product(self._sources, self._formats):
            subtitles = self._subtitles.changed_values() if form.has_cues else {}
            text = self._texts.get(file)
            settings[file][form.suffix] = digest(common, subtitles, text) if subtitles or text else common
        return settings

    def _missing_outputs(
        self, output: OutputFolder, folder: TranscriptFolder, settings: Mapping[str, Mapping[str, str]], skip: Skip
    ) -> dict[str, list[str]]:
        """The suffixes to write for each recording that lacks any. A file that a person corrected is kept."""
        to_write: dict[str, list[str]] = {}
        finished = []
        for file, name in folder.names.items():
            if name != Path(file).stem and file != "-":
                self._note(f"The transcript of {file} is named {name}, to tell it from another.")
            if not (suffixes := folder.unfinished(file, settings[file])):
                finished.append(file)
            edited = [] if output.force else [suffix for suffix in suffixes if output.was_edited(name + suffix)]
            for suffix in edited:
                path = output.path / (name + suffix)
                self._note(f"{path} was changed after it was written, and is kept. Delete it to have it made again.")
                suffixes.remove(suffix)
            try:
                output.check(*(name + suffix for suffix in suffixes))
            except EnsembleError as error:
                if not self._ranks.rank:
                    skip(error)
            else:
                if suffixes:
                    to_write[file] = suffixes
        if finished:
            self._note(f"{len(finished)} of {len(folder.names)} files are transcribed already.")
        if unknown := sum(folder.has_unknown_settings(file, self._formats[0].suffix) for file in finished):
            self._note(f"{unknown} are from an earlier release, whatever its settings. --force redoes them.")
        return to_write

    def _results(self, files: list[str], postprocess: Postprocess, skip: Skip) -> Iterator[tuple[str, "Result"]]:
        """The results for this rank's share of the files. A file that fails is reported, and left out."""
        files = files[self._ranks.rank :: self._ranks.count]
        options: dict[str, Any] = self._options.changed_values()
        options["words"] = bool(self._texts or self._output) or any(form.needs_words for form in self._formats)
        options["playback"] = any(form.needs_playback for form in self._formats)
        sources = [sys.stdin.buffer if file == "-" else file for file in files]
        names = distinct_names(self._sources) if self._disputes_file else {}
        with audio_progress(len(files)) as show:
            for source, result in self._ensemble.stream(sources, on_error=skip, on_progress=show, **options):
                file = source if isinstance(source, str) else "-"
                try:
                    if any(form.needs_times for form in self._formats):
                        result.require_times(file)
                    result = postprocess(file, result)
                except EnsembleError as error:
                    skip(error)
                else:
                    if self._disputes_file:
                        self._disputes.append([replace(dispute, id=names[file]) for dispute in result.disputes])
                    yield file, result

    def _note(self, message: str) -> None:
        if not self._ranks.rank:
            print(message, file=sys.stderr)
