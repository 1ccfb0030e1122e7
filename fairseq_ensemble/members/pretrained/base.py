"""What Hugging Face models share: their config, tokenizer and feature extractor, and the loading of their weights."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ...features import Audio
from ...options import Options
from ...runtime.int8_modules import quantize_linear_layers
from ...support.errors import EnsembleError
from ...support.hub import weight_files
from ..languages import known_languages
from ..location import Location
from ..member import MemberSpec
from .native import StoredModel, StoredWeights, missing_weight
from .tokens import PretrainedTokenIdMap, PretrainedTokenizer

# Used only in training, and left out of many published models.
_OPTIONAL_WEIGHTS = ("masked_spec_embed",)
NO_LIMIT = 1_000_000  # tokenizers say "none" with a huge number
_PEFT_CONFIG = "adapter_config.json"


class Pretrained(MemberSpec):
    """A Hugging Face model, from a folder or the hub."""

    auto_class: ClassVar[str]  # the transformers class that loads this kind
    model_types: ClassVar[str]  # and the name of its table of architectures
    natives: ClassVar[tuple[type[StoredModel], ...]] = ()  # they run some of this kind on the stacked engine
    tokenizer_class: ClassVar[type[PretrainedTokenizer]] = PretrainedTokenizer
    tokenizer: PretrainedTokenizer

    def __init__(self, location: Location, options: Options) -> None:
        super().__init__(location, options)
        assert location.folder is not None
        self._folder = location.folder
        if location.hub is not None and options.trust_checkpoints:
            location.hub.fetch_code()
        self.config = self._open("AutoConfig")
        self.config._attn_implementation = None  # a config can name a kernel to download and run
        self.hf_tokenizer = self._open("AutoTokenizer")
        with self._explaining("generation settings"):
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
        from transformers.models.auto import modeling_auto

        expected = getattr(modeling_auto, cls.model_types).get(location.config.get("model_type"))
        is_native = expected is not None and cls._is_saved_as(expected, location.config.get("architectures"))
        return is_native or cls.auto_class in location.config.get("auto_map", {})

    @classmethod
    def _is_saved_as(cls, expected: str, architectures: list[str] | None) -> bool:
        """Whether it was saved with this kind's head. One type of model can have several."""
        return not architectures or expected in architectures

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

    def build_head(self, device: torch.device) -> PretrainedTokenIdMap:
        """Builds what turns the decoder's logits into the search's log-probabilities."""
        return PretrainedTokenIdMap(self.tokenizer.layout(device), *self.suppressed_tokens())

    @property
    def native(self) -> type[StoredModel] | None:
        """The class that runs its architecture on the stacked engine, if there is one."""
        return next((native for native in self.natives if self.config.model_type in native.model_types), None)

    @property
    def why_not_native(self) -> str | None:
        """Why the stacked engine cannot run it, if it cannot."""
        if self.options.engine == "generic":
            return "--engine generic was given"
        if self.native is None:
            return f"its architecture is {self.config.model_type}"
        if key := next((name for name in ("auto_map", "quantization_config") if name in self.location.config), None):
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
        if not (config := self._folder / _PEFT_CONFIG).is_file():
            return []
        from transformers.utils import is_peft_available

        if not is_peft_available():  # transformers would leave the adapter out, and say nothing
            raise EnsembleError(f"{self.name} has an adapter ({_PEFT_CONFIG}), which needs peft: pip install peft.")
        if (weights := self._first_file("adapter_model.safetensors", "adapter_model.bin")) is None:
            raise EnsembleError(f"{self.name} has {_PEFT_CONFIG}, but no adapter_model.safetensors.")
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
        assert [*self._adapter_files, *self._weights]  # which fetches and checks them
        self.traits.why_not_stacked = self.why_not_native
        if self.native is not None and self.why_not_native is None:
            return self.native(self, StoredWeights(self.name, self._weights), device, dtype)
        model, report = self._open(self.auto_class, config=self.config, dtype=dtype, output_loading_info=True)
        if missing := sorted(name for name in report["missing_keys"] if not name.endswith(_OPTIONAL_WEIGHTS)):
            raise missing_weight(self.name, missing[0])
        return model.to(device).eval().requires_grad_(False)

    def quantize(self, model: nn.Module) -> None:
        if isinstance(model, StoredModel):
            model.is_int8 = True
            return
        is_as_stored = self._weights[0].suffix == ".safetensors" and not self._adapter_files
        quantize_linear_layers(model, StoredWeights(self.name, self._weights).quantize_layer if is_as_stored else None)

    def _open(self, auto_class: str, **options: object) -> Any:
        parts = {"AutoConfig": "config", "AutoTokenizer": "tokenizer", "AutoFeatureExtractor": "feature extractor"}
        with self._explaining(parts.get(auto_class, "weights")):
            import transformers

            return getattr(transformers, auto_class).from_pretrained(
                self._folder, trust_remote_code=self.options.trust_checkpoints, **options
            )

    @contextmanager
    def _explaining(self, part: str) -> Iterator[None]:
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
        self.extractor = self._open("AutoFeatureExtractor")
        self.sample_rate = self.extractor.sampling_rate
        self.traits.languages = known_languages(location)

    def prepare(self, source: Audio) -> Tensor:
        samples = source.at_rate(self.sample_rate)
        samples = nn.functional.pad(samples, (0, max(0, int(self.shortest_seconds * self.sample_rate) - len(samples))))
        extracted = self.extractor(samples.numpy(), sampling_rate=self.sample_rate, return_tensors="pt")
        features, mask = extracted[self.extractor.model_input_names[0]][0], extracted.get("attention_mask")
        return features[: int(mask.sum())] if mask is not None and mask.size(1) == len(features) else features
