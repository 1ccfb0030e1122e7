"""Speech LLMs, whose decoder reads the audio as part of its prompt: Qwen3-ASR, Granite Speech, Voxtral and others."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from ...options import Options
from ...support.errors import EnsembleError
from ..capabilities import BranchDecoder, EncodedGroup
from ..location import Location
from ..member import Limits, Member
from ..registry import register_member_kind
from .speech_to_text import ProcessedSpeech, forward_keywords
from .stepping import Prompted, Stepper, cache_entries, can_branch, fork_cache, row_chunks
from .tokens import PretrainedTokenizer

_LONGEST_PREAMBLE = 16  # tokens
_MOST_SENTENCES = 8  # each keeps the keys of its whole prompt, which can take 100 MB
# The module and the package that a file needs. Without them transformers goes on, to write nonsense or fail obscurely.
_PACKAGES = {"adapter_config.json": ("peft", "peft"), "tekken.json": ("mistral_common", "mistral-common[audio]")}


@register_member_kind("pretrained_speech_llm")
class SpeechLanguageModel(ProcessedSpeech):
    """A language model that is asked for the transcript of the audio in its prompt."""

    def __init__(self, location: Location, options: Options) -> None:
        assert location.folder is not None
        for file, (module, package) in _PACKAGES.items():
            if (location.folder / file).is_file() and find_spec(module) is None:
                raise EnsembleError(f"{location.name} needs a package to read its {file}: pip install '{package}'")
        super().__init__(location, options)
        self._preamble_end = self._find_preamble_end()
        self.limits = Limits(target=self.stated_limit("max_position_embeddings"), sentences=_MOST_SENTENCES)

    @classmethod
    def recognizes(cls, location: Location, options: Options) -> bool:
        model_class = cls.model_class(location) if super().recognizes(location, options) else None
        return model_class is not None and "encoder_outputs" not in forward_keywords(model_class)

    def _build_tokenizer(self) -> PretrainedTokenizer:
        if not hasattr(self.hf_tokenizer, "is_fast"):  # Mistral's own gives one name to all parts of characters
            from transformers import TokenizersBackend

            with self._loading("tokenizer"):
                self.hf_tokenizer = TokenizersBackend.from_pretrained(self._folder)
        return super()._build_tokenizer()

    def _find_preamble_end(self) -> int | None:
        """The last token of the preamble that the model writes before the transcript: "language English<asr_text>".

        Such a model is given its language by adding that preamble for it, so the prompt only grows at its end.
        """
        if not self.request.languages:
            return None
        plain = self.trial_inputs["input_ids"][0].tolist()
        with_language = self.request.trial_inputs(self.request.languages[0])["input_ids"][0].tolist()
        return with_language[-1] if len(with_language) > len(plain) and with_language[: len(plain)] == plain else None

    def encode(self, member: Member, stepper: Stepper, inputs: Tensor, lengths: Tensor) -> EncodedGroup:
        return _AudioPrompted(stepper, self.model_inputs(member, inputs[0]), self._preamble_end)


class _AudioPrompted(Prompted):
    """A decoder's state after one recording's prompt, and after the preamble that it writes greedily, if it has one."""

    def __init__(self, stepper: Stepper, inputs: dict[str, Tensor], preamble_end: int | None) -> None:
        self._inputs, self._preamble_end = inputs, preamble_end
        self._keywords = forward_keywords(type(stepper.model))
        super().__init__(stepper, inputs.pop("input_ids"))

    def _read_prompt(self) -> tuple[Tensor, Any]:
        last_only = {"logits_to_keep": 1} if "logits_to_keep" in self._keywords else {}
        after_prompt = self.stepper.run(self._prompt, None, None, None, **self._inputs, **last_only)
        if self._preamble_end is not None:
            logits, cache = after_prompt[0], fork_cache(after_prompt[1])
            for _ in range(_LONGEST_PREAMBLE):
                token = logits.argmax(1, keepdim=True)
                logits, cache = self.stepper.run(token, cache, None, None)
                if token.item() == self._preamble_end:
                    return logits, cache
        return after_prompt

    def attention_along(self, texts: Sequence[Tensor]) -> None:
        return None

    def branches(self) -> BranchDecoder | None:
        return _TreeBranches(self) if can_branch(self.cache) and "position_ids" in self._keywords else None


class _TreeBranches(BranchDecoder):
    """Runs one recording's prefixes as a single row, in which a mask shows each the prompt and its ancestors.

    So the keys of the prompt, and of each ancestor, are there once however many prefixes read them.
    """

    def __init__(self, prompted: Prompted) -> None:
        self._prompted, self._prompt_length = prompted, prompted.cache.get_seq_length()
        self._no_entries = cache_entries(prompted.cache, self._prompt_length)[0]  # the root's

    @torch.inference_mode()
    def step(
        self, sentences: Sequence[int], tokens: Sequence[int], pasts: Sequence[list[Tensor]]
    ) -> tuple[Tensor, list[Tensor]]:
        log_probs, entries = self._prompted.first_log_probs.repeat(len(pasts), 1), [self._no_entries] * len(pasts)
        for rows in row_chunks([row for row, past in enumerate(pasts) if past]):
            log_probs[rows], new_entries = self._run([tokens[row] for row in rows], [pasts[row][1:] for row in rows])
            for row, entry in zip(rows, new_entries.split(1), strict=True):
                entries[row] = entry.clone()
        return log_probs, entries

    def _run(self, tokens: list[int], pasts: list[list[Tensor]]) -> tuple[Tensor, Tensor]:
        stepper, cache, device = self._prompted.stepper, fork_cache(self._prompted.cache), self._no_entries.device
        ancestors = {id(entry): entry for past in pasts for entry in past}
        by_layer = torch.cat([self._no_entries, *ancestors.values()]).permute(1, 2, 3, 0, 4)
        for layer, (keys, values) in enumerate(by_layer):
            cache.update(keys[None], values[None], layer)
        columns = {key: column for column, key in enumerate(ancestors, self._prompt_length)}
        cached = self._prompt_length + len(ancestors)
        mask = torch.full((len(tokens), cached + len(tokens)), -torch.inf, dtype=self._no_entries.dtype)
        mask[:, : self._prompt_length] = 0
        for row, past in enumerate(pasts):
            mask[row, [*(columns[id(entry)] for entry in past), cached + row]] = 0
        positions = torch.tensor([[self._prompt_length + len(past) for past in pasts]], device=device)
        ids = stepper.token_map.model_ids(torch.tensor([tokens], device=device))
        logits, cache = stepper.run_all(
            ids, cache, None, None, attention_mask=mask[None, None].to(device), position_ids=positions
        )
        return stepper.token_map.log_probs(logits[0], is_first=False), cache_entries(cache, cached)[0]
