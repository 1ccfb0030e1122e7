"""What all fairseq checkpoints share: their tokens, their fingerprint and the building of their model."""

from abc import abstractmethod
from argparse import Namespace

import torch
from fairseq import checkpoint_utils
from fairseq.data import Dictionary
from fairseq.tasks import FairseqTask
from torch import nn

from fairseq_ensemble_startup.safe_loading import CheckpointError

from ... import models  # noqa: F401 (registers our architectures)
from ...data.checkpoints import MemberFile, trusting
from ...options import Options
from ...support.errors import EnsembleError
from ..location import Location
from ..member import Group, Member, MemberSpec, Traits
from .fairseq_data import as_dictionary
from .generic import GenericGroup


class Checkpoint(MemberSpec):
    """A member that fairseq trained."""

    def __init__(self, location: Location, options: Options) -> None:
        super().__init__(location, options)
        assert location.checkpoint is not None
        self.file = location.checkpoint
        self.has_ctc_head = self.file.has_ctc_head
        self.model_overrides: dict[str, object] = {}
        self.traits = Traits(
            reads_tokenized_text=True, beam_stop="stock", has_costly_steps=False, needs_short_chunks=True
        )
        if self.file.settings is not None:
            self.tokenizer = self.file.settings.vocabulary
            self.traits.joint_ctc_weight = self.file.settings.joint_ctc_weight
            self.traits.usual_seconds = self.file.settings.usual_seconds

    @classmethod
    def recognizes(cls, location: Location, options: Options) -> bool:
        return location.checkpoint is not None and cls.fits(location.checkpoint, options)

    @classmethod
    @abstractmethod
    def fits(cls, file: MemberFile, options: Options) -> bool:
        """Whether a checkpoint is of this kind."""

    @property
    def fingerprint(self) -> str:
        with trusting(self.options.trust_checkpoints):
            return self.file.fingerprint

    def take_dictionaries(self, symbols: list[str], source_symbols: list[str] | None) -> None:
        self._symbols = symbols
        self._require_size(symbols, "decoder")

    def _require_size(self, symbols: list[str], side: str) -> None:
        """Checks a dictionary's size, which is all that a stock checkpoint tells of it."""
        rows = self.file.embedding_rows.get(side, len(symbols))
        if rows != len(symbols):
            raise EnsembleError(
                f"{self.name} has {rows} {'target' if side == 'decoder' else 'source'} tokens, but the ensemble's "
                f"dictionary has {len(symbols)}. Give its own: as a folder for each member in DATA=a:b, which is for "
                "text, or in --member-tokenizers."
            )

    def load(self, device: torch.device, dtype: torch.dtype) -> nn.Module:
        try:
            with trusting(self.options.trust_checkpoints):
                (model,), self.stored_config, _ = checkpoint_utils.load_model_ensemble_and_task(
                    [str(self.file.path)], self.model_overrides or None, self._stub_task()
                )
        except CheckpointError as error:
            raise EnsembleError(f"{self.name}: {error}") from None
        return model.to(device, dtype).eval()

    def _stub_task(self) -> "StubTask":
        return StubTask(as_dictionary(self._symbols))

    def build_group(self, member: Member) -> Group:
        return GenericGroup(member)


class StubTask(FairseqTask):
    """A stand-in for the task that fairseq builds a model from, with only the parts that it reads."""

    # These replace fairseq's read-only properties.
    target_dictionary: Dictionary | None = None
    source_dictionary: Dictionary | None = None

    def __init__(self, target: Dictionary, source: Dictionary | None = None, input_width: int | None = None) -> None:
        super().__init__(Namespace())
        self.target_dictionary, self.source_dictionary, self.input_width = target, source, input_width

    def load_state_dict(self, state_dict: dict[str, object]) -> None:
        """Does nothing, because the member's settings have been read already."""
