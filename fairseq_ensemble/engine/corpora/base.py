"""The data side of an ensemble: its subsets, its batches, its references and its text."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from torch import Tensor

from ...data.damage import Damage, parse_damages
from ...data.datasets import Dataset
from ...data.vocabulary import Tokenizer, Vocabulary, join_subwords
from ...members import MemberSpec
from ...members.member import ReportsUnknownInput, leader_among
from ...members.token_set import TokenSet
from ...options import Options
from ...search.consensus.outside import OutsideSystem
from ...search.sources import Origin, Sources
from ...support.errors import EnsembleError

logger = logging.getLogger(__name__)

_MAX_LISTED = 12
Content = TypeVar("Content")  # of one input: a text, or a recording
DatasetType = TypeVar("DatasetType", bound=Dataset)


@dataclass(frozen=True)
class TextCodec:
    """The leader's tokenizer, with what the options add to it."""

    tokenizer: Tokenizer
    post_process: str | None = None  # how subwords are joined
    hidden_tokens: frozenset[int] = frozenset()  # such as language tags

    def detokenize(self, tokens: Tensor, token_set: TokenSet | None = None) -> str:
        """The text of some tokens. `token_set` is theirs, if they may be from another member than the leader."""
        if token_set is None or token_set.symbols is self.tokenizer.symbols:
            text = self.tokenizer.decode([token for token in tokens.tolist() if token not in self.hidden_tokens])
            return join_subwords(text, self.post_process)
        if isinstance(token_set.tokenizer, Vocabulary):  # --post-process is for the leader's subwords
            return token_set.text_of(tokens.tolist())
        return token_set.tokenizer.decode(tokens.tolist())

    @property
    def is_reversible(self) -> bool:
        """Whether `tokenizer.encode` undoes `detokenize`."""
        return not (self.post_process or self.hidden_tokens)


