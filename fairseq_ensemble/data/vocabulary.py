"""A member's tokens, and the way from text to them."""

import io
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

import sentencepiece
import torch
from fairseq.data import Dictionary, encoders
from torch import Tensor

from ..support.errors import EnsembleError
from .tables import read_text

SPECIAL_SYMBOLS = ("<s>", "<pad>", "</s>", "<unk>")
BLANK, PAD, EOS, UNK = range(4)  # CTC's blank is <s>, which no text holds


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
    try:
        return list(Dictionary.load(io.StringIO("".join(lines))).symbols)
    except (ValueError, RuntimeError) as error:
        raise EnsembleError(f"{path} is not a fairseq dictionary: {error}") from None


def as_dictionary(symbols: Sequence[str]) -> Dictionary:
    """Builds a fairseq dictionary from all its symbols, the four special ones included."""
    dictionary = Dictionary()
    for symbol in symbols[dictionary.nspecial :]:
        dictionary.add_symbol(symbol, overwrite=True)
    return dictionary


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
        return subwords if self._already_joined else " ".join(subwords.replace(" ", "").replace("\u2581", " ").split())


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
        return encoders.build_bpe(Namespace(**{"bpe": None} | self.bpe))

    def build_pre_tokenizer(self) -> TextTransform | None:
        """Builds the tokenizer that runs before the subword one, such as Moses, if there is any."""
        return encoders.build_tokenizer(Namespace(**{"tokenizer": None} | self.pre_tokenizer))

    @cached_property
    def dictionary(self) -> Dictionary:
        return as_dictionary(self.symbols)

    @cached_property
    def _tokenizers(self) -> list[TextTransform]:
        return [step for step in (self.build_pre_tokenizer(), self.build_bpe()) if step is not None]

    def encode(self, text: str) -> Tensor:
        """Token indices, ending in `</s>`."""
        for tokenizer in self._tokenizers:
            text = tokenizer.encode(text)
        return torch.tensor([*map(self.dictionary.index, text.split()), self.dictionary.eos()])

    def decode(self, tokens: Sequence[int]) -> str:
        text = self.dictionary.string(tokens)
        for tokenizer in reversed(self._tokenizers):
            text = tokenizer.decode(text)
        return text
