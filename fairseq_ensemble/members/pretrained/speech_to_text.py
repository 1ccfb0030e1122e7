"""Speech models that read each recording through their processor, and the general kind of encoder-decoder."""

import inspect
import re
import sys
from collections.abc import Callable, Collection
from typing import Any, get_args

import torch
from torch import Tensor

from ...features import Audio, count_frames
from ...options import Options
from ...support.errors import EnsembleError
from ..capabilities import EncodedGroup
from ..languages import codes_of, language_code, name_among
from ..location import Location
from ..member import Group, Limits, Member, Traits
from ..registry import register_member_kind
from ..unpadded import OneAtATime
from .base import SpeechToText
from .stepping import Prompted, Stepper

_LANGUAGE_KEYWORDS = ("source_language", "language")
_LANGUAGE_TABLES = ("LANGUAGE_CODE_TO_NAME", "LANGUAGES", "ISO_639_1_TO_LANGUAGE")  # in a processor's module
_LANGUAGE_TOKEN = re.compile(r"<\|lang:(\w+_\w+)\|>")
# For a chat model whose processor has no request of its own. These are the words that Granite Speech's cards give.
_INSTRUCTION = "can you transcribe the speech into a written format?"


class TranscriptionRequest:
    """Calls a processor for a transcript's inputs, with the options' language and task if it takes them."""

    def __init__(self, processor: Any, name: str, sample_rate: int, options: Options, traits: Traits) -> None:
        self._processor, self._sample_rate = processor, sample_rate
        self._call: Callable[..., Any] = getattr(processor, "apply_transcription_request", processor)
        parameters = inspect.signature(self._call).parameters
        offered = {"model_id": name, "format": "wav", "sampling_rate": sample_rate}
        self._keywords: dict[str, object] = {key: value for key, value in offered.items() if key in parameters}
        self._needs_chat = "text" in parameters and parameters["text"].default is inspect.Parameter.empty
        if self._call is processor and not self._needs_chat:
            self._keywords["sampling_rate"] = sample_rate
        self._audio_keyword = "audio" if hasattr(processor, "tokenizer") else next(iter(parameters))
        self._language_keyword = next((key for key in _LANGUAGE_KEYWORDS if key in parameters), None)
        self.languages = _languages_of(processor) if self._language_keyword else []
        if self._language_keyword:
            can_detect = type(None) in get_args(parameters[self._language_keyword].annotation)
            language = _choose_language(name, options.language, self.languages, can_detect)
            self._keywords[self._language_keyword] = language
            traits.used_options.add("language")
            traits.languages = codes_of(self.languages) or None
        if "target_language" in parameters:
            traits.used_options.add("task_prompt")
            if options.task_prompt == "translate":
                self._keywords["target_language"] = name_among("en", self.languages) or "en"

    def inputs(self, samples: Tensor, language: str | None = None) -> dict[str, Tensor]:
        """The model's inputs for one recording. `language`, one of `languages`, replaces that of the options."""
        keywords = self._keywords | {self._audio_keyword: samples.cpu().numpy()}
        if language and self._language_keyword:
            keywords[self._language_keyword] = language
        if self._needs_chat:
            chat = [{"role": "user", "content": self._processor.audio_token + _INSTRUCTION}]
            tokenizer = self._processor.tokenizer
            keywords["text"] = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        processed = self._call(**keywords, return_tensors="pt")
        return {key: value.to(samples.device) for key, value in processed.items() if torch.is_tensor(value)}

    def trial_inputs(self, language: str | None = None) -> dict[str, Tensor]:
        """The inputs for a second of noise, which show the prompt. Some extractors cannot normalise silence."""
        return self.inputs(torch.rand(self._sample_rate, generator=torch.Generator().manual_seed(0)) - 0.5, language)


def _choose_language(member: str, language: str | None, known: list[str], can_detect: bool) -> str | None:
    """The language to prompt a model with. If it does not know the one given, it abstains, so any will do."""
    if language is None:
        if can_detect:
            return None
        listed = f" It knows: {', '.join(sorted(codes_of(known)))}." if known else ""
        raise EnsembleError(f"{member} cannot detect the language of the speech. Give --language.{listed}")
    if known:
        found = name_among(language, known)
    else:  # a processor with no list takes codes of two letters
        code = language_code(language) or ""
        found = code if len(code) == 2 else None
    return found or (None if can_detect else name_among("en", known) or next(iter(known), "en"))


def _languages_of(processor: Any) -> list[str]:
    """The names of languages that a processor takes: those of its tokens, or else those in its module's table."""
    module = sys.modules[type(processor).__module__]
    listed = sorted(name for table in _LANGUAGE_TABLES for name in getattr(module, table, ()))
    tokens = sorted(match[1] for match in map(_LANGUAGE_TOKEN.fullmatch, processor.tokenizer.get_vocab()) if match)
    if not tokens:
        return listed
    codes = codes_of(tokens)
    return [*(name for name in listed if language_code(name) in codes), *tokens]  # the table picks the usual script


