"""Speech models that read each recording through their processor, and the general kind of encoder-decoder."""

import inspect
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from ...errors import EnsembleError
from ...features import Audio, count_frames
from ...options import Options
from ..capabilities import EncodedGroup
from ..languages import codes_of
from ..location import Location
from ..member import Group, Limits, Member
from ..registry import register_member_kind
from ..unpadded import OneAtATime
from .encoder_decoder import SpeechToText
from .processors import Request, choose_language
from .stepping import Prompted, Stepper


class ProcessedSpeech(SpeechToText):
    """A speech model whose processor makes its inputs and its prompt, for one recording at a time."""

    def __init__(self, location: Location, options: Options) -> None:
        if (model_class := self.model_class(location)) and (reason := _why_unusable(model_class, location)):
            raise EnsembleError(f"{location.name} is a {model_class.__name__}, which cannot be a member: {reason}.")
        super().__init__(location, options)
        with self._explaining("processor"):
            processor = self._open_processor()
        self.request = Request(processor, self.name, self.sample_rate, options, self.traits)
        with self._explaining("processor"):  # a missing chat template or package shows only in use
            self.trial_inputs = self.request.trial_inputs()

    @classmethod
    def model_class(cls, location: Location) -> Any:
        """The transformers class of this architecture. None if the model brings its own."""
        import transformers
        from transformers.models.auto import modeling_auto

        name = getattr(modeling_auto, cls.model_types).get(location.config.get("model_type"))
        return name and getattr(transformers, name)

    def _open_processor(self) -> Any:
        """Opens its processor, or gives its feature extractor if its architecture has none."""
        from transformers import AutoProcessor
        from transformers.models.auto.processing_auto import PROCESSOR_MAPPING_NAMES

        if self.config.model_type not in PROCESSOR_MAPPING_NAMES:
            return self.extractor
        return AutoProcessor.from_pretrained(self._folder, trust_remote_code=self.options.trust_checkpoints)

    def prepare(self, source: Audio) -> Tensor:
        samples = source.at_rate(self.sample_rate)
        return torch.nn.functional.pad(
            samples, (0, max(0, int(self.shortest_seconds * self.sample_rate) - len(samples)))
        )

    def build_group(self, member: Member) -> Group:
        return OneAtATime(super().build_group(member))

    def model_inputs(self, member: Member, samples: Tensor) -> dict[str, Tensor]:
        """The processor's output for one recording, in the model's precision."""
        inputs = self.request.inputs(samples).items()
        return {key: value.to(member.model.dtype) if value.is_floating_point() else value for key, value in inputs}


def forward_keywords(model_class: Any) -> Collection[str]:
    """The names of what a model takes."""
    return inspect.signature(model_class.forward).parameters


def _why_unusable(model_class: Any, location: Location) -> str | None:
    """Why an architecture cannot score a transcript token by token after it has heard the audio, if it cannot."""
    import transformers
    from transformers.models.auto.processing_auto import PROCESSOR_MAPPING_NAMES

    taken, model_type = forward_keywords(model_class), location.config["model_type"]
    if "text" not in model_class.output_modalities or "noise_scheduler" in taken:
        return "it writes speech or music, and not text"
    if "encoder_outputs" in taken:
        return None
    if not any(hasattr(model_class.config_class, name) for name in ("audio_token_id", "audio_token_index")):
        return "it is a streaming model, whose decoder takes a frame of audio with every token"
    if hasattr(getattr(transformers, PROCESSOR_MAPPING_NAMES.get(model_type, ""), None), "extract_speaker_dict"):
        return "it writes JSON with speakers and times, and not a plain transcript"
    return None


@register_member_kind("pretrained_speech_to_text")
class SpeechEncoderDecoder(ProcessedSpeech):
    """A speech encoder-decoder that `AutoModelForSpeechSeq2Seq` loads."""

    def __init__(self, location: Location, options: Options) -> None:
        super().__init__(location, options)
        if "decoder_input_ids" in self.trial_inputs:
            asked, start = self.trial_inputs["decoder_input_ids"][0].tolist(), self.prompt[0]
            self.prompt = asked if asked[0] == start else [start, *asked]  # as `generate` does
        elif tokens := self.setting("text_decoder_lang_to_code_id"):
            self.prompt = [self.prompt[0], tokens[self._written_language(list(tokens))]]
        positions = self.stated_limit("max_target_positions", "max_text_positions", "max_position_embeddings")
        seconds = getattr(self.extractor, "max_audio_clip_s", None)  # its extractor would split a longer recording
        frames = seconds and count_frames(int(seconds * self.sample_rate), self.sample_rate) - 1
        self.limits = Limits(frames, target=positions and positions - len(self.prompt))

    @classmethod
    def _is_saved_as(cls, expected: str, architectures: list[str] | None) -> bool:
        # SeamlessM4T is published whole, with its parts for text and for speaking.
        whole = expected.replace("ForSpeechToText", "Model")
        return super()._is_saved_as(expected, architectures) or architectures == [whole]

    def _written_language(self, known: list[str]) -> str | None:
        """The language to write, for a model that is told only that, and so translates unless it is the speech's."""
        self.traits.used_options |= {"language", "task_prompt"}
        self.traits.languages = codes_of(known)
        language = "en" if self.options.task_prompt == "translate" else self.options.language
        return choose_language(self.name, language, known, can_detect=False)

    def build_stepper(self, member: Member) -> Stepper:
        return Stepper(member.model, self.build_head(member.device), copies_states=True)

    def encode(self, member: Member, stepper: Stepper, inputs: Tensor, lengths: Tensor) -> EncodedGroup:
        made = self.model_inputs(member, inputs[0])
        mask = made.get("attention_mask")

        def run_encoder(_: Tensor) -> Tensor:
            output = member.model.get_encoder()(made[self.extractor.model_input_names[0]], attention_mask=mask)
            is_real = output.get("attention_mask")
            return output[0] if is_real is None else output[0][:, : int(is_real.sum())]

        states = member.memo.recall(self.name, inputs, run_encoder)
        return Prompted(stepper, lengths.new_tensor([self.prompt]), states, mask)
