"""Plain text, from one folder or from one for each member."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from ...data.sentences import Sentence, SentenceDataset, read_sentences, unpack_text
from ...data.vocabulary import Tokenizer, join_subwords
from ...members import MemberSpec
from ...members.member import leader_among
from ...options import Options
from ...search.sources import Sources
from ...support.errors import EnsembleError
from ...support.text import split_sentences
from .base import Corpus, TextCodec
from .binarized import BinarizedText

# No tokenizer's subwords are this long on average, so a longer line is refused without being tokenised.
_MAX_CHARACTERS_PER_TOKEN = 32


class PlainText(Corpus[str, SentenceDataset]):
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
        longest = _MAX_CHARACTERS_PER_TOKEN * (self.options.max_source_positions or self.longest_source)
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
        if (spec := self._member_with_limit_below(source)) is not None:
            return f"{origin} has {source} tokens, and {spec.name} reads at most {spec.limits.source}. Split it."
        return (
            f"{origin} has {source} source and {target} target tokens; the limits are {limits[0]} and {limits[1]}. "
            "Split or remove it, or raise --max-tokens, --max-source-positions or --max-target-positions."
        )


def join_sources(sources: Iterable[str]) -> str:
    """One line that holds each member's source, with tabs between."""
    return "\t".join(" ".join(text.split()) for text in sources)


class JoinedText(PlainText):
    """A corpus whose sentences hold each member's source, with tabs between. The references are the leader's."""

    def __init__(self, specs: Sequence[MemberSpec], options: Options) -> None:
        self._corpora: list[BinarizedText | PlainText] = []
        for position, spec in enumerate(specs):
            spec.traits.source_index = position
            for_member = replace(options, data=spec.options.data, source_lang=spec.options.source_lang)
            if spec.traits.reads_tokenized_text:
                self._corpora.append(BinarizedText([spec], for_member))
            else:
                self._corpora.append(PlainText([spec], replace(for_member, post_process=None, dataset_impl=None)))
        self._leader_corpus = self._corpora[leader_among(specs)]
        self.language = self._leader_corpus.language
        super().__init__(specs, replace(options, data=self._leader_corpus.options.data))

    def _choose_tokenizer(self) -> Tokenizer:
        return self._leader_corpus.tokenizer

    def tokenizer_for(self, spec: MemberSpec) -> Tokenizer:
        return self._corpus_of(spec).tokenizer

    def source_symbols_for(self, spec: MemberSpec) -> list[str] | None:
        return self._corpus_of(spec).source_symbols

    def _corpus_of(self, spec: MemberSpec) -> BinarizedText | PlainText:
        return self._leader_corpus if spec.reads == "nothing" else self._corpora[spec.traits.source_index]

    def dataset(self, subset: str) -> SentenceDataset:
        by_member = [corpus.sentences(subset) for corpus in self._corpora]
        if len(set(map(len, by_member))) > 1:
            pairs = zip(by_member, self._corpora, strict=True)
            counts = ", ".join(f"{len(sentences)} in {corpus.root}" for sentences, corpus in pairs)
            raise EnsembleError(f"The folders of DATA are joined line by line, but '{subset}' has {counts}.")
        leader = self._corpora.index(self._leader_corpus)
        lines = zip(*by_member, strict=True)
        return self._dataset([replace(line[leader], source=join_sources(row.source for row in line)) for line in lines])

    def dataset_of(self, named: Sequence[tuple[str, str]], constraints: Tensor | None = None) -> SentenceDataset:
        sentences = []
        for name, text in named:
            if len(parts := text.split("\t")) != len(self.specs):
                raise EnsembleError(
                    f"{name} has {len(parts)} parts. With a folder for each member, a line holds each one's source, "
                    f"with tabs between: {len(self.specs)} parts."
                )
            sentences.append(Sentence(name, join_sources(parts), origin=name))
        return self._dataset(sentences, constraints)

    def sentences_in(self, line: str) -> list[str]:
        """The members' sources need not have as many sentences."""
        return [line]

    def source_of(self, text: str, spec: MemberSpec) -> str:
        return text.split("\t")[spec.traits.source_index]

    def sources(self, sample: dict[str, Any]) -> Sources:
        return replace(super().sources(sample), are_joined=True)

    def reference(self, dataset: SentenceDataset, row: int) -> tuple[str, str]:
        name, text = super().reference(dataset, row)
        return name, join_subwords(text, self.options.post_process)

    def _build_codec(self) -> TextCodec:
        return self._leader_corpus.codec

    def check_search(self, search: Options) -> None:
        super().check_search(search)
        if search.print_alignment:
            raise EnsembleError("--print-alignment needs one source, and DATA names several.")