class Corpus(ABC, Generic[Content, DatasetType]):
    """What some members read, of one kind: speech, binarised text or plain text."""

    reads: ClassVar[str] = "text"
    task_name: ClassVar[str] = "ensemble_translation"
    default_fit_subset: ClassVar[str] = "valid"
    metric_names: ClassVar[tuple[str, ...]] = ("bleu", "chrf", "wer")
    longest_source: ClassVar[int] = 1024  # unless --max-source-positions is given

    source_symbols: list[str] | None = None
    language: str | None = None  # of the output, where the data says
    outside_systems: Sequence[OutsideSystem] = ()  # which must have a text for each row of a subset

    def __init__(self, specs: Sequence[MemberSpec], options: Options) -> None:
        self.specs, self.options = specs, options
        self.leader = specs[leader_among(specs)]
        self.root = Path(options.data or "")
        self.tokenizer = self._choose_tokenizer()
        if options.post_process and not isinstance(self.tokenizer, Vocabulary):
            raise EnsembleError(f"{self.leader.name} joins its own subwords. Leave out --post-process.")
        self.codec = self._build_codec()
        self._subsets: dict[str, DatasetType] = {}

    def _build_codec(self) -> TextCodec:
        return TextCodec(self.tokenizer)

    def subset(self, name: str) -> DatasetType:
        """A subset of the data folder, or one that `add_damaged` made. It is read once."""
        if not self.options.data:
            raise EnsembleError(f"The subset '{name}' is in a data folder: give it to Ensemble.load as data=.")
        if name not in self._subsets:
            self._subsets[name] = self.dataset(name)
        return self._subsets[name]

    def require_outside_texts(self, recordings: Sequence[str]) -> None:
        """Refuses recordings, by their names, for which an outside system has no text."""
        for system in self.outside_systems:
            system.require([Origin.of(name, name) for name in recordings])

    def with_damage(self, subset: str, damage: str | None) -> str:
        """The name of a subset that holds these rows, and then a damaged copy of each. The damages alternate."""
        if damage is None:
            return subset
        return self.add_damaged(f"{subset} with {damage} damage", subset, parse_damages(damage), keeps_originals=True)

    def add_damaged(self, name: str, subset: str, damages: Sequence[Damage], keeps_originals: bool) -> str:
        """Makes a subset with a damaged copy of each row, after the rows themselves if they are kept."""
        raise EnsembleError("Noise and other damage are for speech, and these members read text.")

    def ordered_rows(self, dataset: DatasetType) -> np.ndarray:
        """A dataset's rows in the order in which they are batched, which is the same every time."""
        return dataset.ordered_indices()

    def references(self, dataset: DatasetType) -> tuple[list[str], list[str]]:
        """The ids and the true texts of a dataset's rows."""
        pairs = [self.reference(dataset, row) for row in sorted(dataset.ordered_indices().tolist())]
        return [name for name, _ in pairs], [text for _, text in pairs]

    @abstractmethod
    def _choose_tokenizer(self) -> Tokenizer:
        """The ensemble's tokens, in which the search runs."""

    def tokenizer_for(self, spec: MemberSpec) -> Tokenizer:
        """The tokenizer of a member that holds no dictionary."""
        return self.tokenizer

    def source_symbols_for(self, spec: MemberSpec) -> list[str] | None:
        """The source vocabulary of a member that holds no dictionary."""
        return self.source_symbols

    def source_of(self, text: str, spec: MemberSpec) -> str:
        """The part of an input that this member reads."""
        return text

    @abstractmethod
    def dataset(self, subset: str) -> DatasetType:
        """Reads a subset of the data folder."""

    @abstractmethod
    def dataset_of(self, named: Sequence[tuple[str, Content]], constraints: Tensor | None = None) -> DatasetType:
        """A dataset of sources that are in memory, each with a name for messages."""

    @abstractmethod
    def sources(self, sample: dict[str, Any]) -> Sources:
        """What a batch of one of these datasets holds."""

    @abstractmethod
    def reference(self, dataset: DatasetType, row: int) -> tuple[str, str]:
        """The id and the true text of one row."""

    def details(self, dataset: DatasetType) -> tuple[dict[str, list[str]], list[str]]:
        """Other columns of the rows, by name, and their recordings."""
        return {}, []

    def source_texts(self, dataset: DatasetType) -> list[str]:
        """What each row's text translates, if that is text too."""
        return []

    @abstractmethod
    def describe_data(self, dataset: DatasetType) -> object:
        """Something whose `repr` changes when the dataset's contents do."""

    @abstractmethod
    def explain_too_long(self, dataset: DatasetType, row: int, limits: tuple[int, int]) -> str:
        """The message that refuses a row beyond the limits."""

    @property
    def max_sentences(self) -> int | None:
        """The most rows in a batch, unless --batch-size is given."""
        return min(filter(None, (spec.limits.sentences for spec in self.specs)), default=None)

    def limits_in_batches(self, limits: tuple[int, int], max_tokens: int | None) -> tuple[int, int]:
        """The length limits, cut to a batch's size. A longer row would fail in fairseq, which names no row."""
        return min(limits[0], max_tokens or limits[0]), limits[1]

    def check_search(self, search: Options) -> None:
        """Refuse search flags that mean nothing for this input."""
        if search.match_source_len:
            raise EnsembleError("--match-source-len has a meaning only for binarised text.")

    def prefixes(self, targets: Tensor | None, size: int, sources: Sources) -> Tensor | None:
        """What each output must start with: `size` tokens of its reference."""
        if size and targets is None:
            raise EnsembleError("--prefix-size takes its tokens from references, and this input has none.")
        return targets[:, :size] if size and targets is not None else None

    def warn_of_unknown_lines(self, named: Sequence[tuple[str, str]]) -> None:
        """Warns of each line that holds something which a member cannot read."""
        for name, text in named:
            for spec in self.specs:
                if isinstance(spec, ReportsUnknownInput) and (
                    unknown := spec.unknown_parts(self.source_of(text, spec))
                ):
                    listed = " ".join(unknown[:_MAX_LISTED]) + (" ..." if len(unknown) > _MAX_LISTED else "")
                    message = "%s has what %s cannot read, and the output may lack it: %s"
                    logger.warning(message, name, spec.name, listed)
                    break

    def sentences_in(self, line: str) -> list[str]:
        """The parts of a line that are translated separately."""
        return [line]

    def _member_with_limit_below(self, length: int) -> MemberSpec | None:
        return next((spec for spec in self.specs if length > (spec.limits.source or length)), None)
