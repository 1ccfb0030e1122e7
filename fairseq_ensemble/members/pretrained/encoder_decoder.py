"""Hugging Face encoder-decoders: the base of every such kind, and the general kind for speech."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ...errors import EnsembleError
from ...options import Options
from ..capabilities import EncodedGroup
from ..location import Location
from ..member import Group, Limits, Member
from ..registry import register_member_kind
from ..unpadded import OneAtATime
from .base import Pretrained, PretrainedSpeech
from .stepping import Prompted, Stepper


class EncoderDecoder(Pretrained):
    """A Hugging Face encoder-decoder, whose decoder starts from a prompt."""

    @abstractmethod
    def encode(self, member: Member, stepper: Stepper, inputs: Tensor, lengths: Tensor) -> EncodedGroup:
        """Runs the encoder on a batch, and then the decoder on its prompt."""

    def build_group(self, member: Member) -> Group:
        return _EncoderDecoderGroup(member, partial(self.encode, member, self.build_stepper(member)))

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


class _EncoderDecoderGroup(Group):
    def __init__(self, member: Member, encode: Callable[[Tensor, Tensor], EncodedGroup]) -> None:
        self.members, self._encode = [member], encode

    def encode(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> EncodedGroup:
        return self._encode(inputs[0], lengths)


@register_member_kind("pretrained_speech_to_text")
class SpeechToText(EncoderDecoder, PretrainedSpeech):
    """A speech encoder-decoder that `AutoModelForSpeechSeq2Seq` loads."""

    auto_class = "AutoModelForSpeechSeq2Seq"
    model_types = "MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES"

    def __init__(self, location: Location, options: Options) -> None:
        super().__init__(location, options)
        self.prompt = self.stated_prompt()
        positions = self.stated_limit("max_target_positions", "max_position_embeddings")
        self.limits = Limits(target=positions and positions - len(self.prompt))

    def build_group(self, member: Member) -> Group:
        return OneAtATime(super().build_group(member))

    def encode(self, member: Member, stepper: Stepper, inputs: Tensor, lengths: Tensor) -> EncodedGroup:
        def run_encoder(source: Tensor) -> Tensor:
            return member.model.get_encoder()(source.to(member.model.dtype))[0]

        states = member.memo.recall(self.name, inputs, run_encoder)
        return Prompted(stepper, states.new_tensor(self.prompt, dtype=torch.long).expand(len(states), -1), states)
