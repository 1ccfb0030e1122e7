"""Whisper, English-only and multilingual."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import EnsembleError
from ...features import Audio, count_frames
from ...options import Options
from ..capabilities import EncodedGroup
from ..location import Location
from ..member import Group, Limits, Member
from ..registry import register_member_kind
from .encoder_decoder import EncoderDecoder, SpeechToText
from .native.whisper import StoredWhisper
from .stepping import Prompted, Stepper
from .tokens import PretrainedTokenizer

_ATTENTION = "fairseq_ensemble_shared_source"
_SOURCE_BYTES_PER_BATCH = 2**30
_LONGEST_PROMPT = 4


class _WhisperTokenizer(PretrainedTokenizer):
    def encode(self, text: str) -> Tensor:
        return super().encode(text and f" {text}")  # its first word has a space too


@register_member_kind("whisper")
class Whisper(SpeechToText):
    """A Whisper model, prompted to transcribe in the given language or in the one that it detects."""

    native = StoredWhisper
    tokenizer_class = _WhisperTokenizer

    def __init__(self, location: Location, options: Options) -> None:
        super().__init__(location, options)
        self._languages: dict[str, int] = self.setting("lang_to_id") or {}
        if self.setting("is_multilingual") is None and self._token("<|en|>") and self.vocabulary_size >= 51_865:
            self._languages = self._languages_of_tokenizer()  # saved before the generation settings listed them
        self._language = self._choose_language(options.language)
        task = [self._token("<|transcribe|>")] if self._languages else []
        self._after_language = [token for token in (*task, self._token("<|notimestamps|>")) if token is not None]
        # Every recording costs a whole window, so the batch is bounded by the memory of its keys, at float32.
        source_bytes = 8 * self.config.decoder_layers * self.config.max_source_positions * self.config.d_model
        self.limits = Limits(
            source=count_frames(self.extractor.n_samples, self.sample_rate),
            target=self.config.max_target_positions - _LONGEST_PROMPT,
            sentences=max(1, _SOURCE_BYTES_PER_BATCH // source_bytes),
        )
        self.traits.position_seconds = 0.02
        self.traits.used_options = {"language"} if self.why_not_native else {"language", "padding_stride"}

    @classmethod
    def recognizes(cls, location: Location, options: Options) -> bool:
        return location.config.get("model_type") == "whisper" and super().recognizes(location, options)

    def _token(self, symbol: str) -> int | None:
        return self.hf_tokenizer.get_added_vocab().get(symbol)

    @property
    def no_speech_token(self) -> int | None:
        return self._token("<|nospeech|>") or self._token("<|nocaptions|>")

    @property
    def aligning_heads(self) -> dict[int, list[int]]:
        """The heads that follow the audio, by layer. Without a list of its own, all those of the upper half serve."""
        layers, heads = self.config.decoder_layers, self.config.decoder_attention_heads
        stated = self.setting("alignment_heads") or ()
        listed = [(layer, head) for layer, head in stated if layer < layers and head < heads]
        pairs = listed or [(layer, head) for layer in range(layers // 2, layers) for head in range(heads)]
        return {layer: [head for at, head in pairs if at == layer] for layer, _ in pairs}

    def _languages_of_tokenizer(self) -> dict[str, int]:
        from transformers.models.whisper.tokenization_whisper import LANGUAGES

        added = self.hf_tokenizer.get_added_vocab()
        return {symbol: added[symbol] for code in LANGUAGES if (symbol := f"<|{code}|>") in added}

    def _choose_language(self, language: str | None) -> int | None:
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        if language is None:
            return None
        symbol = f"<|{TO_LANGUAGE_CODE.get(language.lower(), language.lower())}|>"
        if not self._languages and symbol != "<|en|>":
            raise EnsembleError(f"{self.name} knows only English, and --language is {language}.")
        if self._languages and symbol not in self._languages:
            known = ", ".join(sorted(symbol.strip("<|>") for symbol in self._languages))
            raise EnsembleError(f"{self.name} does not know the language '{language}'. It knows: {known}.")
        return self._languages.get(symbol)

    @property
    def input_key(self) -> Hashable:
        return self.extractor.to_json_string()

    def prepare(self, source: Audio) -> Tensor:
        return super().prepare(source).T

    def build_group(self, member: Member) -> Group:
        return EncoderDecoder.build_group(self, member)  # every window has one length, so they batch exactly

    def build_stepper(self, member: Member) -> Stepper:
        _register_attention()
        member.model.set_attn_implementation(_ATTENTION)
        head = self.build_head(member.device)
        return Stepper(member.model, head, self.aligning_heads, self.no_speech_token, shares_source=True)

    def encode(self, member: Member, stepper: Stepper, inputs: Tensor, lengths: Tensor) -> EncodedGroup:
        def run_encoder(window: Tensor) -> Tensor:
            return member.model.get_encoder()(window.T[None].to(member.model.dtype))[0]

        states = torch.cat([member.memo.recall(self.name, window, run_encoder) for window in inputs])
        prompts = self.prompts(lengths, lambda start: stepper.run(start[:, None], None, states, None)[0])
        return Prompted(stepper, prompts, states)

    @property
    def fixed_prompt(self) -> tuple[int, ...] | None:
        """The prompt of every recording, or None if the language is to be detected."""
        if self._languages and self._language is None:
            return None
        return self.prompt[0], *([] if self._language is None else [self._language]), *self._after_language

    @torch.inference_mode()
    def prompts(self, lengths: Tensor, logits_after: Callable[[Tensor], Tensor]) -> Tensor:
        """Each sentence's prompt, [sentences, tokens]. `logits_after` runs the decoder on their first tokens."""
        known = self.fixed_prompt or (self.prompt[0], 0, *self._after_language)
        prompts = lengths.new_tensor(known).repeat(len(lengths), 1)
        if self.fixed_prompt is None:
            languages = lengths.new_tensor(list(self._languages.values()))
            prompts[:, 1] = languages[logits_after(prompts[:, 0])[:, languages].argmax(1)]
        return prompts


def _register_attention() -> None:
    """Registers an attention in which a sentence's beams share the source's keys.

    A window's keys take up to 500 MB. transformers would copy them for each beam, and read every copy each step.
    """
    from transformers import AttentionInterface, AttentionMaskInterface
    from transformers.integrations.sdpa_attention import sdpa_attention_forward
    from transformers.masking_utils import sdpa_mask

    def attend(module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *rest: Any, **options: Any) -> object:
        rows, heads, _, width = query.shape
        if rows == len(key):
            return sdpa_attention_forward(module, query, key, value, *rest, **options)
        beams = query.view(len(key), -1, heads, width).transpose(1, 2)
        mixed = torch.nn.functional.scaled_dot_product_attention(beams, key, value, scale=options.get("scaling"))
        return mixed.transpose(1, 2).reshape(rows, 1, heads, width), None

    AttentionInterface.register(_ATTENTION, attend)
    AttentionMaskInterface.register(_ATTENTION, sdpa_mask)
