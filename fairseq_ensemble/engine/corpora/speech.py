"""Recordings and stored features, listed in manifests."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from ...analysis.references import SPEAKER
from ...data.audio_files import read_audio, read_stored_features
from ...data.damage import Damage
from ...data.datasets import RecordingDataset, pack, unpack
from ...data.folder import DataFolder
from ...data.locations import file_of
from ...data.manifest import Utterance, prefix_errors
from ...features import Audio, count_frames
from ...features.audio import DEFAULT_RATE
from ...members import MemberSpec, Tokenizer
from ...members.member import ReadsDataFolder
from ...options import Options
from ...search.sources import Origin, Sources
from ...support.errors import EnsembleError
from .base import Corpus, TextCodec


class Speech(Corpus[Audio | Tensor, RecordingDataset]):
    """The corpus of speech members: recordings or stored features."""

    reads = "speech"
    task_name = "ensemble_speech_to_text"
    default_fit_subset = "dev"
    metric_names = ("wer", "cer")
    longest_source = 6000

    @cached_property
    def folder(self) -> DataFolder:
        return DataFolder(self.root, self.options.config_yaml)

    @cached_property
    def has_language_tags(self) -> bool:
        return self.folder.has_language_tags and bool(self.codec.hidden_tokens)

    def _build_codec(self) -> TextCodec:
        tags = (token for token, symbol in enumerate(self.tokenizer.symbols) if symbol.startswith("<lang:"))
        return TextCodec(self.tokenizer, hidden_tokens=frozenset(tags))

    @property
    def highest_rate(self) -> int:
        """The highest sample rate that a member reads. Recordings are brought down to it as they are read."""
        return max(DEFAULT_RATE, *(spec.sample_rate for spec in self.specs))

    def _choose_tokenizer(self) -> Tokenizer:
        stock = [spec for spec in self.specs if spec.tokenizer is None]
        if stock and not self.options.data:
            raise EnsembleError(f"{stock[0].name} holds no dictionary. Give the folder it was trained from as --data.")
        tokenizer = self.leader.tokenizer
        if tokenizer is None or (stock and set(self.folder.vocabulary().symbols) == set(tokenizer.symbols)):
            return self.folder.vocabulary()
        return tokenizer

    def tokenizer_for(self, spec: MemberSpec) -> Tokenizer:
        return self.tokenizer if spec.reads == "nothing" else self.folder.vocabulary()

    def dataset(self, subset: str) -> RecordingDataset:
        dataset = self.dataset_of_files(self.folder.utterances(subset), subset)
        for system in self.outside_systems:
            system.require(dataset.origins)
        return dataset

    def dataset_of_files(
        self, utterances: Sequence[Utterance], subset: str, constraints: Tensor | None = None
    ) -> RecordingDataset:
        """A dataset that reads each utterance's file when it is needed."""
        # Stored features of the wrong kind are refused before any work starts.
        with prefix_errors(utterances[0].origin):
            if (features := read_stored_features(utterances[0].audio)) is not None:
                self.checked(features, utterances[0].audio)
        dataset = self._dataset(utterances, lambda utterance, _: self._read(utterance), constraints)
        dataset.subset, dataset.origins = subset, [Origin.of(row.id, row.audio, is_row=True) for row in utterances]
        return dataset

    def dataset_of(
        self, named: Sequence[tuple[str, Audio | Tensor]], constraints: Tensor | None = None
    ) -> RecordingDataset:
        utterances = [Utterance(str(row), name, frames_in(content)) for row, (name, content) in enumerate(named)]
        dataset = self._dataset(utterances, lambda utterance, _: pack(named[int(utterance.id)][1]), constraints)
        dataset.origins = [Origin.of(name, name) for name, _ in named]
        return dataset

    def add_damaged(self, name: str, subset: str, damages: Sequence[Damage], keeps_originals: bool) -> str:
        """Each row's damage is seeded by its index, so it is the same every time."""
        dataset = self.subset(subset)
        copies = [replace(utterance, id=f"{utterance.id} (damaged)") for utterance in dataset.utterances]
        rows = {id(copy): row for row, copy in enumerate(copies)}

        def read(utterance: Utterance, _: float) -> Tensor:
            packed = self._read(utterance)
            if (row := rows.get(id(utterance))) is None:
                return packed
            if not isinstance(audio := unpack(packed), Audio):
                raise EnsembleError(f"{utterance.audio} holds stored features, and only recordings can be damaged.")
            return pack(damages[row % len(damages)](audio, np.random.default_rng(row)))

        damaged = self._dataset([*(dataset.utterances if keeps_originals else ()), *copies], read, None)
        damaged.subset, damaged.originals = dataset.subset, len(copies)
        damaged.origins = 2 * list(dataset.origins)
        self._subsets[name] = damaged
        return name

    def _dataset(
        self, utterances: Sequence[Utterance], read: Callable[[Utterance, float], Tensor], constraints: Tensor | None
    ) -> RecordingDataset:
        return RecordingDataset(utterances, read, self.tokenizer, None, self.has_language_tags, constraints)

    def _read(self, utterance: Utterance) -> Tensor:
        with prefix_errors(utterance.origin):
            return pack(self.checked(read_audio(utterance.audio, self.highest_rate), utterance.audio))

    def checked(self, content: Audio | Tensor, location: str) -> Audio | Tensor:
        """Returns the content, unless it is stored features that some member cannot read."""
        if not isinstance(content, Audio):
            for spec in self.specs:
                if spec.view.key or not isinstance(spec, ReadsDataFolder):
                    raise EnsembleError(
                        f"{location} holds stored features, but {spec.name} reads audio. Give the recording."
                    )
                spec.check_stored_features(content, location)
        return content

    def sources(self, sample: dict[str, Any]) -> Sources:
        items = [unpack(row) for row in sample["net_input"]["src_tokens"]]
        subset = sample.get("subset") or self.options.gen_subset
        silent = [row for row, item in enumerate(items) if _is_silent(item)]
        origins = sample.get("origins", ())
        return Sources(items, sample["net_input"]["src_lengths"], "speech", subset, empty=silent, origins=origins)

    def check_search(self, search: Options) -> None:
        super().check_search(search)
        if self.has_language_tags and not (search.prefix_size or search.score_reference or self.options.language):
            raise EnsembleError(
                f"{self.folder.config_path} sets prepend_tgt_lang_tag, so each output must start from its language. "
                "Give --prefix-size 1 to take it from the manifest, or --language."
            )

    def prefixes(self, targets: Tensor | None, size: int, sources: Sources) -> Tensor | None:
        if not (self.codec.hidden_tokens and self.options.language):
            return super().prefixes(targets, size, sources)
        tags = {self.tokenizer.symbols[token][len("<lang:") : -1]: token for token in sorted(self.codec.hidden_tokens)}
        if self.options.language not in tags or size > 1:
            raise EnsembleError(f"--language takes the place of --prefix-size, and is one of: {', '.join(tags)}.")
        return sources.lengths.new_full((len(sources), 1), tags[self.options.language])

    def reference(self, dataset: RecordingDataset, row: int) -> tuple[str, str]:
        return dataset.utterances[row].id, dataset.utterances[row].text or ""

    def details(self, dataset: RecordingDataset) -> tuple[dict[str, list[str]], list[str]]:
        rows = [{SPEAKER: utterance.speaker, **(utterance.columns or {})} for utterance in dataset.utterances]
        names = dict.fromkeys(name for row in rows for name in row)
        columns = {name: [row.get(name, "") for row in rows] for name in names}
        return columns, [utterance.audio for utterance in dataset.utterances]

    def describe_data(self, dataset: RecordingDataset) -> object:
        stats = [file_of(utterance.audio).stat() for utterance in dataset.utterances]
        return dataset.utterances, [(stat.st_size, stat.st_mtime_ns) for stat in stats], self.folder.config

    def explain_too_long(self, dataset: RecordingDataset, row: int, limits: tuple[int, int]) -> str:
        utterance = dataset.utterances[row]
        if (spec := self._member_with_limit_below(utterance.frames)) is None:
            return dataset.explain_too_long(row, limits)
        return (
            f"{utterance.origin or utterance.audio}: '{utterance.id}' lasts {utterance.frames / 100 + 0.02:.2f} s, and "
            f"{spec.name} hears at most {(spec.limits.source or 0) / 100:.0f} s. Split or remove it, or use "
            "`fairseq-ensemble transcribe`, which splits at pauses."
        )


def _is_silent(content: Audio | Tensor) -> bool:
    return content.is_silent if isinstance(content, Audio) else len(content) > 1 and bool((content == content[0]).all())


def frames_in(content: Audio | Tensor) -> int:
    """The number of 10 ms frames in a recording or in stored features."""
    return count_frames(len(content.samples), content.sample_rate) if isinstance(content, Audio) else len(content)
