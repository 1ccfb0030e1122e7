"""Hugging Face encoder-decoders: the base of every such kind, and of those for speech."""

from abc import abstractmethod
from functools import cached_property, partial

from torch import Tensor

from ...support.errors import EnsembleError
from ..capabilities import EncodedGroup
from ..member import Group, Member, SingleGroup
from .base import Pretrained, PretrainedSpeech
from .stepping import Stepper


class EncoderDecoder(Pretrained):
    """A Hugging Face encoder-decoder, whose decoder starts from a prompt."""

    @abstractmethod
    def encode(self, member: Member, stepper: Stepper, inputs: Tensor, lengths: Tensor) -> EncodedGroup:
        """Runs the encoder on a batch, and then the decoder on its prompt."""

    def build_group(self, member: Member) -> Group:
        return SingleGroup(member, partial(self.encode, member, self.build_stepper(member)))

    def build_stepper(self, member: Member) -> Stepper:
        """Builds what runs the member's decoder."""
        return Stepper(member.model, self.build_head(member.device))

    def suppressed_tokens(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        single_bad_words = [word[0] for word in self.setting("bad_words_ids") or () if len(word) == 1]
        always = (*(self.setting("suppress_tokens") or ()), *single_bad_words)
        return always, tuple(self.setting("begin_suppress_tokens") or ())

    def stated_prompt(self) -> list[int]:
        """The tokens that the decoder starts from."""
        starts = [self.setting(name) for name in ("decoder_start_token_id", "bos_token_id")]
        start = next((token for token in starts if token is not None), None)
        forced = self.setting("forced_bos_token_id")
        if start is None:
            raise EnsembleError(f"{self.name} does not say how its decoder starts: it has no decoder_start_token_id.")
        return [start] if forced is None else [start, forced]


class SpeechToText(EncoderDecoder, PretrainedSpeech):
    """A model that `AutoModelForSpeechSeq2Seq` loads."""

    auto_class = "AutoModelForSpeechSeq2Seq"
    model_types = "MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES"

    @cached_property
    def prompt(self) -> list[int]:
        """The tokens that the decoder starts from: by default, those that its settings state."""
        return self.stated_prompt()
