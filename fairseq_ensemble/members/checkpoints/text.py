"""Translation models of any architecture."""

from collections.abc import Hashable

import torch
from fairseq.data.data_utils import collate_tokens
from torch import Tensor

from ...data.checkpoints import MemberFile
from ...data.vocabulary import EOS, PAD, as_dictionary
from ...options import Options
from ..member import order_of
from ..registry import register_member_kind
from .base import Checkpoint, ModelHost


@register_member_kind("fairseq_text")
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
