"""Models with only a CTC head: wav2vec2, HuBERT, WavLM and whatever else `AutoModelForCTC` loads."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ...data.vocabulary import BLANK, PAD, SPECIAL_SYMBOLS
from ..letters import Letters
from ..member import Group, Member
from ..registry import register_member_kind
from ..unpadded import CtcGroup
from .base import PretrainedSpeech
from .native.wav2vec2 import StoredWav2Vec2
from .tokens import PretrainedTokenizer


class _CtcTokenizer(PretrainedTokenizer):
    def __init__(self, hf_tokenizer: Any, name: str, size: int) -> None:
        self.word_break: str | None = getattr(hf_tokenizer, "word_delimiter_token", None)
        breaks = [] if self.word_break is None else [hf_tokenizer.convert_tokens_to_ids(self.word_break)]
        super().__init__(hf_tokenizer, name, size, end=None, also_text=breaks)
        is_letters = all(len(symbol) == 1 for symbol in self.symbols[len(SPECIAL_SYMBOLS) :])
        self._letters = Letters(self.symbols) if is_letters and self.word_break == Letters.WORD_BREAK else None

    def encode(self, text: str) -> Tensor:
        return super().encode(text) if self._letters is None else self._letters.encode(text)

    def _write(self, ids: list[int]) -> str:
        return self._hf_tokenizer.decode(ids, group_tokens=False)


@register_member_kind("pretrained_ctc")
class Ctc(PretrainedSpeech):
    """A Hugging Face speech model with only a CTC head."""

    auto_class = "AutoModelForCTC"
    model_types = "MODEL_FOR_CTC_MAPPING_NAMES"
    native = StoredWav2Vec2
    has_decoder = False
    has_ctc_head = True

    def _build_tokenizer(self) -> PretrainedTokenizer:
        tokenizer = _CtcTokenizer(self.hf_tokenizer, self.name, self.config.vocab_size)
        self.word_break = tokenizer.word_break if tokenizer.word_break in tokenizer.symbols else None
        return tokenizer

    def build_group(self, member: Member) -> Group:
        return self.group_of(member, lambda source: member.model(source[None].to(member.model.dtype)).logits[0])

    def group_of(self, member: Member, logits_of: Callable[[Tensor], Tensor]) -> Group:
        """Builds the member's group from a function that gives one input's logits, [frames, its vocabulary]."""
        layout = self.tokenizer.layout(member.device)

        def frames_of(source: Tensor) -> Tensor:
            probs = layout.log_probs(logits_of(source)).exp_()
            probs[:, [BLANK, PAD]] = probs[:, [PAD, BLANK]]  # the blank is among its control tokens
            return probs

        return CtcGroup(member, frames_of)
