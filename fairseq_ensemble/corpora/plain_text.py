"""Text as people write it, for members that have a tokenizer of their own."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ..data.sentences import Sentence, SentenceDataset, read_sentences, unpack_text
from ..errors import EnsembleError
from ..members import Tokenizer
from ..search.sources import Sources
from ..text import split_sentences
from .base import Corpus

# No tokenizer's subwords are this long on average, so a longer line is refused without being tokenised.
_MOST_CHARACTERS_PER_TOKEN = 32


class PlainText(Corpus[str]):
    """The corpus of members that tokenise for themselves: lines of text."""

    def _choose_tokenizer(self) -> Tokenizer:
        if self.options.truncate_source or self.options.dataset_impl:
            raise EnsembleError(
                "--truncate-source and --dataset-impl are for binarised text. These members read plain."
            )
        assert self.leader.tokenizer is not None
        return self.leader.tokenizer

    def sentences(self, subset: str) -> list[Sentence]:
        """Reads a subset's sentences."""
        return read_sentences(self.root, subset, self.options.source_lang, self.options.target_lang)

    def sentences_in(self, line: str) -> list[str]:
        """Given a paragraph, a model that was trained on single sentences leaves some out."""
        return split_sentences(line) if any(spec.traits.translates_sentences for spec in self.specs) else [line]

    def dataset(self, subset: str) -> SentenceDataset:
        return self._dataset(self.sentences(subset))

    def dataset_of(self, named: Sequence[tuple[str, str]], constraints: Tensor | None = None) -> SentenceDataset:
        return self._dataset([Sentence(name, " ".join(text.split()), origin=name) for name, text in named], constraints)

    def _dataset(self, sentences: Sequence[Sentence], constraints: Tensor | None = None) -> SentenceDataset:
        longest = _MOST_CHARACTERS_PER_TOKEN * (self.options.max_source_positions or self.longest_source)
        for sentence in sentences:
            if (length := max(len(sentence.source), len(sentence.text or ""))) > longest:
                raise EnsembleError(f"{sentence.origin} has {length} characters, and the limit is {longest}. Split it.")
        sizes = [max(len(spec.prepare(self.source_of(row.source, spec))) for spec in self.specs) for row in sentences]
        return SentenceDataset(sentences, sizes, self.tokenizer.encode, constraints)

    def sources(self, sample: dict[str, Any]) -> Sources:
        items = [unpack_text(row) for row in sample["net_input"]["src_tokens"]]
        empty = [row for row, text in enumerate(items) if not text.strip()]
        return Sources(items, sample["net_input"]["src_lengths"], "text", empty=empty)

    def reference(self, dataset: SentenceDataset, row: int) -> tuple[str, str]:
        return dataset.sentences[row].id, dataset.sentences[row].text or ""

    def source_texts(self, dataset: SentenceDataset) -> list[str]:
        return [sentence.source for sentence in dataset.sentences]

    def describe_data(self, dataset: SentenceDataset) -> object:
        return dataset.sentences

    def explain_too_long(self, dataset: SentenceDataset, row: int, limits: tuple[int, int]) -> str:
        (source, target), origin = dataset.size(row), dataset.sentences[row].origin
        if (spec := self._member_that_refuses(source)) is not None:
            return f"{origin} has {source} tokens, and {spec.name} reads at most {spec.limits.source}. Split it."
        return (
            f"{origin} has {source} source and {target} target tokens; the limits are {limits[0]} and {limits[1]}. "
            "Split or remove it, or raise --max-tokens, --max-source-positions or --max-target-positions."
        )
