"""fairseq's language models, for `--lm-path`. They hold no dictionary, and are built over the ensemble's."""

import logging
from pathlib import Path

import torch
from torch import Tensor

from ...data.checkpoints import MemberFile
from ...data.vocabulary import as_dictionary, read_symbols
from ...errors import EnsembleError
from ..member import Group, Member
from ..registry import register_member_kind
from ..spec import MemberOptions, Source
from .base import Checkpoint, ModelHost
from .generic import LanguageModelGroup

logger = logging.getLogger(__name__)


@register_member_kind("fairseq_language_model")
class LanguageModelCheckpoint(Checkpoint):
    reads = "nothing"

    @classmethod
    def fits(cls, file: MemberFile, options: MemberOptions) -> bool:
        return all(name.startswith("decoder.") for name in file.weight_shapes)

    def join(self, symbols: list[str], source_symbols: list[str] | None) -> Tensor | None:
        super().join(symbols, source_symbols)
        trained_with = Path(str(self.file.task_config.get("data"))) / "dict.txt"
        if not trained_with.is_file():
            logger.warning(
                "Cannot check that the language model %s has the members' dictionary: only their sizes agree, and %s "
                "is not there.",
                self.name,
                trained_with,
            )
        elif read_symbols(trained_with) != symbols:
            raise EnsembleError(
                f"The language model {self.name} was trained with {trained_with}, which is not the members' "
                "dictionary. Binarise its text with --srcdict set to their dictionary."
            )
        return None

    def prepare(self, source: Source) -> Tensor:
        return torch.empty(0)

    def _host(self) -> ModelHost:
        dictionary = as_dictionary(self._symbols)
        return ModelHost(dictionary, dictionary)

    def build_group(self, member: Member) -> Group:
        return LanguageModelGroup(member.model, [member])
