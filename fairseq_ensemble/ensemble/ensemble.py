"""The Python face of an ensemble. The subcommands are thin callers of it."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..combiners import Combiner, FitData, save_combiner
from ..combiners.building import build_fittable
from ..combiners.state import serialize
from ..engine import inputs
from ..engine.engine import Runner
from ..engine.ensemble_file import with_ensemble_file
from ..engine.loading import LoadedMembers, choose_devices
from ..engine.ranks import Ranks
from ..engine.results import Decoded, Result, System
from ..engine.spec import Lineup
from ..errors import EnsembleError
from ..files import OutputFile
from ..fitting.collecting import collect_fit_data, collect_pools
from ..fitting.tuning import Tuning, tune
from ..flags import DEFAULT_MAX_FIT_TOKENS
from ..options.ensemble import EnsembleOptions
from ..selection import Selector, build_selector
from ..selection.building import serialize_selector
from ..transcription.channels import SoundChoice
from ..transcription.chunks import ExtraPasses
from ..transcription.transcriber import Transcriber

if TYPE_CHECKING:
    from ..analysis.comparison import Comparison

PathLike = str | os.PathLike[str]


class Ensemble:
    """Loaded members with a combiner. Make one with `load`; docs/python.md has examples."""

    def __init__(self, runner: Runner, flags: Mapping[str, Any]) -> None:
        self.runner = runner
        self.combiner: Combiner = runner.lineup.combiner
        self.selector: Selector | None = runner.lineup.selector
        self._flags = flags

    @classmethod
    def load(
        cls,
        paths: PathLike | Sequence[PathLike] | None = None,
        data: PathLike | Sequence[PathLike] | None = None,
        *,
        combiner: str | Combiner | None = None,
        cpu: bool = False,
        fp16: bool = False,
        max_tokens: int | None = None,
        batch_size: int | None = None,
        trust_checkpoints: bool = False,
        member_devices: str | Sequence[str] | None = None,
        distributed: bool = False,
        ensemble: PathLike | None = None,
        **flags: Any,
    ) -> "Ensemble":
        """Load checkpoints, hub names and model folders, given as a list or joined by colons.

        `paths`, or `ensemble`, may instead be a built-in ensemble's name or an ensemble file. Flags override it.

        `data` is the data folder, which stock members and named subsets need. `flags` are `fairseq-generate`'s
        decoding flags by name, as in `combiner_weights=[2, 1]`, `combiner_state="dt.safetensors"` or `beam=1`.
        The members are spread evenly over `member_devices`. With `distributed`, the ranks of a torchrun job share the
        work of `decode` and `compare`, so every rank must make the same calls.
        """
        flags |= {"cpu": cpu, "fp16": fp16, "max_tokens": max_tokens, "batch_size": batch_size}
        flags |= {"trust_checkpoints": trust_checkpoints, "combiner": combiner}
        paths, data, flags = with_ensemble_file(paths, data, ensemble, flags)
        options = EnsembleOptions.from_flags(paths, data, flags)
        del flags["combiner"]  # which the lineup holds
        ranks = Ranks.join() if distributed else Ranks()
        devices = choose_devices(
            member_devices, cpu or (options.precision == "int8" and not member_devices), ranks.local
        )
        with torch.random.fork_rng(devices=[]):  # models are built with random weights before theirs load
            return cls(Runner(LoadedMembers.load(Lineup(options), devices), ranks), flags)

    @property
    def system(self) -> System:
        return System(self.combiner, selector=self.selector)

    @property
    def tokens(self) -> list[str]:
        """The vocabulary, in the order of a profile's last dimension."""
        return self.runner.lineup.symbols

    @property
    def default_fit_subset(self) -> str:
        return self.runner.medium.default_fit_subset

    def transcribe(self, recordings: Any, sample_rate: int | None = None, **options: Any) -> list[Result]:
        """Decode paths, binary file objects, or arrays of samples at `sample_rate`. `options` are those of `stream`."""
        return [result for _, result in self.stream(inputs.as_list(recordings), sample_rate, **options)]

    def stream(
        self,
        recordings: Iterable[Any],
        sample_rate: int | None = None,
        *,
        words: bool = True,
        max_seconds: float | None = None,
        on_error: Callable[[EnsembleError], None] | None = None,
        vad: bool = True,
        aligner: str = "auto",
        agreement: bool = False,
        track: int | None = None,
        channels: str | int = "auto",
        on_progress: Callable[[Any, float], None] | None = None,
    ) -> Iterator[tuple[Any, Result]]:
        """Yield each recording with its result, in order and in flat memory.

        Its speech is found, unless `vad` is off, and cut into pieces that suit the members or last `max_seconds`.
        `words=False` skips the pass that rates and times each word, and `aligner="attention"` times them without CTC.
        `agreement` fills in each segment's. With `on_error`, an unreadable recording is reported to it and left out.
        `on_progress` is given a recording, and the seconds of it that are done. `track` and `channels` are the flags
        that choose which sound to read.
        """
        self._require_input("speech")
        transcriber = Transcriber(
            self.runner,
            self.system,
            ExtraPasses(words, agreement, aligner),
            SoundChoice(track, channels),
            max_seconds,
            vad,
            on_progress,
        )
        return transcriber.run(recordings, sample_rate, on_error)

    def translate(self, sentences: str | Sequence[str | tuple[str, ...]], *, words: bool = True) -> list[Result]:
        """Decode sentences: plain for pretrained members, and for fairseq's tokenised as their training text was.

        Where each member has its own data folder, a sentence is a tuple of their sources.
        """
        self._require_input("text")
        lines = inputs.named_lines(self.runner, inputs.as_list(sentences))
        results = inputs.translate_lines(self.runner, self.system, lines, words)
        self.runner.medium.warn_of_unknown_lines(lines)
        return results

    def score(self, sources: Any, texts: str | Sequence[str], sample_rate: int | None = None) -> list[Result]:
        """The combiner's score for a given text of each recording or sentence, as with `--score-reference`."""
        return inputs.score(self.runner, self.system, self._dataset(sources, sample_rate), inputs.as_list(texts))

    def profiles(self, sources: Any, texts: str | Sequence[str], sample_rate: int | None = None) -> list[Tensor]:
        """The decision profiles along each given text: log-probabilities, [members, tokens + 1, vocabulary]."""
        return inputs.profiles(self.runner, self._dataset(sources, sample_rate), inputs.as_list(texts))

    def decode(self, subset: str, systems: Mapping[str, System] | None = None, **search: Any) -> Decoded:
        """Decode a subset of the data folder with each system. Every encoder runs once, however many there are.

        The default system is this ensemble, named "ensemble". `search` overrides generation flags, as in `beam=1`.
        """
        systems = systems or {"ensemble": self.system}
        return self.runner.decode(self.runner.dataset(subset), systems, f"Decoding {subset}", **search)

    def fit_data(
        self,
        subset: str,
        max_tokens: int = DEFAULT_MAX_FIT_TOKENS,
        *,
        damage: str | None = None,
        with_context: bool = True,
    ) -> FitData:
        """Run the members once along a subset's references. Any number of combiners can fit on the result.

        `damage` adds a copy of each recording, with `all` the kinds of damage in turn or with those that it names.
        `with_context` takes a greedy search by each member, and serves only combiners that read a `Context`.
        """
        return collect_fit_data(self.runner, self.runner.with_damage(subset, damage), max_tokens, None, with_context)

    def fit(
        self,
        subset: str,
        combiner: str | Combiner,
        options: str | Mapping[str, Any] | None = None,
        output: PathLike | None = None,
        max_tokens: int = DEFAULT_MAX_FIT_TOKENS,
        *,
        damage: str | None = None,
        force: bool = False,
    ) -> Combiner:
        """Fit a combiner on a held-out subset, save it if `output` is given, and decode with it from now on."""
        fitted = build_fittable(combiner, options)
        file = None if output is None else OutputFile(Path(output), "fit", force)
        with self.runner.loaded.memo.remembering():
            fitted.fit(self.fit_data(subset, max_tokens, damage=damage, with_context=fitted.takes_context))
        if file is not None:
            file.write(serialize(fitted, self.runner.lineup.provenance(subset)))
        self.combiner = fitted
        return fitted

    def fit_selector(
        self,
        subset: str,
        selector: str | Selector = "rescore",
        options: str | Mapping[str, Any] | None = None,
        output: PathLike | None = None,
        max_tokens: int = DEFAULT_MAX_FIT_TOKENS,
        *,
        damage: str | None = None,
        force: bool = False,
    ) -> Selector:
        """As `fit`, for a selector. It learns from what this ensemble's combiner and search find."""
        fitted: Any = build_selector(selector, options=options) if isinstance(selector, str) else selector
        if not fitted.can_fit():
            raise EnsembleError(f"The selector {selector} has nothing to fit. Give it straight to --selector.")
        file = None if output is None else OutputFile(Path(output), "fit", force)
        system = System(self.combiner, selector=fitted)
        fitted.fit(*collect_pools(self.runner, self.runner.with_damage(subset, damage), system, max_tokens))
        if file is not None:
            file.write(serialize_selector(fitted, self.runner.lineup.provenance(subset)))
        self.selector = fitted
        return fitted

    def tune(
        self,
        subset: str,
        output: PathLike,
        max_tokens: int = DEFAULT_MAX_FIT_TOKENS,
        *,
        damage: str | None = None,
        force: bool = False,
    ) -> Tuning:
        """Choose the settings that make the fewest errors on a held-out subset, and write them as an ensemble file."""
        return tune(self.runner, self.system, subset, damage, max_tokens, self._flags, Path(output), force)

    def save(self, combiner: Combiner, path: PathLike, subset: str, *, force: bool = False) -> None:
        """Write a combiner that was fitted on these members and this subset."""
        save_combiner(combiner, path, self.runner.lineup.provenance(subset), force=force)

    def compare(
        self, fit_subset: str, test_subsets: str | Sequence[str], output: PathLike, **options: Any
    ) -> "Comparison":
        """Compare the members and combiners, and write the report. `options` are the fields of `CompareOptions`."""
        from ..comparison.run import CompareOptions, compare  # matplotlib is slow to import

        tests = inputs.as_list(test_subsets)
        with self.runner.loaded.memo.remembering():
            return compare(self.runner, fit_subset, tests, Path(output), CompareOptions(**options), self._flags)

    def _dataset(self, sources: Any, sample_rate: int | None) -> Any:
        return inputs.build_dataset(self.runner, inputs.as_list(sources), sample_rate)

    def _require_input(self, reads: str) -> None:
        if reads != (own := self.runner.medium.reads):
            raise EnsembleError(f"These members read {own}: use {'translate' if own == 'text' else 'transcribe'}.")
