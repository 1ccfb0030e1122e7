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
    return "\t".join(" ".join(text.split()) for text in sources)


class JoinedText(PlainText):
    """A sentence's source is the members' own, with tabs between. Its reference is the one in the leader's folder."""

    def __init__(self, specs: Sequence[MemberSpec], options: Options) -> None:
        self._media: list[BinarizedText | PlainText] = []
        for position, spec in enumerate(specs):
            spec.traits.source_index = position
            own = replace(options, data=spec.options.data, source_lang=spec.options.source_lang)
            if not spec.traits.reads_tokenized_text:
                own = replace(own, post_process=None, dataset_impl=None)
            self._media.append((BinarizedText if spec.traits.reads_tokenized_text else PlainText)([spec], own))
        self._leading = self._media[leader_among(specs)]
        self.language = self._leading.language
        super().__init__(specs, replace(options, data=self._leading.options.data))

    def _choose_tokenizer(self) -> Tokenizer:
        return self._leading.tokenizer

    def tokenizer_for(self, spec: MemberSpec) -> Tokenizer:
        return self._medium_of(spec).tokenizer

    def source_symbols_for(self, spec: MemberSpec) -> list[str] | None:
        return self._medium_of(spec).source_symbols

    def _medium_of(self, spec: MemberSpec) -> BinarizedText | PlainText:
        return self._leading if spec.reads == "nothing" else self._media[spec.traits.source_index]

    def dataset(self, subset: str) -> SentenceDataset:
        by_member = [corpus.sentences(subset) for corpus in self._media]
        if len(set(map(len, by_member))) > 1:
            counts = ", ".join(
                f"{len(own)} in {corpus.root}" for own, corpus in zip(by_member, self._media, strict=True)
            )
            raise EnsembleError(f"The folders of DATA are joined line by line, but '{subset}' has {counts}.")
        leader = self._media.index(self._leading)
        sources = (join_sources(own.source for own in line) for line in zip(*by_member, strict=True))
        return self._dataset([replace(own, source=text) for own, text in zip(by_member[leader], sources, strict=True)])

    def dataset_of(self, named: Sequence[tuple[str, Any]], constraints: Tensor | None = None) -> SentenceDataset:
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

    def reference(self, dataset: Any, row: int) -> tuple[str, str]:
        name, text = super().reference(dataset, row)
        return name, post_process(text, self.options.post_process)

    def _build_codec(self) -> TextCodec:
        return self._leading.codec

    def check_search(self, search: Options) -> None:
        super().check_search(search)
        if search.print_alignment:
            raise EnsembleError("--print-alignment needs one source, and DATA names several.")
