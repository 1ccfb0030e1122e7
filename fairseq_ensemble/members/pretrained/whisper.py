"""Whisper, English-only and multilingual."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...features import Audio, count_frames
from ...options import Options
from ..capabilities import Detection, EncodedGroup
from ..languages import codes_of, language_code, name_among
from ..location import Location
from ..member import Limits, Member
from ..registry import register_member_kind
from .base import SpeechToText
from .native.whisper import StoredWhisper
from .stepping import Prompted, Stepper
from .tokens import PretrainedTokenizer

_ATTENTION = "fairseq_ensemble_shared_source"
_SOURCE_BYTES_PER_BATCH = 2**30
_LONGEST_PROMPT = 4
_SPACE = "\u0120"  # as byte-level BPE writes it
_NO_SPACE_ODDS = 5  # how much likelier a first word must be without a space
_SMALLEST_MULTILINGUAL_VOCABULARY = 51_865


class _WhisperTokenizer(PretrainedTokenizer):
    first_space = " "  # before its first word

    def encode(self, text: str) -> Tensor:
        return super().encode(text and self.first_space + text)


@register_member_kind("whisper")
class Whisper(SpeechToText):
    """A Whisper model, prompted with the language that is given, that it stores or that it detects."""

    native_classes = (StoredWhisper,)
    tokenizer_class = _WhisperTokenizer
    tokenizer: _WhisperTokenizer

    def __init__(self, location: Location, options: Options) -> None:
        super().__init__(location, options)
        self._languages: dict[str, int] = self.setting("lang_to_id") or {}
        is_multilingual = self._token("<|en|>") and self.vocabulary_size >= _SMALLEST_MULTILINGUAL_VOCABULARY
        if is_multilingual and self.setting("is_multilingual") is None:
            self._languages = self._languages_of_tokenizer()  # saved before the generation settings listed them
        # The flags win over what a fine-tuned model stores. Older ones store their prompt's tokens by position.
        language, task = options.language or self.setting("language"), self.setting("task")
        forced = {} if self.setting("language") or task else dict(self.setting("forced_decoder_ids") or ())
        self._language = next((token for token in self._languages.values() if token == forced.get(1)), None)
        if language is not None:
            self._language = self._languages.get(name_among(language, self._languages) or "")
        is_translating = task == "translate" or forced.get(2, -1) == self._token("<|translate|>")
        task = options.task_prompt if "task_prompt" in options.given or not is_translating else "translate"
        tasks = [self._token(f"<|{task}|>")] if self._languages else []
        self._after_language = [token for token in (*tasks, self._token("<|notimestamps|>")) if token is not None]
        # Every recording costs a whole window, so the batch is bounded by the memory of its keys, at float32.
        source_bytes = 8 * self.config.decoder_layers * self.config.max_source_positions * self.config.d_model
        self.limits = Limits(
            source=count_frames(self.extractor.n_samples, self.sample_rate),
            target=self.config.max_target_positions - _LONGEST_PROMPT,
            sentences=max(1, _SOURCE_BYTES_PER_BATCH // source_bytes),
        )
        self.traits.position_seconds = 0.02
        self.traits.languages, self.traits.detects_language = codes_of(self._languages or ["en"]), not self.fixed_prompt
        self.traits.used_options = {"task_prompt"} if self._languages else set()
        if not self.why_not_native:
            self.traits.used_options.add("padding_stride")

    @classmethod
    def recognizes(cls, location: Location, options: Options) -> bool:
        return location.config.get("model_type") == "whisper" and super().recognizes(location, options)

    def _token(self, symbol: str) -> int | None:
        return self.hf_tokenizer.get_added_vocab().get(symbol)

    @property
    def no_speech_token(self) -> int | None:
        return self._token("<|nospeech|>") or self._token("<|nocaptions|>")

    @property
    def alignment_heads(self) -> dict[int, list[int]]:
        """The cross-attention heads that time words, by layer: those that it lists, or else all in the upper half."""
        layers, heads = self.config.decoder_layers, self.config.decoder_attention_heads
        stated = self.setting("alignment_heads") or ()
        listed = [(layer, head) for layer, head in stated if layer < layers and head < heads]
        pairs = listed or [(layer, head) for layer in range(layers // 2, layers) for head in range(heads)]
        return {layer: [head for its_layer, head in pairs if its_layer == layer] for layer, _ in pairs}

    def _languages_of_tokenizer(self) -> dict[str, int]:
        from transformers.models.whisper.tokenization_whisper import LANGUAGES

        added = self.hf_tokenizer.get_added_vocab()
        return {symbol: added[symbol] for code in LANGUAGES if (symbol := f"<|{code}|>") in added}

    @property
    def input_key(self) -> Hashable:
        return self.extractor.to_json_string()

    def prepare(self, source: Audio) -> Tensor:
        return super().prepare(source).T

    def training_loss(self, model: Any, features: Tensor, ids: Tensor, language: str) -> Tensor:
        """The cross-entropy of the text and its end, after the prompt."""
        (prompt,) = self.prompts([language or "en"], ids.device)
        inputs, targets = torch.cat([prompt, ids]), nn.functional.pad(ids, (0, 1), value=self.tokenizer.end_ids[0])
        logits = model(features.T[None].to(model.dtype), decoder_input_ids=inputs[None], use_cache=False).logits[0]
        return nn.functional.cross_entropy(logits[-len(targets) :].float(), targets)

    def build_stepper(self, member: Member) -> Stepper:
        _register_attention()
        member.model.set_attn_implementation(_ATTENTION)
        token_map = self.build_token_map(member.device)
        stepper = Stepper(member.model, token_map, self.alignment_heads, self.no_speech_token, shares_source=True)
        no_audio = torch.zeros(1, 1, self.config.d_model, device=member.device, dtype=member.model.dtype)
        self.learn_first_space(Prompted(stepper, self.prompts(["en"], member.device), no_audio).first_log_probs[0])
        return stepper

    def encode(self, member: Member, stepper: Stepper, inputs: Tensor, lengths: Tensor) -> EncodedGroup:
        def run_encoder(window: Tensor) -> Tensor:
            return member.model.get_encoder()(window.T[None].to(member.model.dtype))[0]

        states = torch.cat([member.memo.recall(self.name, window, run_encoder) for window in inputs])
        return self.prompted(
            lengths,
            lambda start: stepper.run(start[:, None], None, states, None)[0],
            lambda prompts: Prompted(stepper, prompts, states),
        )

    def learn_first_space(self, log_probs: Tensor) -> None:
        """Notes whether its first word has a space, from the distribution of its first token on an empty input.

        OpenAI's models write one, and most that were fine-tuned with transformers do not. No setting tells them apart.
        """
        probs = list(zip(self.tokenizer.symbols, log_probs.exp().tolist(), strict=True))
        spaced = sum(prob for symbol, prob in probs if symbol[0] == _SPACE)
        bare = sum(prob for symbol, prob in probs if symbol[0] != _SPACE and symbol.isalpha())
        self.tokenizer.first_space = "" if bare > _NO_SPACE_ODDS * spaced else " "

    @property
    def fixed_prompt(self) -> tuple[int, ...] | None:
        """The prompt of every recording, or None if the language is to be detected."""
        if self._language is not None:
            return self.prompt[0], self._language, *self._after_language
        return None if self._languages else (self.prompt[0], *self._after_language)

    def prompts(self, languages: Sequence[str], device: torch.device) -> Tensor:
        """The prompts of recordings in these languages, [sentences, tokens], unless its own is fixed."""
        if self.fixed_prompt is not None:
            return torch.tensor([self.fixed_prompt] * len(languages), device=device)
        names = (name_among(language, self._languages) or next(iter(self._languages)) for language in languages)
        rows = [(self.prompt[0], self._languages[name], *self._after_language) for name in names]
        return torch.tensor(rows, device=device)

    def prompted(
        self, lengths: Tensor, logits_after: Callable[[Tensor], Tensor], build: Callable[[Tensor], EncodedGroup]
    ) -> EncodedGroup:
        """A batch's output, which `build` makes from its prompts. `logits_after` runs the decoder on a first token."""
        if self.fixed_prompt is not None:
            return build(self.prompts([""] * len(lengths), lengths.device))
        with torch.inference_mode():
            logits = logits_after(lengths.new_full(lengths.shape, self.prompt[0]))[:, list(self._languages.values())]
        codes = [language_code(symbol) or symbol for symbol in self._languages]
        probs = [dict(zip(codes, row, strict=True)) for row in logits.float().softmax(1).tolist()]

        def with_languages(languages: Sequence[str]) -> EncodedGroup:
            return build(self.prompts(languages, lengths.device))

        encoded = with_languages([codes[best] for best in logits.argmax(1).tolist()])
        encoded.detection = Detection(probs, with_languages)
        return encoded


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