class ProcessedSpeech(SpeechToText):
    """A speech model whose processor makes its inputs and its prompt, for one recording at a time."""

    def __init__(self, location: Location, options: Options) -> None:
        model_class = self.model_class(location)
        if model_class and (reason := _why_unusable(model_class, location)):
            raise EnsembleError(f"{location.name} is a {model_class.__name__}, which cannot be a member: {reason}.")
        super().__init__(location, options)
        processor = self._open("processor", "AutoProcessor") if _processor_name(location) else self.extractor
        self.request = TranscriptionRequest(processor, self.name, self.sample_rate, options, self.traits)
        with self._loading("processor"):  # a missing chat template or package shows only in use
            self.trial_inputs = self.request.trial_inputs()

    @classmethod
    def model_class(cls, location: Location) -> Any:
        """The transformers class of this architecture. None if the model brings its own."""
        import transformers

        name = cls._model_class_name(location)
        return name and getattr(transformers, name)

    def prepare(self, source: Audio) -> Tensor:
        return self.padded_samples(source)

    def build_group(self, member: Member) -> Group:
        return OneAtATime(super().build_group(member))

    def model_inputs(self, member: Member, samples: Tensor) -> dict[str, Tensor]:
        """The processor's output for one recording, in the model's precision."""
        inputs = self.request.inputs(samples).items()
        return {key: value.to(member.model.dtype) if value.is_floating_point() else value for key, value in inputs}


def forward_keywords(model_class: Any) -> Collection[str]:
    """The names of the parameters of a model's `forward`."""
    return inspect.signature(model_class.forward).parameters


def _processor_name(location: Location) -> str:
    """The name of its architecture's processor class. It is empty for those that have only a feature extractor."""
    from transformers.models.auto.processing_auto import PROCESSOR_MAPPING_NAMES

    return PROCESSOR_MAPPING_NAMES.get(location.config.get("model_type", ""), "")


def _why_unusable(model_class: Any, location: Location) -> str | None:
    """Why an architecture cannot score a transcript token by token after encoding the audio, if it cannot."""
    import transformers

    parameters = forward_keywords(model_class)
    if "text" not in model_class.output_modalities or "noise_scheduler" in parameters:
        return "it writes speech or music, and not text"
    if "encoder_outputs" in parameters:
        return None
    if not any(hasattr(model_class.config_class, name) for name in ("audio_token_id", "audio_token_index")):
        return "it is a streaming model, whose decoder takes a frame of audio with every token"
    if hasattr(getattr(transformers, _processor_name(location), None), "extract_speaker_dict"):
        return "it writes JSON with speakers and times, and not a plain transcript"
    return None


@register_member_kind("pretrained_speech_to_text")
class SpeechEncoderDecoder(ProcessedSpeech):
    """A speech encoder-decoder that `AutoModelForSpeechSeq2Seq` loads."""

    def __init__(self, location: Location, options: Options) -> None:
        super().__init__(location, options)
        if "decoder_input_ids" in self.trial_inputs:
            given, start = self.trial_inputs["decoder_input_ids"][0].tolist(), self.prompt[0]
            self.prompt = given if given[0] == start else [start, *given]  # as `generate` does
        elif tokens := self.setting("text_decoder_lang_to_code_id"):
            self.prompt = [self.prompt[0], tokens[self._target_language(list(tokens))]]
        positions = self.stated_limit("max_target_positions", "max_text_positions", "max_position_embeddings")
        seconds = getattr(self.extractor, "max_audio_clip_s", None)  # its extractor would split a longer recording
        frames = seconds and count_frames(int(seconds * self.sample_rate), self.sample_rate) - 1
        self.limits = Limits(frames, target=positions and positions - len(self.prompt))

    @classmethod
    def _is_saved_as(cls, expected: str, architectures: list[str] | None) -> bool:
        # SeamlessM4T is published whole, with its parts for text and for speaking.
        whole = expected.replace("ForSpeechToText", "Model")
        return super()._is_saved_as(expected, architectures) or architectures == [whole]

    def _target_language(self, known: list[str]) -> str | None:
        """The language to write, for a model that takes only that, and so translates unless it is the speech's."""
        self.traits.used_options |= {"language", "task_prompt"}
        self.traits.languages = codes_of(known)
        language = "en" if self.options.task_prompt == "translate" else self.options.language
        return _choose_language(self.name, language, known, can_detect=False)

    def build_stepper(self, member: Member) -> Stepper:
        return Stepper(member.model, self.build_token_map(member.device), copies_states=True)

    def encode(self, member: Member, stepper: Stepper, inputs: Tensor, lengths: Tensor) -> EncodedGroup:
        processed = self.model_inputs(member, inputs[0])
        mask = processed.get("attention_mask")

        def run_encoder(_: Tensor) -> Tensor:
            output = member.model.get_encoder()(processed[self.extractor.model_input_names[0]], attention_mask=mask)
            is_real = output.get("attention_mask")
            return output[0] if is_real is None else output[0][:, : int(is_real.sum())]

        states = member.memo.recall(self.name, inputs, run_encoder)
        return Prompted(stepper, lengths.new_tensor([self.prompt]), states, mask)
