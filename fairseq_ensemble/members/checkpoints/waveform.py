"""Stock `speech_to_text` models with `use_audio_input`, such as `xm_transformer`."""

from pathlib import Path

from torch import Tensor
from torch.nn.functional import layer_norm

from ...data.checkpoints import MemberFile
from ...data.folder import DataFolder
from ...features import Audio
from ..location import Location
from ..member import Group, Member
from ..registry import register_member_kind
from ..spec import MemberOptions
from ..unpadded import OneAtATime
from .base import Checkpoint


def _config(options: MemberOptions) -> dict:
    return DataFolder(Path(options.data or ""), options.config_yaml).config


@register_member_kind("fairseq_waveform")
class WaveformCheckpoint(Checkpoint):
    reads = "speech"

    def __init__(self, location: Location, options: MemberOptions) -> None:
        super().__init__(location, options)
        self.sample_rate = _config(options).get("use_sample_rate", 16_000)

    @classmethod
    def fits(cls, file: MemberFile, options: MemberOptions) -> bool:
        if not file.is_speech or any(".subsample." in name for name in file.weight_shapes):
            return False
        return any(".w2v_model." in name for name in file.weight_shapes) or bool(
            _config(options).get("use_audio_input")
        )

    def prepare(self, source: Audio) -> Tensor:
        # Stock standardises whatever `standardize_audio` says, because it tests that method without calling it.
        samples = source.at_rate(self.sample_rate)
        return layer_norm(samples, samples.shape)

    def build_group(self, member: Member) -> Group:
        return OneAtATime(super().build_group(member))
