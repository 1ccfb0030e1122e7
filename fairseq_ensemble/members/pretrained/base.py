"""The base classes of Hugging Face members: they open the config, tokenizer and extractor, and load the weights."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ...features import Audio
from ...options import Options
from ...runtime.int8_modules import quantize_linear_layers
from ...runtime.lora import make_adaptable
from ...support.errors import EnsembleError
from ...support.hub import weight_files
from .. import adapters
from ..capabilities import EncodedGroup
from ..languages import known_languages
from ..location import Location
from ..member import Group, Member, MemberSpec, SingleGroup
from .native import StoredModel, StoredWeights, missing_weight
from .stepping import Stepper
from .tokens import PretrainedTokenIdMap, PretrainedTokenizer

# Used only in training, and left out of many published models.
_OPTIONAL_WEIGHTS = ("masked_spec_embed",)
NO_LIMIT = 1_000_000  # tokenizers say "none" with a huge number


class Pretrained(MemberSpec):
    """A Hugging Face model, from a folder or the hub."""

    auto_class: ClassVar[str]  # the transformers class that loads this kind
    auto_mapping: ClassVar[str]  # and the name of its table of architectures
    native_classes: ClassVar[tuple[type[StoredModel], ...]] = ()  # architectures that the stacked engine runs
    tokenizer_class: ClassVar[type[PretrainedTokenizer]] = PretrainedTokenizer
    tokenizer: PretrainedTokenizer

    def __init__(self, location: Location, options: Options) -> None:
        super().__init__(location, options)
        assert location.folder is not None
        self._folder = location.folder
        self.adapted_layers: set[str] = set()  # by any of its views, which share this set
        if location.hub is not None and options.trust_checkpoints:
            location.hub.fetch_code()
        self.config = self._open("config", "AutoConfig")
        self.config._attn_implementation = None  # a config can name a kernel to download and run
        self.hf_tokenizer = self._open("tokenizer", "AutoTokenizer")
        with self._loading("generation settings"):
            from transformers import GenerationConfig

            if (self._folder / "generation_config.json").is_file():
                self.generation = GenerationConfig.from_pretrained(self._folder)
            else:
                self.generation = GenerationConfig.from_dict(location.config)
        self.tokenizer = self._build_tokenizer()

    @classmethod
    def recognizes(cls, location: Location, options: Options) -> bool:
        if not location.config:
            return False
        expected = cls._model_class_name(location)
        is_built_in = expected is not None and cls._is_saved_as(expected, location.config.get("architectures"))
        return is_built_in or cls.auto_class in location.config.get("auto_map", {})

    @classmethod
    def _model_class_name(cls, location: Location) -> str | None:
        """The transformers class that loads this type of model as this kind, if there is one."""
        from transformers.models.auto import modeling_auto

        return getattr(modeling_auto, cls.auto_mapping).get(location.config.get("model_type"))

    @classmethod
    def _is_saved_as(cls, expected: str, architectures: list[str] | None) -> bool:
        """Whether it was saved with this kind's head. One type of model can have several."""
        return not architectures or expected in architectures

    def accept_adapter(self, adapter: adapters.Adapter) -> None:
        is_same_commit = adapter.base_revision and adapter.base_revision == self.location.revision
        if not is_same_commit and adapter.base_fingerprint != self.fingerprint:
            base = "@".join(filter(None, [adapter.base_name, adapter.base_revision]))
            raise EnsembleError(f"the adapter was trained for {base}, and this model has other weights.")
        self.adapted_layers.update(adapter.lora.matrices)

    def _build_tokenizer(self) -> PretrainedTokenizer:
        return self.tokenizer_class(self.hf_tokenizer, self.name, self.vocabulary_size, self.setting("eos_token_id"))

    @property
    def vocabulary_size(self) -> int:
        return self.config.get_text_config(decoder=True).vocab_size

    def setting(self, name: str) -> Any:
        """A generation setting, which older models keep in their config."""
        value = getattr(self.generation, name, None)
        return self.location.config.get(name) if value is None else value

    def stated_limit(self, *names: str) -> int | None:
        """The first of these limits that the config or its decoder's states."""
        configs = (self.config, self.config.get_text_config(decoder=True))
        stated = (getattr(config, name, None) for name in names for config in configs)
        return next((limit for limit in stated if limit and limit < NO_LIMIT), None)

    def suppressed_tokens(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The ids that the model must never write, and those that it must not write first."""
        return (), ()

    def build_token_map(self, device: torch.device) -> PretrainedTokenIdMap:
        """Builds what turns the model's logits into the search's log-probabilities."""
        return PretrainedTokenIdMap(self.tokenizer, device, *self.suppressed_tokens())

    @property
    def native(self) -> type[StoredModel] | None:
        """The class that runs its architecture on the stacked engine, if there is one."""
        return next((native for native in self.native_classes if self.config.model_type in native.model_types), None)

    @property
    def why_not_native(self) -> str | None:
        """Why the stacked engine cannot run it, if it cannot."""
        if self.options.engine == "generic":
            return "--engine generic was given"
        if self.native is None:
            return f"its architecture is {self.config.model_type}"
        for key in ("auto_map", "quantization_config"):
            if key in self.location.config:
                return f"its config has {key}"
        if self._adapter_files:
            return "it has an adapter"
        if self._weights[0].suffix != ".safetensors":
            return "its weights are not in safetensors"
        return self.native.why_unsupported(self.config)

    @cached_property
    def _weights(self) -> list[Path]:
        if self.location.hub is not None:
            self.location.hub.fetch_weights()
        names = weight_files(self._folder)
        if not names:
            raise EnsembleError(f"{self.name} has no weights: neither model.safetensors nor pytorch_model.bin.")
        if missing := [name for name in names if not (self._folder / name).is_file()]:
            raise EnsembleError(f"{self.name} lacks {missing[0]}, which the index of its weights names.")
        return [self._folder / name for name in names]

    @cached_property
    def _adapter_files(self) -> list[Path]:
        """The files that change the stored weights: those of a PEFT adapter, such as a LoRA, beside them."""
        if not (config := self._folder / adapters.CONFIG).is_file():
            return []
        if (weights := self._first_file(adapters.WEIGHTS, "adapter_model.bin")) is None:
            raise EnsembleError(f"{self.name} has {adapters.CONFIG}, but no {adapters.WEIGHTS}.")
        return [config, weights]

    def _first_file(self, *names: str) -> Path | None:
        """The first of these files that the model has, downloaded if need be."""
        if self.location.hub is not None:
            self.location.hub.fetch_first(names)
        return next((self._folder / name for name in names if (self._folder / name).is_file()), None)

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for path in (*self._weights, *self._adapter_files):
            with path.open("rb") as file:
                while block := file.read(2**24):
                    digest.update(block)
        return digest.hexdigest()[:32]

    def load(self, device: torch.device, dtype: torch.dtype) -> nn.Module:
        _ = self._adapter_files, self._weights  # downloads and checks them
        self.traits.why_not_stacked = self.why_not_native
        if self.native is not None and self.why_not_native is None:
            return self.native(self, StoredWeights(self.name, self._weights), device, dtype)
        model = self.load_in_transformers(device, dtype)
        for layer in self.adapted_layers:
            make_adaptable(model, layer)
        return model

    def load_in_transformers(self, device: torch.device, dtype: torch.dtype) -> Any:
        """Loads transformers' own model, with its weights frozen."""
        options = {"config": self.config, "dtype": dtype, "output_loading_info": True}
        model, report = self._open("weights", self.auto_class, **options)
        if missing := sorted(name for name in report["missing_keys"] if not name.endswith(_OPTIONAL_WEIGHTS)):
            raise missing_weight(self.name, missing[0])
        return model.to(device).eval().requires_grad_(False)

    def quantize(self, model: nn.Module) -> None:
        if isinstance(model, StoredModel):
            model.is_int8 = True
            return
        is_as_stored = self._weights[0].suffix == ".safetensors" and not self._adapter_files
        quantize_linear_layers(model, StoredWeights(self.name, self._weights).quantize_layer if is_as_stored else None)

    def _open(self, part: str, auto_class: str, **options: object) -> Any:
        with self._loading(part):
            import transformers

            return getattr(transformers, auto_class).from_pretrained(
                self._folder, trust_remote_code=self.options.trust_checkpoints, **options
            )

    @contextmanager
    def _loading(self, part: str) -> Iterator[None]:
        """Silences transformers while it loads a part, and turns its many ways of failing into an `EnsembleError`."""
        from transformers.utils import logging

        verbosity, shows_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            if "trust_remote_code" in str(error):
                raise EnsembleError(
                    f"{self.name} needs code of its own, which could run anything on this machine. If you trust its "
                    "source, pass --trust-checkpoints."
                ) from None
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            raise EnsembleError(f"Cannot load the {part} of {self.name}: {reason}") from error
        finally:
            logging.set_verbosity(verbosity)
            if shows_bars:
                logging.enable_progress_bar()


class PretrainedSpeech(Pretrained):
    """A Hugging Face model that reads speech through its feature extractor."""

    reads = "speech"
    shortest_seconds = 0.1  # convolutions need some input to work on

    def __init__(self, location: Location, options: Options) -> None:
        super().__init__(location, options)
        self.extractor = self._open("feature extractor", "AutoFeatureExtractor")
        self.sample_rate = self.extractor.sampling_rate
        self.traits.languages = known_languages(location)

    def padded_samples(self, source: Audio) -> Tensor:
        """The recording at the model's rate, with silence after it if it is too short."""
        samples = source.at_rate(self.sample_rate)
        return nn.functional.pad(samples, (0, max(0, int(self.shortest_seconds * self.sample_rate) - len(samples))))

    def prepare(self, source: Audio) -> Tensor:
        samples = self.padded_samples(source)
        extracted = self.extractor(samples.numpy(), sampling_rate=self.sample_rate, return_tensors="pt")
        features, mask = extracted[self.extractor.model_input_names[0]][0], extracted.get("attention_mask")
        return features[: int(mask.sum())] if mask is not None and mask.size(1) == len(features) else features


class EncoderDecoder(Pretrained):
    """A Hugging Face encoder-decoder, whose decoder starts from a prompt."""

    @abstractmethod
    def encode(self, member: Member, stepper: Stepper, inputs: Tensor, lengths: Tensor) -> EncodedGroup:
        """Runs the encoder on a batch, and then the decoder on its prompt."""

    def build_group(self, member: Member) -> Group:
        return SingleGroup(member, partial(self.encode, member, self.build_stepper(member)))

    def build_stepper(self, member: Member) -> Stepper:
        """Builds what runs the member's decoder."""
        return Stepper(member.model, self.build_token_map(member.device))

    def suppressed_tokens(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        single_bad_words = [word[0] for word in self.setting("bad_words_ids") or () if len(word) == 1]
        always = (*(self.setting("suppress_tokens") or ()), *single_bad_words)
        return always, tuple(self.setting("begin_suppress_tokens") or ())

    @cached_property
    def prompt(self) -> list[int]:
        """The tokens that the decoder starts from: by default, those that its settings state."""
        starts = [self.setting(name) for name in ("decoder_start_token_id", "bos_token_id")]
        start = next((token for token in starts if token is not None), None)
        forced = self.setting("forced_bos_token_id")
        if start is None:
            raise EnsembleError(f"{self.name} does not say how its decoder starts: it has no decoder_start_token_id.")
        return [start] if forced is None else [start, forced]


class SpeechToText(EncoderDecoder, PretrainedSpeech):
    """A model that `AutoModelForSpeechSeq2Seq` loads."""

    auto_class = "AutoModelForSpeechSeq2Seq"
    auto_mapping = "MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES"
