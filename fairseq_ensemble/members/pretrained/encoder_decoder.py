"""What sequence-to-sequence models share, and the kind for those that read speech."""

from abc import abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from ...errors import EnsembleError
from ...features import Audio
from ...options import Options
from ..capabilities import EncodedGroup
from ..location import Location
from ..member import Group, Limits, Member
from ..registry import register_member_kind
from ..unpadded import OneAtATime
from .base import Pretrained, extract
from .stepping import Prompted, Stepper


class EncoderDecoder(Pretrained):
    @abstractmethod
    def encode(self, member: Member, stepper: Stepper, inputs: Tensor, lengths: Tensor) -> EncodedGroup: ...

    def build_group(self, member: Member) -> Group:
        stepper = self.build_stepper(member)
        return _Group(member, lambda inputs, lengths: self.encode(member, stepper, inputs, lengths))

    def build_stepper(self, member: Member) -> Stepper:
        return Stepper(member.model, self.build_head(member.device))

    def suppressed_tokens(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        single_bad_words = [word[0] for word in self.setting("bad_words_ids") or () if len(word) == 1]
        always = (*(self.setting("suppress_tokens") or ()), *single_bad_words)
        return always, tuple(self.setting("begin_suppress_tokens") or ())

    def stated_prompt(self) -> list[int]:
        """The tokens that the decoder starts from."""
        starts = [self.setting(name) for name in ("decoder_start_token_id", "bos_token_id")]
        start = next((own for own in starts if own is not None), None)
        forced = self.setting("forced_bos_token_id")
        if start is None:
            raise EnsembleError(f"{self.name} does not say how its decoder starts: it has no decoder_start_token_id.")
        return [start] if forced is None else [start, forced]


def after_prompt(stepper: Stepper, prompt: list[int], states: Tensor, mask: Tensor | None = None) -> Prompted:
    ids = torch.tensor(prompt, device=states.device).expand(len(states), -1)
    return Prompted(stepper, ids, None, states, mask)


class _Group(Group):
    def __init__(self, member: Member, encode: Callable[[Tensor, Tensor], EncodedGroup]) -> None:
        self.members, self._encode = [member], encode

    def encode(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> EncodedGroup:
        return self._encode(inputs[0], lengths)


@register_member_kind("pretrained_speech_to_text")
class SpeechToText(EncoderDecoder):
    reads = "speech"
    auto_class = "AutoModelForSpeechSeq2Seq"
    model_types = "MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES"

    def __init__(self, location: Location, options: Options) -> None:
        super().__init__(location, options)
        self.extractor = self._open("AutoFeatureExtractor")
        self.sample_rate = self.extractor.sampling_rate
        self.prompt = self.stated_prompt()
        positions = self.stated_limit("max_target_positions", "max_position_embeddings")
        self.limits = Limits(target=positions and positions - len(self.prompt))

    def prepare(self, source: Audio) -> Tensor:
        return extract(self.extractor, source)

    def build_group(self, member: Member) -> Group:
        return OneAtATime(super().build_group(member))

    def encode(self, member: Member, stepper: Stepper, inputs: Tensor, lengths: Tensor) -> EncodedGroup:
        def run_encoder(source: Tensor) -> Tensor:
            return member.model.get_encoder()(source.to(member.model.dtype))[0]

        return after_prompt(stepper, self.prompt, member.memo.recall(self.name, inputs, run_encoder))
