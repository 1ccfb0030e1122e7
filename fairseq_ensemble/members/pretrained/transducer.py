"""Transducers, such as Parakeet's RNN-T and TDT: whatever `AutoModelForRNNT` and `AutoModelForTDT` load."""

import inspect
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...options import Options
from ...runtime.heap import keep_heap_small
from ...runtime.machine import with_float64
from ...support.errors import EnsembleError
from ..capabilities import EncodedGroup
from ..languages import codes_of, name_among
from ..location import Location
from ..member import EncodesEach, Group, Member
from ..registry import register_member_kind
from ..unpadded import UnpaddedGroup
from .base import PretrainedSpeech
from .lattice import TransducerNetworks
from .native import ACTIVATIONS, StoredModel
from .native.conformer import StoredParakeet
from .tokens import PretrainedTokenizer
from .transducer_decoding import TransducerFrames

_REQUIRED_MODULES = ("decoder.embedding", "decoder.lstm", "decoder.decoder_projector", "joint.head")
_UNQUANTIZED = ("decoder", "joint")


@register_member_kind("pretrained_rnnt")
class Transducer(PretrainedSpeech):
    """A Hugging Face RNN-T. Its blank stands for the end of the text."""

    auto_class = "AutoModelForRNNT"
    auto_mapping = "MODEL_FOR_RNNT_MAPPING_NAMES"
    native_classes = (StoredParakeet,)

    def __init__(self, location: Location, options: Options) -> None:
        super().__init__(location, options)
        self.traits.has_costly_steps = False
        self._encoder_settings: dict[str, object] = {}
        if not self.native:  # Parakeet's processor has no settings, and takes seconds to import
            processor = self._open("processor", "AutoProcessor")
            with self._loading("processor"):
                self._encoder_settings = self._settings_of(processor)

    def _settings_of(self, processor: Any) -> dict[str, object]:
        """What its processor gives the encoder beside the features, such as a language or a look-ahead."""
        keywords = {}
        if "language" in inspect.signature(processor.__call__).parameters:
            names = getattr(processor, "prompt_dictionary", ())
            self.traits.languages = self.traits.languages or codes_of(names) or None
            self.traits.used_options.add("language")
            if self.options.language and (name := name_among(self.options.language, names)):
                keywords["language"] = name
        silence = np.zeros(self.sample_rate, np.float32)
        inputs = processor(silence, sampling_rate=self.sample_rate, return_tensors="pt", **keywords)
        return {name: value for name, value in inputs.items() if name not in self.extractor.model_input_names}

    def _build_tokenizer(self) -> PretrainedTokenizer:
        size, blank = self.config.vocab_size, self.config.blank_token_id
        tokenizer = PretrainedTokenizer(self.hf_tokenizer, self.name, size, end=blank)
        tokenizer.decode_options["group_tokens"] = False  # or it would merge repeats, as for CTC
        return tokenizer

    def load(self, device: torch.device, dtype: torch.dtype) -> nn.Module:
        model = super().load(device, dtype)
        if not isinstance(model, StoredModel):
            if missing := [part for part in _REQUIRED_MODULES if part not in dict(model.named_modules())]:
                raise EnsembleError(f"{self.name} is a {type(model).__name__}, a transducer that has no {missing[0]}.")
            for name in _UNQUANTIZED:
                model.get_submodule(name).float()
        return model

    def quantize(self, model: nn.Module) -> None:
        # The predictor and the joint network are taken out meanwhile, so that they stay in float32.
        exact = {name: module for name, module in model.named_children() if name in _UNQUANTIZED}
        for name in exact:
            delattr(model, name)
        super().quantize(model)
        for name, module in exact.items():
            model.add_module(name, module)

    def training_loss(self, model: Any, features: Tensor, ids: Tensor, language: str) -> Tensor:
        """transformers' own."""
        mask, starts = ids.new_ones(1, len(features)), nn.functional.pad(ids, (1, 0), value=self.config.blank_token_id)
        features = features[None].to(model.dtype)
        return model(features, mask, decoder_input_ids=starts[None], labels=ids[None], **self._encoder_settings).loss

    def build_group(self, member: Member) -> Group:
        return self.group_of(member, partial(map, partial(self._run_encoder, member)))

    def group_of(self, member: Member, frames_of_each: EncodesEach) -> Group:
        """Builds the member's group from a function that gives each input's frames, as the joint network reads them."""
        config, model = self.config, member.model
        device = with_float64(member.device)
        if config.hidden_act not in ACTIVATIONS:
            raise EnsembleError(f"{self.name} has the unknown activation {config.hidden_act} in its joint network.")
        weights = model.stored if isinstance(model, StoredModel) else model.state_dict()
        networks = TransducerNetworks(
            lambda name: weights[name].to(device, torch.float32),
            config.num_decoder_layers,
            ACTIVATIONS[config.hidden_act],
            config.blank_token_id,
            tuple(getattr(config, "durations", ())),
            model.stored.quantized if isinstance(model, StoredModel) and model.is_int8 else None,
        )
        token_map = self.build_token_map(device)

        def gather(outputs: Iterable[Tensor], _: Tensor) -> EncodedGroup:
            recordings = [frames.to(device, torch.float32) for frames in outputs]
            return TransducerFrames(networks, token_map, config.max_symbols_per_step, recordings)

        return UnpaddedGroup(member, frames_of_each, gather)

    def _run_encoder(self, member: Member, features: Tensor) -> Tensor:
        mask = torch.ones(1, len(features), dtype=torch.long, device=features.device)
        features = features[None].to(member.model.dtype)
        output = member.model.get_audio_features(features, mask, **self._encoder_settings)
        keep_heap_small()
        return output.pooler_output[0, : int(output.attention_mask.sum())]


@register_member_kind("pretrained_tdt")
class DurationTransducer(Transducer):
    """A Hugging Face token-and-duration transducer (Xu et al., 2023), which also says how many frames to skip."""

    auto_class = "AutoModelForTDT"
    auto_mapping = "MODEL_FOR_TDT_MAPPING_NAMES"
