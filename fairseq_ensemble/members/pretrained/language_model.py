"""Causal language models such as GPT-2, for `--lm-path`."""

import torch
from torch import Tensor

from ...errors import EnsembleError
from ...options import Options
from ..capabilities import EncodedGroup
from ..location import Location
from ..member import Group, Limits, Member, Source
from ..registry import register_member_kind
from .base import Pretrained
from .native.gpt2 import StoredGpt2
from .stepping import Prompted, Stepper


@register_member_kind("pretrained_language_model")
class CausalLanguageModel(Pretrained):
    """A Hugging Face language model that predicts the next token."""

    reads = "nothing"
    auto_class = "AutoModelForCausalLM"
    model_types = "MODEL_FOR_CAUSAL_LM_MAPPING_NAMES"
    natives = (StoredGpt2,)

    def __init__(self, location: Location, options: Options) -> None:
        super().__init__(location, options)
        starts = [self.setting("bos_token_id"), self.hf_tokenizer.bos_token_id, self.hf_tokenizer.eos_token_id]
        start = next((token for token in starts if token is not None), None)
        if start is None:
            raise EnsembleError(f"{self.name} has no token to start a text from: neither bos nor eos.")
        self.start: int = start
        self.limits = Limits(target=self.stated_limit("max_position_embeddings"))

    def prepare(self, source: Source) -> Tensor:
        return torch.empty(0)

    def build_group(self, member: Member) -> Group:
        return _CausalGroup(member, Stepper(member.model, self.build_head(member.device)), self.start)


class _CausalGroup(Group):
    def __init__(self, member: Member, stepper: Stepper, start: int) -> None:
        self.members, self._stepper, self._start = [member], stepper, start

    def encode(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> EncodedGroup:
        return Prompted(self._stepper, lengths.new_full((len(lengths), 1), self._start))
