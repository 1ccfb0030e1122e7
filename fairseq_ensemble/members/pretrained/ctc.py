"""Models with only a CTC head: wav2vec2, HuBERT, WavLM and whatever else `AutoModelForCTC` loads."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...data.vocabulary import BLANK, PAD, SPECIAL_SYMBOLS
from ...features import Audio
from ...options import Options
from ...runtime.machine import with_float64
from ...support.errors import EnsembleError
from ..languages import codes_of, name_among
from ..location import Location
from ..member import EncodesEach, Group, Member
from ..registry import register_member_kind
from ..token_set import Letters
from ..unpadded import CtcFrames, UnpaddedGroup
from .base import PretrainedSpeech
from .native.conformer import StoredGranite, StoredParakeet
from .native.wav2vec2 import StoredWav2Vec2
from .tokens import PretrainedTokenizer

_MARKER = re.compile(r"<.+>|\[.+\]")  # as <blank> or [PAD]


class _CtcTokenizer(PretrainedTokenizer):
    def __init__(self, hf_tokenizer: Any, name: str, size: int, blank: int | None) -> None:
        self.word_break: str | None = getattr(hf_tokenizer, "word_delimiter_token", None)
        breaks = [] if self.word_break is None else [hf_tokenizer.convert_tokens_to_ids(self.word_break)]
        super().__init__(hf_tokenizer, name, size, end=None, also_text=breaks, blanks=[] if blank is None else [blank])
        self.blank, self.decode_options = blank, {"group_tokens": False}
        is_letters = all(len(symbol) == 1 for symbol in self.symbols[len(SPECIAL_SYMBOLS) :])
        self._letters = Letters(self.symbols) if is_letters and self.word_break == Letters.WORD_BREAK else None

    def encode(self, text: str) -> Tensor:
        return super().encode(text) if self._letters is None else self._letters.encode(text)


@register_member_kind("pretrained_ctc")
class Ctc(PretrainedSpeech):
    """A Hugging Face speech model with only a CTC head."""

    auto_class = "AutoModelForCTC"
    auto_mapping = "MODEL_FOR_CTC_MAPPING_NAMES"
    native_classes = (StoredWav2Vec2, StoredParakeet, StoredGranite)
    has_decoder = False
    has_ctc_head = True
    tokenizer: _CtcTokenizer

    def __init__(self, location: Location, options: Options) -> None:
        super().__init__(location, options)
        if self.config.model_type == "lasr_ctc":
            self.shortest_seconds = 0.15  # its subsampling has no padding
        self._language_adapter: tuple[str, Path] | None = None
        if isinstance(self.hf_tokenizer.init_kwargs.get("target_lang"), str):
            self._choose_language()

    def _choose_language(self) -> None:
        """Follows `--language` in a model such as MMS, which has a vocabulary and an adapter for each language."""
        self.traits.used_options.add("language")
        stored = self.hf_tokenizer.target_lang
        names = [stored, *self.hf_tokenizer.vocab] if getattr(self.config, "adapter_attn_dim", None) else [stored]
        # Some name a script or a dialect too, as cmn-script_simplified does.
        stems = {name: name.partition("-")[0] for name in names}
        wanted = self.options.language or stored
        found = name_among(wanted, names) or name_among(wanted, stems.values())
        language = found if found in stems else next((name for name in names if stems[name] == found), None)
        self.traits.languages = codes_of(stems.values() if language is None else [stems[language]]) or None
        if language not in (None, stored):
            self._load_language(str(language))

    def _load_language(self, language: str) -> None:
        from transformers.modeling_utils import load_state_dict

        safe, pickled = f"adapter.{language}.safetensors", f"adapter.{language}.bin"
        is_trusted = self.options.trust_checkpoints
        if (path := self._first_file(safe, pickled) if is_trusted else self._first_file(safe)) is None:
            advice = "" if is_trusted else f" If it has {pickled} and you trust its source, pass --trust-checkpoints."
            raise EnsembleError(f"{self.name} lacks {safe}, its adapter for that language.{advice}")
        self._language_adapter = language, path
        with self._loading("adapter"):
            size = len(load_state_dict(str(path))["lm_head.weight"])
            # `set_target_lang` would keep some special tokens at the ids that the stored language gives them.
            changes = {"vocab_file": self._folder / "vocab.json", "target_lang": language, "added_tokens_decoder": {}}
            settings = self.hf_tokenizer.init_kwargs | changes
            settings.pop("special_tokens_pattern", None)
            self.hf_tokenizer = type(self.hf_tokenizer)(**settings)
        self.tokenizer = self._tokenizer_for(size, self.hf_tokenizer.pad_token_id)

    @cached_property
    def _adapter_files(self) -> list[Path]:
        return [*super()._adapter_files, *([self._language_adapter[1]] if self._language_adapter else [])]

    def load_in_transformers(self, device: torch.device, dtype: torch.dtype) -> Any:
        model = super().load_in_transformers(device, dtype)
        if self._language_adapter is not None:
            language, path = self._language_adapter
            with self._loading("adapter"):
                model.load_adapter(language, use_safetensors=path.suffix == ".safetensors")
        return model.requires_grad_(False)

    def prepare(self, source: Audio) -> Tensor:
        features = super().prepare(source)
        return features[0] if self._has_channel_axis else features

    @property
    def _has_channel_axis(self) -> bool:
        """Whether it takes samples as [1, time]. The search needs time first."""
        return self.config.model_type == "omniasr_ctc"

    def _build_tokenizer(self) -> PretrainedTokenizer:
        return self._tokenizer_for(self.config.vocab_size, self._blank())

    def _blank(self) -> int | None:
        """The id of the blank, which the tokenizer may not know for one."""
        if (configured := getattr(self.config, "blank_token_id", None)) is not None:
            return configured
        # transformers trains with the config's pad as the blank, but decodes with the tokenizer's. The config's may be
        # a mere default, so it counts only if it is no text or the model has no other.
        pad = getattr(self.config, "pad_token_id", None)
        ids = range(min(self.config.vocab_size, len(self.hf_tokenizer)))
        is_marker = pad in ids and _MARKER.fullmatch(self.hf_tokenizer.convert_ids_to_tokens(pad) or "")
        return pad if is_marker or self.hf_tokenizer.pad_token_id not in ids else self.hf_tokenizer.pad_token_id

    def _tokenizer_for(self, size: int, blank: int | None) -> _CtcTokenizer:
        tokenizer = _CtcTokenizer(self.hf_tokenizer, self.name, size, blank)
        self.word_break = tokenizer.word_break if tokenizer.word_break in tokenizer.symbols else None
        return tokenizer

    def _logits_of(self, model: Any, features: Tensor) -> Tensor:
        batch = features[None, None] if self._has_channel_axis else features[None]
        return model(batch.to(model.dtype)).logits[0]

    def training_loss(self, model: Any, features: Tensor, ids: Tensor, language: str) -> Tensor:
        """CTC's. transformers' own takes the config's pad for the blank, which is not always right."""
        device = with_float64(features.device)  # Apple's GPU lacks this loss too
        log_probs = self._logits_of(model, features).float().log_softmax(1).to(device)
        frames, tokens, blank = torch.tensor([len(log_probs)]), torch.tensor([len(ids)]), self.tokenizer.blank or 0
        return nn.functional.ctc_loss(
            log_probs[:, None], ids[None].to(device), frames, tokens, blank, zero_infinity=True
        )

    def build_group(self, member: Member) -> Group:
        return self.group_of(member, partial(map, partial(self._logits_of, member.model)))

    def group_of(self, member: Member, logits_of_each: EncodesEach) -> Group:
        """Builds the member's group from a function that gives each input's logits, [frames, its vocabulary]."""
        token_map = self.build_token_map(member.device)

        def frames_of_each(sources: Sequence[Tensor]) -> Iterator[Tensor]:
            for logits in logits_of_each(sources):
                probs = token_map.log_softmax(logits).exp_()
                probs[:, [BLANK, PAD]] = probs[:, [PAD, BLANK]]  # the blank is among its control tokens
                yield probs

        return UnpaddedGroup(member, frames_of_each, CtcFrames)
