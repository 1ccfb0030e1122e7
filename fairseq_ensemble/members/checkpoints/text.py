"""fairseq's translation models of any architecture, and its language models for `--lm-path`."""

import logging
from collections.abc import Hashable
from pathlib import Path

import torch
from fairseq.data.data_utils import collate_tokens
from torch import Tensor

from ...data.checkpoints import MemberFile
from ...data.vocabulary import EOS, PAD, Vocabulary, as_dictionary, read_symbols
from ...options import Options
from ..location import Location
from ..member import Group, Member, Source, order_of
from .base import Checkpoint, ModelHost
from .generic import LanguageModelGroup


class TextCheckpoint(Checkpoint):
    """A fairseq model that reads tokenized text."""

    reads = "text"

    @classmethod
    def fits(cls, file: MemberFile, options: Options) -> bool:
        return not file.is_speech

    def take_dictionaries(self, symbols: list[str], source_symbols: list[str] | None) -> None:
        super().take_dictionaries(symbols, source_symbols)
        assert source_symbols is not None
        if stored := self.file.settings and self.file.settings.source_symbols:
            order_of(stored, source_symbols, self.name, "source")
        else:
            self._require_size(source_symbols, "encoder")
        self._source = as_dictionary(stored or source_symbols)
        self._source_key = hash(tuple(self._source.symbols))

    @property
    def input_key(self) -> Hashable:
        return self._source_key

    def prepare(self, source: str) -> Tensor:
        return torch.tensor([*map(self._source.index, source.split()), EOS])

    def unknown_parts(self, source: str) -> list[str]:
        return [token for token in dict.fromkeys(source.split()) if token not in self._source]

    def collate(self, prepared: list[Tensor]) -> Tensor:
        return collate_tokens(prepared, PAD, left_pad=self.options.left_pad_source)

    def _host(self) -> ModelHost:
        return ModelHost(as_dictionary(self._symbols), self._source)


logger = logging.getLogger(__name__)


class LanguageModelCheckpoint(Checkpoint):
    """A fairseq language model: a checkpoint with only a decoder."""

    reads = "nothing"

    @classmethod
    def fits(cls, file: MemberFile, options: Options) -> bool:
        return all(name.startswith("decoder.") for name in file.weight_shapes)

    def __init__(self, location: Location, options: Options) -> None:
        super().__init__(location, options)
        self._trained_with = Path(str(self.file.task_config.get("data"))) / "dict.txt"
        if self._trained_with.is_file():
            self.tokenizer = Vocabulary(read_symbols(self._trained_with))

    def take_dictionaries(self, symbols: list[str], source_symbols: list[str] | None) -> None:
        super().take_dictionaries(symbols, source_symbols)
        if self.tokenizer is None:
            logger.warning(
                "Cannot check that the language model %s has the members' dictionary: only their sizes agree, and %s "
                "is not there. If it has another, give that in --member-tokenizers.",
                self.name,
                self._trained_with,
            )

    def prepare(self, source: Source) -> Tensor:
        return torch.empty(0)

    def _host(self) -> ModelHost:
        dictionary = as_dictionary(self._symbols)
        return ModelHost(dictionary, dictionary)

    def build_group(self, member: Member) -> Group:
        return LanguageModelGroup(member.model, [member])
