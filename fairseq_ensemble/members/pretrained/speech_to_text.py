"""Speech sequence-to-sequence models, such as Speech2Text and Moonshine."""

from torch import Tensor

from ...features import Audio
from ..location import Location
from ..member import EncodedGroup, Group, Member
from ..registry import register_member_kind
from ..spec import Limits, MemberOptions
from ..unpadded import OneAtATime
from .encoder_decoder import EncoderDecoder, after_prompt
from .listening import extract
from .stepping import Stepper


@register_member_kind("pretrained_speech_to_text")
class SpeechToText(EncoderDecoder):
    reads = "speech"
    auto_class = "AutoModelForSpeechSeq2Seq"
    model_types = "MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES"

    def __init__(self, location: Location, options: MemberOptions) -> None:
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
