"""fairseq's language models, for `--lm-path`. They hold no dictionary, but name the folder that did."""

import logging
from pathlib import Path

import torch
from torch import Tensor

from ...data.checkpoints import MemberFile
from ...data.vocabulary import Vocabulary, as_dictionary, read_symbols
from ...options import Options
from ..location import Location
from ..member import Group, Member, Source
from ..registry import register_member_kind
from .base import Checkpoint, ModelHost
from .generic import LanguageModelGroup

logger = logging.getLogger(__name__)


@register_member_kind("fairseq_language_model")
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
