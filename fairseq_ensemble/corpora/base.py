"""The data side of an ensemble: its subsets, its batches, its references and its text."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from fairseq.data import FairseqDataset
from torch import Tensor

from ..data.vocabulary import Vocabulary
from ..errors import EnsembleError
from ..members import MemberSpec, Tokenizer
from ..members.lexicon import Lexicon
from ..members.spec import leader_among
from ..options.ensemble import EnsembleOptions
from ..search.options import SearchOptions
from ..search.sources import Sources

logger = logging.getLogger(__name__)

_MOST_LISTED = 12


class Medium(ABC):
    reads: ClassVar[str] = "text"
    task_name: ClassVar[str] = "ensemble_translation"
    default_fit_subset: ClassVar[str] = "valid"
    metric_names: ClassVar[tuple[str, ...]] = ("bleu", "chrf", "wer")
    longest_source: ClassVar[int] = 1024  # unless --max-source-positions is given

    source_symbols: list[str] | None = None
    language: str | None = None  # of the output, where the data says

    def __init__(self, specs: Sequence[MemberSpec], options: EnsembleOptions) -> None:
        self.specs, self.options = specs, options
        self.leader = specs[leader_among(specs)]
        self.root = Path(options.data or "")
        self.tokenizer = self._choose_tokenizer()
        if options.post_process and not isinstance(self.tokenizer, Vocabulary):
            raise EnsembleError(f"{self.leader.name} joins its own subwords. Leave out --post-process.")

    @abstractmethod
    def _choose_tokenizer(self) -> Tokenizer:
        """The ensemble's tokens, in which the search runs."""

    def tokenizer_for(self, spec: MemberSpec) -> Tokenizer:
        """For a member that holds no dictionary."""
        return self.tokenizer

    def source_symbols_for(self, spec: MemberSpec) -> list[str] | None:
        return self.source_symbols

    def source_of(self, text: str, spec: MemberSpec) -> str:
        """The part of an input that this member reads."""
        return text

    @abstractmethod
    def dataset(self, subset: str) -> FairseqDataset: ...

    @abstractmethod
    def dataset_of(self, named: Sequence[tuple[str, Any]], constraints: Tensor | None = None) -> FairseqDataset:
        """Of sources that are in memory, each with a name for messages."""

    @abstractmethod
    def sources(self, sample: dict[str, Any]) -> Sources:
        """What a batch of one of these datasets holds."""

    @abstractmethod
    def reference(self, dataset: Any, row: int) -> tuple[str, str]:
        """The id and the true text of one row."""

    def details(self, dataset: Any) -> tuple[dict[str, list[str]], list[str]]:
        """Other columns of the rows, by name, and their recordings."""
        return {}, []

    @abstractmethod
    def describe_data(self, dataset: Any) -> object:
        """Something whose `repr` changes when the dataset's contents do."""

    @abstractmethod
    def explain_too_long(self, dataset: Any, row: int, limits: tuple[int, int]) -> str:
        """The message that refuses a row beyond the limits."""

    @cached_property
    def hidden_tokens(self) -> set[int]:
        """Tokens that are left out of the printed text."""
        return set()

    def detokenize(self, tokens: Tensor, lexicon: Lexicon | None = None) -> str:
        """`lexicon` is that of the tokens, where they may be another member's than the leader's."""
        if lexicon is None or lexicon.symbols is self.tokenizer.symbols:
            return self._detokenize(tokens)
        if isinstance(lexicon.tokenizer, Vocabulary):  # --post-process is for the leader's subwords
            return lexicon.text_of(tokens.tolist())
        return lexicon.tokenizer.decode(tokens.tolist())

    def _detokenize(self, tokens: Tensor) -> str:
        return self.tokenizer.decode([token for token in tokens.tolist() if token not in self.hidden_tokens])

    @property
    def can_encode_output(self) -> bool:
        """Whether `tokenizer.encode` undoes `detokenize`."""
        return not (self.options.post_process and self.reads == "text") and not self.hidden_tokens

    @property
    def most_sentences(self) -> int | None:
        """In a batch, unless --batch-size is given."""
        return min(filter(None, (spec.limits.sentences for spec in self.specs)), default=None)

    def limits_in_batches(self, limits: tuple[int, int], max_tokens: int | None) -> tuple[int, int]:
        """A row longer than a batch would fail an assertion in fairseq, which names no row."""
        return min(limits[0], max_tokens or limits[0]), limits[1]

    def check_search(self, search: SearchOptions) -> None:
        """Refuse search flags that mean nothing for this input."""
        if search.match_source_len:
            raise EnsembleError("--match-source-len has a meaning only for binarised text.")

    def prefixes(self, targets: Tensor | None, size: int, sources: Sources) -> Tensor | None:
        """What each output must start with: `size` tokens of its reference."""
        if size and targets is None:
            raise EnsembleError("--prefix-size takes its tokens from references, and this input has none.")
        return targets[:, :size] if size and targets is not None else None

    def warn_of_unknown_lines(self, named: Sequence[tuple[str, Any]]) -> None:
        for name, text in named:
            for spec in self.specs:
                if unknown := spec.unknown_parts(self.source_of(text, spec)):
                    listed = " ".join(unknown[:_MOST_LISTED]) + " ..." * (len(unknown) > _MOST_LISTED)
                    logger.warning(
                        "%s has what %s cannot read, and the output may lack it: %s", name, spec.name, listed
                    )
                    break

    def sentences_in(self, line: str) -> list[str]:
        """The parts of a line that are translated apart."""
        return [line]

    def _member_that_refuses(self, length: int) -> MemberSpec | None:
        return next((spec for spec in self.specs if length > (spec.limits.source or length)), None)
