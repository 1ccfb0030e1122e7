"""fairseq's `wav2vec_ctc`, and models like it: a waveform in, and a CTC head out."""

from functools import partial
from pathlib import Path

from fairseq.models import BaseFairseqModel
from torch import Tensor
from torch.nn.functional import layer_norm

from ...data.checkpoints import MemberFile
from ...data.vocabulary import Vocabulary, read_symbols
from ...errors import EnsembleError
from ...features import Audio
from ...options import Options
from ..letters import Letters
from ..location import Location
from ..member import Group, Member, Traits
from ..registry import register_member_kind
from ..unpadded import CtcGroup
from .base import Checkpoint

_HEAD = "w2v_encoder.proj.weight"


@register_member_kind("fairseq_wav2vec_ctc")
class Wav2VecCtcCheckpoint(Checkpoint):
    """A wav2vec model that fairseq fine-tuned with a CTC head."""

    reads = "speech"
    has_decoder = False

    def __init__(self, location: Location, options: Options) -> None:
        super().__init__(location, options)
        self.has_ctc_head = True
        self.traits = Traits()  # stock fairseq has no search for these
        self.sample_rate = self.file.task_config.get("sample_rate") or 16_000
        symbols = self.file.stored_symbols or self._read_dictionary()
        if len(symbols) != (size := self.file.weight_shapes[_HEAD][0]):
            raise EnsembleError(f"{self.name} has {size} tokens, but its dictionary has {len(symbols)}.")
        self.word_break = Letters.WORD_BREAK if Letters.WORD_BREAK in symbols else None
        self.tokenizer = Letters(symbols) if self.word_break else Vocabulary(symbols)

    @classmethod
    def fits(cls, file: MemberFile, options: Options) -> bool:
        return _HEAD in file.weight_shapes

    def _read_dictionary(self) -> list[str]:
        folder = Path(self.options.data or self.file.path.parent)
        path = folder / f"dict.{self.file.task_config.get('labels', 'ltr')}.txt"
        if not path.is_file():
            raise EnsembleError(
                f"{self.name} holds no dictionary, and there is no {path}. Put the one it was trained with there."
            )
        return read_symbols(path)

    def prepare(self, source: Audio) -> Tensor:
        samples = source.at_rate(self.sample_rate)
        return layer_norm(samples, samples.shape) if self.file.task_config.get("normalize") else samples

    def build_group(self, member: Member) -> Group:
        return CtcGroup(member, partial(_frames, member.model))


def _frames(model: BaseFairseqModel, samples: Tensor) -> Tensor:
    output = model(source=samples[None].to(next(model.parameters()).dtype), padding_mask=None)
    return model.get_normalized_probs(output, log_probs=False)[:, 0]
