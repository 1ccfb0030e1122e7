"""Asks a model's processor for a transcript's prompt. What it can be told is read from how it is called."""

import inspect
import re
import sys
from collections.abc import Callable
from typing import Any, get_args

import torch
from torch import Tensor

from ...errors import EnsembleError
from ...options import Options
from ..languages import codes_of, language_code, name_among
from ..member import Traits

_LANGUAGE_KEYWORDS = ("source_language", "language")
_LANGUAGE_TABLES = ("LANGUAGE_CODE_TO_NAME", "LANGUAGES", "ISO_639_1_TO_LANGUAGE")  # in a processor's module
_LANGUAGE_TOKEN = re.compile(r"<\|lang:(\w+_\w+)\|>")
# For a chat model whose processor has no request of its own. These are the words that Granite Speech's cards give.
_INSTRUCTION = "can you transcribe the speech into a written format?"


class Request:
    """A processor's request for a transcript, in the options' language and task where it takes them."""

    def __init__(self, processor: Any, name: str, sample_rate: int, options: Options, traits: Traits) -> None:
        self._processor, self._sample_rate = processor, sample_rate
        self._call: Callable[..., Any] = getattr(processor, "apply_transcription_request", processor)
        taken = inspect.signature(self._call).parameters
        offered = {"model_id": name, "format": "wav", "sampling_rate": sample_rate}
        self._keywords: dict[str, object] = {key: value for key, value in offered.items() if key in taken}
        self._needs_chat = "text" in taken and taken["text"].default is inspect.Parameter.empty
        if self._call is processor and not self._needs_chat:
            self._keywords["sampling_rate"] = sample_rate
        self._audio_keyword = "audio" if hasattr(processor, "tokenizer") else next(iter(taken))
        self._language_keyword = next((key for key in _LANGUAGE_KEYWORDS if key in taken), None)
        self.languages = _languages_of(processor) if self._language_keyword else []
        if self._language_keyword:
            can_detect = type(None) in get_args(taken[self._language_keyword].annotation)
            self._keywords[self._language_keyword] = choose_language(name, options.language, self.languages, can_detect)
            traits.used_options.add("language")
            traits.languages = codes_of(self.languages) or None
        if "target_language" in taken:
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
        made = self._call(**keywords, return_tensors="pt")
        return {key: value.to(samples.device) for key, value in made.items() if torch.is_tensor(value)}

    def trial_inputs(self, language: str | None = None) -> dict[str, Tensor]:
        """The inputs for a second of noise, which show the prompt. Some extractors cannot normalise silence."""
        return self.inputs(torch.rand(self._sample_rate, generator=torch.Generator().manual_seed(0)) - 0.5, language)


def choose_language(member: str, language: str | None, known: list[str], can_detect: bool) -> str | None:
    """What to tell a model as its language. If it does not know the one given, it abstains, so any will do."""
    if language is None:
        if can_detect:
            return None
        listed = f" It knows: {', '.join(sorted(codes_of(known)))}." if known else ""
        raise EnsembleError(f"{member} cannot detect the language of the speech. Give --language.{listed}")
    if known:
        found = name_among(language, known)
    else:  # a processor with no list takes codes of two letters
        found = code if len(code := language_code(language) or "") == 2 else None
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
