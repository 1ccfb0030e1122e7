"""`DATA=a:b`: each text member reads the source of its own folder. The folders are joined line by line."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from fairseq.data.data_utils import post_process
from torch import Tensor

from ..data.sentences import Sentence, SentenceDataset
from ..data.vocabulary import Tokenizer
from ..errors import EnsembleError
from ..members import MemberSpec
from ..members.member import leader_among
from ..options import Options
from ..search.sources import Sources
from .binarized import BinarizedText
from .codec import TextCodec
from .plain_text import PlainText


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
        self._leading = self._corpora[leader_among(specs)]
        self.language = self._leading.language
        super().__init__(specs, replace(options, data=self._leading.options.data))

    def _choose_tokenizer(self) -> Tokenizer:
        return self._leading.tokenizer

    def tokenizer_for(self, spec: MemberSpec) -> Tokenizer:
        return self._corpus_of(spec).tokenizer

    def source_symbols_for(self, spec: MemberSpec) -> list[str] | None:
        return self._corpus_of(spec).source_symbols

    def _corpus_of(self, spec: MemberSpec) -> BinarizedText | PlainText:
        return self._leading if spec.reads == "nothing" else self._corpora[spec.traits.source_index]

    def dataset(self, subset: str) -> SentenceDataset:
        by_member = [corpus.sentences(subset) for corpus in self._corpora]
        if len(set(map(len, by_member))) > 1:
            pairs = zip(by_member, self._corpora, strict=True)
            counts = ", ".join(f"{len(sentences)} in {corpus.root}" for sentences, corpus in pairs)
            raise EnsembleError(f"The folders of DATA are joined line by line, but '{subset}' has {counts}.")
        leader = self._corpora.index(self._leading)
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
        return name, post_process(text, self.options.post_process)

    def _build_codec(self) -> TextCodec:
        return self._leading.codec

    def check_search(self, search: Options) -> None:
        super().check_search(search)
        if search.print_alignment:
            raise EnsembleError("--print-alignment needs one source, and DATA names several.")
