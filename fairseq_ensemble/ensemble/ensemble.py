"""The Python face of an ensemble. The subcommands are thin callers of it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from torch import Tensor

from ..adaptation.run import Adaptation, adapt
from ..analysis.comparison import Comparison
from ..combiners import Combiner, FitData, save_combiner
from ..combiners.building import build_fittable, fit_combiner
from ..combiners.state import serialize_combiner
from ..data.recording import Source, name_of
from ..engine import inputs
from ..engine.decoding import decode_systems, require_disputes
from ..engine.devices import Ranks, choose_devices
from ..engine.engine import Engine
from ..engine.ensemble_file import resolve_options
from ..engine.results import Decoded, Result, System, format_disputes
from ..engine.spec import EnsembleSpec
from ..fitting.collecting import collect_fit_data, fit_on_pools, require_matching_references
from ..fitting.tuning import Tuning, tune
from ..options import CompareOptions, FitOptions, Options, TranscribeOptions
from ..options.declaration import TERMS
from ..recordings.given_text import timed_text
from ..recordings.transcriber import Transcriber
from ..search.consensus.term_list import TermList
from ..selection import Selector, build_selector
from ..selection.building import serialize_selector
from ..support.arguments import checks_arguments
from ..support.errors import EnsembleError
from ..support.files import OutputFile
from ..support.paths import PathLike
from ..transcripts.one_recording import refuse_a_file_name, spoken_text
from ..transcripts.outside_systems import open_outside_systems
from .explaining import explain
from .explanation import Explanation

Input: TypeAlias = Source | tuple[str, ...]  # a tuple holds a sentence for each member
RuleOptions: TypeAlias = str | Mapping[str, object] | None


class Ensemble:
    """Loaded members with a combiner. Make one with `load`."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.combiner: Combiner = engine.spec.combiner
        self.selector: Selector | None = engine.spec.selector

    @classmethod
    @checks_arguments
    def load(
        cls,
        paths: PathLike | Sequence[PathLike] | None = None,
        data: PathLike | Sequence[PathLike] | None = None,
        *,
        distributed: bool = False,
        **options: object,
    ) -> "Ensemble":
        """Loads checkpoints, hub names and model folders, given as a list or joined by colons.

        `paths`, or the option `ensemble`, may instead be a built-in ensemble's name or an ensemble file. `data` is the
        data folder, which stock members and named subsets need. `options` are the flags' names, as in
        `combiner_weights=[2, 1]` or `beam=1`, and override a file's. With `distributed`, the ranks of a torchrun job
        share the work of `decode`, `compare` and `adapt`, so every rank must make the same calls.
        """
        resolved = resolve_options({"members": paths, "data": data} | options)
        ranks = Ranks.join() if distributed else Ranks()
        devices = choose_devices(resolved, ranks.local)
        return cls(Engine.load(EnsembleSpec(resolved, None, open_outside_systems(resolved.propose)), devices, ranks))

    @property
    def system(self) -> System:
        """Its combiner and selector, over all the members."""
        return System(self.combiner, selector=self.selector)

    @property
    def tokens(self) -> list[str]:
        """The vocabulary, in the order of a profile's last dimension."""
        return self.engine.spec.symbols

    @property
    def default_fit_subset(self) -> str:
        """The usual name of held-out data: dev for speech, and valid for text."""
        return self.engine.corpus.default_fit_subset

    @checks_arguments
    def transcribe(
        self,
        recordings: Source | Iterable[Source],
        sample_rate: int | None = None,
        *,
        disputes: PathLike | None = None,
        force: bool = False,
        **options: object,
    ) -> list[Result]:
        """Decodes paths, binary file objects, or arrays of samples at `sample_rate`. `options` are `stream`'s.

        An array with two dimensions is the channels of one recording. Give several recordings as a list.
        `disputes` is a file to write those to.
        """
        file = self._disputes_file(disputes, "transcribe", force, self.system)
        results = [result for _, result in self.stream(inputs.as_list(recordings), sample_rate, **options)]  # type: ignore[arg-type]
        if file is not None:
            file.write(format_disputes(dispute for result in results for dispute in result.disputes))
        return results

    @checks_arguments
    def stream(
        self,
        recordings: Source | Iterable[Source],
        sample_rate: int | None = None,
        *,
        on_error: Callable[[EnsembleError], None] | None = None,
        on_progress: Callable[[Source, float], None] | None = None,
        terms: PathLike | Iterable[str] | None = None,
        **options: object,
    ) -> Iterator[tuple[Source, Result]]:
        """Yields each recording with its result, in order and in flat memory. `options` are those of recordings.

        With `on_error`, a recording that fails is reported to it and left out. `on_progress` is given a recording,
        and the seconds of it that are done. `terms` are listened for in place of any that the ensemble was loaded with.
        """
        self._require_input("speech")
        transcriber = Transcriber(self.engine, self._system_with(terms), _recording_options(options), on_progress)
        return transcriber.run(inputs.as_recordings(recordings, sample_rate), sample_rate, on_error)

    @checks_arguments
    def align(
        self,
        recording: Source,
        transcript: str | Path,
        sample_rate: int | None = None,
        *,
        keep_heard: bool = False,
        **options: object,
    ) -> Result:
        """Times the spoken words of a text, or of a file if it is a `Path`. `options` are `stream`'s.

        The result's words are the text's, as typed. One that the recording lacks is not `said`. Heard words that the
        text lacks are alternatives, and audible in any `playback`, only with `keep_heard`.
        """
        _refuse_style(options, "align")
        text = spoken_text(transcript, "transcript")
        ((_, heard),) = self.stream([recording], sample_rate, **options | {"words": True})  # type: ignore[arg-type]
        return timed_text(text, heard, name_of(recording, 0), keep_heard)

    @checks_arguments
    def explain(
        self,
        source: Input | None = None,
        reference: str | Path | None = None,
        sample_rate: int | None = None,
        *,
        id: str | int | None = None,
        terms: PathLike | Iterable[str] | None = None,
        **options: object,
    ) -> Explanation:
        """Why it writes what it does for a recording, a sentence, or the row of `gen_subset` that has this `id`.

        With a `reference` or its file's `Path`, which a row brings along, each choice is marked right or wrong.
        """
        _refuse_style(options, "explain")
        system, given = self._system_with(terms), _recording_options(options)
        inputs.require_an_array_for(sample_rate, [source])
        if isinstance(reference, Path):
            reference = " ".join(spoken_text(reference, "reference").split())
        refuse_a_file_name(reference or "", "reference")
        return explain(self.engine, system, source, id if id is None else str(id), reference, sample_rate, given)

    @checks_arguments
    def translate(self, sentences: str | Iterable[str | tuple[str, ...]], *, words: bool = True) -> list[Result]:
        """Decodes sentences: plain for pretrained members, and for fairseq's tokenised as their training text was.

        Where each member has its own data folder, a sentence is a tuple of their sources.
        """
        self._require_input("text")
        lines = inputs.named_lines(self.engine.corpus, inputs.as_list(sentences))
        results = inputs.translate_lines(self.engine, self.system, lines, words)
        self.engine.corpus.warn_of_unknown_lines(lines)
        return results

    @checks_arguments
    def score(
        self, sources: Source | Iterable[Input], texts: str | Sequence[str], sample_rate: int | None = None
    ) -> list[Result]:
        """The combiner's score for a given text of each recording or sentence, as with `--score-reference`."""
        dataset = inputs.build_dataset(self.engine.corpus, inputs.as_list(sources), sample_rate)
        return inputs.score(self.engine, self.system, dataset, inputs.as_list(texts))

    @checks_arguments
    def profiles(
        self, sources: Source | Iterable[Input], texts: str | Sequence[str], sample_rate: int | None = None
    ) -> list[Tensor]:
        """The decision profiles along each given text: log-probabilities, [members, tokens + 1, vocabulary]."""
        dataset = inputs.build_dataset(self.engine.corpus, inputs.as_list(sources), sample_rate)
        return inputs.profiles(self.engine, dataset, inputs.as_list(texts))

    @checks_arguments
    def decode(
        self,
        subset: str,
        systems: Mapping[str, System] | None = None,
        *,
        disputes: PathLike | None = None,
        force: bool = False,
        **search: object,
    ) -> Decoded:
        """Decodes a subset of the data folder with each system. Every encoder runs once, however many there are.

        The default system is this ensemble, named "ensemble". `search` overrides its options, as in `beam=1`.
        `disputes` is a file to write the first system's to. With references, that adds the system "oracle".
        """
        systems = systems or {"ensemble": self.system}
        file = self._disputes_file(disputes, "decode", force, next(iter(systems.values())), **search)
        dataset, title = self.engine.subset(subset), f"Decoding {subset}"
        decoded = decode_systems(self.engine, dataset, systems, title, file is not None, **search)
        if file is not None and not self.engine.ranks.rank:
            file.write(format_disputes(decoded.disputes))
        return decoded

    @checks_arguments
    def fit_data(
        self, subset: str, max_tokens: int | None = None, *, damage: str | None = None, with_context: bool = True
    ) -> FitData:
        """Runs the members once along a subset's references, or under consensus at its disputes, for any combiner.

        `damage` adds a copy of each recording, with `all` the kinds of damage in turn or with those that it names.
        `with_context` takes each member's drafts, and serves only combiners that read a `Context`.
        """
        require_matching_references(self.engine, subset)
        return collect_fit_data(self.engine, subset, _fit_options(max_tokens, damage), with_context=with_context)

    @checks_arguments
    def fit(
        self,
        subset: str,
        combiner: str | Combiner,
        options: RuleOptions = None,
        output: PathLike | None = None,
        max_tokens: int | None = None,
        *,
        damage: str | None = None,
        force: bool = False,
    ) -> Combiner:
        """Fits a combiner on a held-out subset, saves it if `output` is given, and decodes with it from now on."""
        fitted = build_fittable(combiner, options)
        file = None if output is None else OutputFile(Path(output), "fit", force)
        with self.engine.memo.remembering():
            fit_combiner(fitted, self.fit_data(subset, max_tokens, damage=damage, with_context=fitted.takes_context))
        if file is not None:
            file.write(serialize_combiner(fitted, self.engine.spec.provenance(subset)))
        self.combiner = fitted
        return fitted

    @checks_arguments
    def fit_selector(
        self,
        subset: str,
        selector: str | Selector = "rescore",
        options: RuleOptions = None,
        output: PathLike | None = None,
        max_tokens: int | None = None,
        *,
        damage: str | None = None,
        force: bool = False,
    ) -> Selector:
        """Fits a selector as `fit` does a combiner. It learns from what this ensemble's combiner and search find."""
        fitted = build_selector(selector, options=options) if isinstance(selector, str) else selector
        if not fitted.can_fit():
            raise EnsembleError(f"The selector {selector} has nothing to fit. Give it straight to --selector.")
        file = None if output is None else OutputFile(Path(output), "fit", force)
        require_matching_references(self.engine, subset)
        fit_on_pools(self.engine, subset, System(self.combiner, selector=fitted), _fit_options(max_tokens, damage))
        if file is not None:
            file.write(serialize_selector(fitted, self.engine.spec.provenance(subset, "beam")))
        self.selector = fitted
        return fitted

    @checks_arguments
    def tune(
        self,
        subset: str,
        output: PathLike,
        max_tokens: int | None = None,
        *,
        damage: str | None = None,
        force: bool = False,
    ) -> Tuning:
        """Finds the settings with the fewest errors on a held-out subset, and writes them as an ensemble file.

        The result has the error rates `before` and `after`.
        """
        return tune(self.engine, self.system, subset, _fit_options(max_tokens, damage), Path(output), force)

    @checks_arguments
    def adapt(
        self,
        data: PathLike,
        output: PathLike,
        *,
        transcripts: PathLike | None = None,
        member: str | None = None,
        force: bool = False,
    ) -> Adaptation:
        """Trains an adapter for one member, and writes it into the folder `output` with an ensemble file that uses it.

        `data` is a manifest or a folder of recordings, whose texts are beside them, in `transcripts`, or nowhere.
        This ensemble stays as it is: load the result's `ensemble`.
        """
        if self.combiner is not self.engine.spec.combiner or self.selector is not self.engine.spec.selector:
            raise EnsembleError("This ensemble's rule has changed since it loaded. Save that, and load it by its file.")
        return adapt(self.engine, Path(data), Path(output), Path(transcripts) if transcripts else None, member, force)

    @checks_arguments
    def save(self, combiner: Combiner, path: PathLike, subset: str, *, force: bool = False) -> None:
        """Writes a combiner that was fitted on these members and this subset."""
        save_combiner(combiner, path, self.engine.spec.provenance(subset), force=force)

    @checks_arguments
    def compare(
        self,
        fit_subset: str,
        test_subsets: str | Sequence[str],
        output: PathLike,
        *,
        force: bool = False,
        **options: object,
    ) -> Comparison:
        """Compares the members and combiners, and writes the report. `options` are those of comparing."""
        from ..comparison.run import ComparisonRun  # matplotlib is slow to import

        tests = [test_subsets] if isinstance(test_subsets, str) else list(test_subsets)
        with self.engine.memo.remembering():
            run = ComparisonRun(self.engine, fit_subset, tests, Path(output), CompareOptions.of(options), force)
            return run.finish()

    def _disputes_file(
        self, path: PathLike | None, command: str, force: bool, system: System, **search: object
    ) -> OutputFile | None:
        if path is None:
            return None
        require_disputes(self.engine.setup(system, self.engine.options.with_search(search)))
        return OutputFile(Path(path), command, force, map(Path, self.engine.options.named_files))

    def _system_with(self, terms: PathLike | Iterable[str] | None) -> System:
        if terms is None:
            return self.system
        self._require_input("speech")
        return replace(self.system, terms=TermList.of(TERMS.parse(terms)))

    def _require_input(self, reads: str) -> None:
        if reads != (read := self.engine.corpus.reads):
            raise EnsembleError(f"These members read {read}: use {'translate' if read == 'text' else 'transcribe'}.")


def _recording_options(options: Mapping[str, object]) -> TranscribeOptions:
    if of_loading := options.keys() & Options.declared().keys():
        raise EnsembleError(f"'{min(of_loading)}' is an option of the ensemble. Give it to Ensemble.load.")
    return TranscribeOptions.of(options)


def _refuse_style(options: Mapping[str, object], method: str) -> None:
    if "style" in options:
        raise EnsembleError(f"'style' is an option of transcribe, and would have no effect on {method}.")


def _fit_options(max_tokens: int | None, damage: str | None) -> FitOptions:
    return FitOptions.of({"max_fit_tokens": max_tokens, "damage": damage})
