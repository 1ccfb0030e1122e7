"""Text models: causal language models for `--lm-path`, and T5, Marian, BART, mBART, M2M-100, NLLB and their like."""

import torch
from torch import Tensor

from ...analysis.normalizers import composed
from ...options import Options
from ...support.errors import EnsembleError
from ..capabilities import EncodedGroup
from ..location import Location
from ..member import Group, Limits, Member, Source
from ..registry import register_member_kind
from .base import NO_LIMIT, EncoderDecoder, Pretrained
from .native.gpt2 import StoredGpt2
from .stepping import Prompted, Stepper
from .tokens import PretrainedTokenizer

# These tokenizers mark the source with its language, and their models' decoders start from the target's.
_LANGUAGE_TOKENIZERS = ("M2M100Tokenizer", "MBartTokenizer", "MBart50Tokenizer", "NllbTokenizer")


@register_member_kind("pretrained_language_model")
class CausalLanguageModel(Pretrained):
    """A Hugging Face language model that predicts the next token."""

    reads = "nothing"
    auto_class = "AutoModelForCausalLM"
    auto_mapping = "MODEL_FOR_CAUSAL_LM_MAPPING_NAMES"
    native_classes = (StoredGpt2,)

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
        return _CausalGroup(member, Stepper(member.model, self.build_token_map(member.device)), self.start)


class _CausalGroup(Group):
    def __init__(self, member: Member, stepper: Stepper, start: int) -> None:
        self.members, self._stepper, self._start = [member], stepper, start

    def encode(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> EncodedGroup:
        return Prompted(self._stepper, lengths.new_full((len(lengths), 1), self._start))


@register_member_kind("pretrained_text_to_text")
class TextToText(EncoderDecoder):
    """A Hugging Face encoder-decoder that reads text. A prefix or a special token gives it its task or languages."""

    reads = "text"
    auto_class = "AutoModelForSeq2SeqLM"
    auto_mapping = "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES"

    def __init__(self, location: Location, options: Options) -> None:
        super().__init__(location, options)
        self._prefix = self._task_prefix() if options.source_prefix is None else options.source_prefix
        tokenizer_class = type(self.hf_tokenizer).__name__.removesuffix("Fast")
        is_translator = tokenizer_class in _LANGUAGE_TOKENIZERS or self.config.model_type == "marian"
        self.traits.used_options.add("source_prefix")
        self.traits.translates_sentences = is_translator or self._prefix.lower().startswith("translate")
        if tokenizer_class in _LANGUAGE_TOKENIZERS:
            source, target = self._language_token("source"), self._language_token("target")
            self.hf_tokenizer.src_lang = source.strip("_")
            self.hf_tokenizer.tgt_lang = target.strip("_")
            language = self.hf_tokenizer.convert_tokens_to_ids(target)
            self.prompt = [language] if tokenizer_class == "MBartTokenizer" else [self.prompt[0], language]
        prompt_length = len(self.prompt)  # this also checks that the model states one
        positions = self.stated_limit("max_position_embeddings")
        trained = self.hf_tokenizer.model_max_length
        source_limit = positions or (trained if trained < NO_LIMIT else None)
        self.limits = Limits(source_limit, target=positions and positions - prompt_length)

    @classmethod
    def _is_saved_as(cls, expected: str, architectures: list[str] | None) -> bool:
        # The first T5s name a class that has since been renamed.
        return super()._is_saved_as(expected, architectures) or architectures == ["T5WithLMHeadModel"]

    def _build_tokenizer(self) -> PretrainedTokenizer:
        both = self.hf_tokenizer
        if not getattr(both, "separate_vocabs", False):
            return super()._build_tokenizer()
        # Such a Marian tokenizer gives the source's size and special ids, so the target gets a tokenizer to itself.
        settings = {name: getattr(both, name) for name in ("unk_token", "eos_token", "pad_token")}
        settings["clean_up_tokenization_spaces"] = both.clean_up_tokenization_spaces
        with self._loading("tokenizer"):
            target = type(both)(both.spm_files[1], both.spm_files[1], self._folder / "target_vocab.json", **settings)
        return self.tokenizer_class(target, self.name, self.vocabulary_size, self.setting("eos_token_id"))

    def _languages(self) -> tuple[str, str]:
        if not (self.options.source_lang and self.options.target_lang):
            raise EnsembleError(f"{self.name} must be told its languages. Give --source-lang and --target-lang.")
        return self.options.source_lang, self.options.target_lang

    def _task_prefix(self) -> str:
        """The text before each source: T5's task in words, or a multilingual Marian's target token."""
        from transformers.models.whisper.tokenization_whisper import LANGUAGES

        tasks = self.location.config.get("task_specific_params") or {}
        if any(name.startswith("translation_") and "prefix" in task for name, task in tasks.items()):
            source, target = self._languages()
            if (task := tasks.get(f"translation_{source}_to_{target}")) is not None:
                return task["prefix"]
            if source not in LANGUAGES or target not in LANGUAGES:
                raise EnsembleError(f"{self.name} needs its task in words for {source}-{target}. Give --source-prefix.")
            return f"translate {LANGUAGES[source].title()} to {LANGUAGES[target].title()}: "
        if self.config.model_type.endswith("t5") and (self.options.source_lang or self.options.target_lang):
            raise EnsembleError(
                f"{self.name} states no prefix for translation, so the languages would not reach it. Give one, as in "
                "--source-prefix 'translate English to German: ', or --source-prefix '' if it was trained with none."
            )
        targets = [token for token in self.hf_tokenizer.get_vocab() if token.startswith(">>") and token.endswith("<<")]
        if self.config.model_type != "marian" or len(targets) < 2:
            return ""
        if (target := f">>{self.options.target_lang}<<") not in targets:
            known = ", ".join(sorted(token.strip("<>") for token in targets))
            raise EnsembleError(f"{self.name} writes several languages. Give one as --target-lang: {known}.")
        return f"{target} "

    def _language_token(self, side: str) -> str:
        """The token of one side's language. German is de_DE to mBART, __de__ to M2M-100 and deu_Latn to NLLB."""
        source, target = self._languages()
        code = target if side == "target" else source
        tokens = [token for token in self.hf_tokenizer.all_special_tokens if not token.startswith("<")]
        matches = [token for token in tokens if code in (token, token.strip("_"), token.partition("_")[0])]
        if len(matches) != 1:
            known = ", ".join(sorted(token.strip("_") for token in matches or tokens))
            raise EnsembleError(f"{self.name} has no one language '{code}'. For --{side}-lang, choose from: {known}.")
        return matches[0]

    def prepare(self, source: str) -> Tensor:
        return torch.tensor(self.hf_tokenizer(self._prefix + source, verbose=False)["input_ids"])

    def unknown_parts(self, source: str) -> list[str]:
        def has_unknown(text: str) -> bool:
            ids = self.hf_tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
            return self.hf_tokenizer.unk_token_id in ids

        return list(filter(has_unknown, dict.fromkeys(composed(source)))) if has_unknown(source) else []

    def encode(self, member: Member, stepper: Stepper, inputs: Tensor, lengths: Tensor) -> EncodedGroup:
        mask = (torch.arange(inputs.size(1), device=inputs.device) < lengths[:, None]).long()
        padded = inputs.masked_fill(mask == 0, self.hf_tokenizer.pad_token_id or 0)  # some count positions by it
        states = member.model.get_encoder()(input_ids=padded, attention_mask=mask)[0]
        return Prompted(stepper, mask.new_tensor(self.prompt).expand(len(states), -1), states, mask)
