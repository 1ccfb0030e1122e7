"""A member's tokens: the tokenizer interface, and the vocabulary of a fairseq dictionary file."""

import io
import re
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

import sentencepiece
import torch
from torch import Tensor

from ..support.errors import EnsembleError
from ..support.fairseq_extra import import_fairseq_tokenizers
from .tables import read_text

SPECIAL_SYMBOLS = ("<s>", "<pad>", "</s>", "<unk>")
BLANK, PAD, EOS, UNK = range(4)  # CTC's blank is <s>, which no text holds
# The values of `--post-process` under which spaces divide subwords, and a mark divides words.
_WORD_MARKS = {"sentencepiece": "\u2581", "wordpiece": "_", "letter": "|", "_EOW": "_EOW"}
_CONTINUATION_MARKS = {"subword_nmt": "@@ ", "@@ ": "@@ ", "@@": "@@"}
_DICTIONARY_LINE = re.compile(r"(.*) [-+]?\d+( #fairseq:overwrite)?")


class Tokenizer(Protocol):
    """A member's output tokens. The first four are fairseq's: <s>, which is also CTC's blank, <pad>, </s> and <unk>."""

    symbols: list[str]  # none holds a space

    def encode(self, text: str) -> Tensor:
        """Token indices, ending in </s>."""

    def decode(self, tokens: Sequence[int]) -> str:
        """The text that token indices spell."""


class TextTransform(Protocol):
    """fairseq's interface for a BPE or a pre-tokenizer, which rewrites text as tokens with spaces between, and back."""

    def encode(self, text: str, /) -> str: ...
    def decode(self, tokens: str, /) -> str: ...


def read_symbols(path: Path) -> list[str]:
    """Every symbol of a fairseq dictionary file in index order, the four special ones included."""
    lines = [line for line in io.StringIO(read_text(path), newline=None) if line.strip()]
    if not lines:
        raise EnsembleError(f"The dictionary {path} is empty. Prepare the data again.")
    symbols, seen = list(SPECIAL_SYMBOLS), set(SPECIAL_SYMBOLS)
    for line in map(str.rstrip, lines):
        match = _DICTIONARY_LINE.fullmatch(line)
        if match is None:
            raise EnsembleError(f"{path} is not a fairseq dictionary: {line!r} is not a token, a space and a count.")
        symbol, may_repeat = match.groups()
        if symbol in seen and not may_repeat:
            raise EnsembleError(
                f"{path} is not a fairseq dictionary: it has {symbol!r} twice. Remove one, or end the later line with "
                "#fairseq:overwrite."
            )
        symbols.append(symbol)
        seen.add(symbol)
    return symbols


def join_subwords(text: str, scheme: str | None) -> str:
    """Turns subwords with spaces between into words. `scheme` is a value of fairseq's `--post-process`."""
    if scheme in (None, "none"):
        return text
    if scheme in _WORD_MARKS:
        return text.replace(" ", "").replace(_WORD_MARKS[scheme], " ").strip()
    if scheme in _CONTINUATION_MARKS:
        return f"{text} ".replace(_CONTINUATION_MARKS[scheme], "").rstrip()
    if scheme == "silence":
        return " ".join(text.replace("<SIL>", "").split())
    known = ", ".join([*_WORD_MARKS, "subword_nmt", "silence", "none"])
    raise EnsembleError(f"Unknown --post-process '{scheme}'. Choose from: {known}.")


class _SentencePieceBPE:
    """fairseq's tokenizer interface over a model held in memory."""

    def __init__(self, model: bytes, already_joined: bool = False) -> None:
        try:
            self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        except RuntimeError:
            raise EnsembleError("The SentencePiece model is damaged, or is not a SentencePiece model.") from None
        self._already_joined = already_joined

    def encode(self, text: str) -> str:
        return " ".join(self._processor.encode(text, out_type=str))

    def decode(self, subwords: str) -> str:
        return subwords if self._already_joined else " ".join(join_subwords(subwords, "sentencepiece").split())


@dataclass
class Vocabulary:
    """A member's tokens and tokenizers, as plain data for its checkpoint. The settings are those of config.yaml."""

    symbols: list[str]
    sentencepiece_model: bytes | None = None
    bpe: dict[str, object] = field(default_factory=dict)
    pre_tokenizer: dict[str, object] = field(default_factory=dict)

    def build_bpe(self, already_joined: bool = False) -> TextTransform | None:
        """Builds the subword tokenizer, if any. After `--post-process` has `already_joined` them, it keeps spaces."""
        if self.sentencepiece_model is not None:
            return _SentencePieceBPE(self.sentencepiece_model, already_joined)
        return import_fairseq_tokenizers().build_bpe(Namespace(**self.bpe)) if self.bpe.get("bpe") else None

    def build_pre_tokenizer(self) -> TextTransform | None:
        """Builds the tokenizer that runs before the subword one, such as Moses, if there is any."""
        if not self.pre_tokenizer.get("tokenizer"):
            return None
        return import_fairseq_tokenizers().build_tokenizer(Namespace(**self.pre_tokenizer))

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {symbol: index for index, symbol in enumerate(self.symbols)}

    @cached_property
    def _tokenizers(self) -> list[TextTransform]:
        return [step for step in (self.build_pre_tokenizer(), self.build_bpe()) if step is not None]

    def encode(self, text: str) -> Tensor:
        """Token indices, ending in `</s>`."""
        for tokenizer in self._tokenizers:
            text = tokenizer.encode(text)
        return torch.tensor([*(self._indices.get(symbol, UNK) for symbol in text.split()), EOS])

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of token indices, without `<s>` and `</s>`. An index beyond the vocabulary gives `<unk>`."""
        known = (token if token < len(self.symbols) else UNK for token in tokens if token not in (BLANK, EOS))
        text = " ".join(self.symbols[token] for token in known)
        for tokenizer in reversed(self._tokenizers):
            text = tokenizer.decode(text)
        return text
