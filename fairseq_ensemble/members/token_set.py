"""A vocabulary, with the text that each token writes. Members that share one are combined token by token."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.vocabulary import EOS, SPECIAL_SYMBOLS, UNK, Tokenizer, Vocabulary
from ..support.errors import EnsembleError
from ..support.text import has_letters

_SENTENCEPIECE_SPACE, _BYTE_LEVEL_SPACE = "\u2581", "\u0120"
_NOT_TEXT = re.compile(r"<lang:.+>|madeupword\d+")  # fairseq's language tags, and its padding of a dictionary
_ESCAPED_SPACE = re.compile(r"<U\+([0-9A-F]{4})>")
_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
_READABLE_BPE = (None, "sentencepiece", "subword_nmt", "fastbpe", "characters")
_CACHED_WORDS = 2**16


def spelled_with(text: str, letters: Collection[str]) -> str:
    """The text in the alphabet's case, without the punctuation that the alphabet lacks."""
    spelled = []
    for character in unicodedata.normalize("NFC", text).replace("\u2019", "'"):
        known = next((form for form in (character, character.upper(), character.lower()) if form in letters), None)
        spelled.append(known or (character if has_letters(character.encode()) else " "))
    return " ".join("".join(spelled).split())


class Letters:
    """A tokenizer with one token for each letter and a bar between words, as in wav2vec's `ltr` labels."""

    WORD_BREAK = "|"

    def __init__(self, symbols: list[str]) -> None:
        self.symbols = symbols
        self._indices = {symbol: index for index, symbol in enumerate(symbols)}

    def encode(self, text: str) -> Tensor:
        """The tokens of a text's letters, with </s>."""
        letters = spelled_with(text, self._indices).replace(" ", self.WORD_BREAK)
        return torch.tensor([*(self._indices.get(letter, self._indices["<unk>"]) for letter in letters), EOS])

    def decode(self, tokens: Sequence[int]) -> str:
        """The text that some tokens spell."""
        letters = "".join(self.symbols[token] for token in tokens if token > EOS)
        return " ".join(letters.replace(self.WORD_BREAK, " ").split())


def pieces_of(symbols: Sequence[str]) -> list[bytes]:
    """Each symbol's bytes. A space comes before a word's first piece or, as in subword-nmt, after its last."""
    written = {
        token: _ESCAPED_SPACE.sub(lambda space: chr(int(space[1], 16)), symbol)
        for token, symbol in enumerate(symbols)
        if token >= len(SPECIAL_SYMBOLS) and not _NOT_TEXT.fullmatch(symbol)
    }
    decode = _symbol_decoder(list(written.values()))
    return [decode(written[token]) if token in written else b"" for token in range(len(symbols))]


def _symbol_decoder(symbols: list[str]) -> Callable[[str], bytes]:
    """Guesses the convention: SentencePiece, byte-level BPE, WordPiece, letters, or else subword-nmt or words."""
    if any(symbol.startswith(_SENTENCEPIECE_SPACE) for symbol in symbols):
        return _decode_sentencepiece
    if sum(symbol.startswith(_BYTE_LEVEL_SPACE) for symbol in symbols) > len(symbols) / 50 + 1:
        from transformers.convert_slow_tokenizer import bytes_to_unicode

        byte_of = {character: bytes([byte]) for byte, character in bytes_to_unicode().items()}
        return lambda symbol: b"".join(byte_of.get(character) or character.encode() for character in symbol)
    if any(symbol.startswith("##") and symbol.strip("#") for symbol in symbols):
        return lambda symbol: (symbol[2:] if symbol.startswith("##") else f" {symbol}").encode()
    if {"|", " "} & set(symbols) and sum(len(symbol) == 1 for symbol in symbols) > 0.8 * len(symbols):
        return lambda symbol: symbol.replace("|", " ").encode()
    return lambda symbol: (symbol[:-2] if symbol.endswith("@@") else f"{symbol.removesuffix('</w>')} ").encode()


def _decode_sentencepiece(symbol: str) -> bytes:
    byte = _BYTE.fullmatch(symbol)
    return bytes.fromhex(byte[1]) if byte else symbol.replace(_SENTENCEPIECE_SPACE, " ").encode()


class WordStart(NamedTuple):
    """One way to begin a word: these tokens, and then any of `TokenSet.sorted_tokens[start:stop]`."""

    path: tuple[int, ...]
    start: int
    stop: int


class TokenSet:
    """A set of tokens, and the ways to spell text with them. `name` is a member that has them.

    Nothing is computed until a member with other tokens needs it.
    """

    def __init__(self, tokenizer: Tokenizer, name: str, language: str | None = None) -> None:
        self.tokenizer, self.name, self.language = tokenizer, name, language
        self.symbols = tokenizer.symbols
        self.word_tokens = lru_cache(_CACHED_WORDS)(self._word_tokens)
        self.word_starts = lru_cache(_CACHED_WORDS)(self._word_starts)

    @cached_property
    def pieces(self) -> list[bytes]:
        """The bytes that each token writes."""
        if isinstance(self.tokenizer, Vocabulary) and self.tokenizer.bpe.get("bpe") not in _READABLE_BPE:
            raise EnsembleError(
                f"{self.name} has {self.tokenizer.bpe['bpe']} tokens, which cannot be read as text one by one. It can "
                "only join members with the same dictionary."
            )
        return pieces_of(self.symbols)

    def text_of(self, tokens: Iterable[int]) -> str:
        """The text that some tokens write, with single spaces and without broken characters."""
        return " ".join(b"".join(self.pieces[token] for token in tokens).decode(errors="ignore").split())

    @cached_property
    def _encoder(self) -> Tokenizer:
        tokenizer = self.tokenizer
        if not isinstance(tokenizer, Vocabulary):
            return tokenizer
        if tokenizer.sentencepiece_model is not None or tokenizer.bpe.get("bpe"):
            return tokenizer
        if any(symbol.startswith(_SENTENCEPIECE_SPACE) or symbol.endswith("@@") for symbol in self.symbols):
            raise EnsembleError(
                f"{self.name} has other tokens than the rest, so it must split their text into its own subwords, and "
                "it holds no tokenizer. Give its SentencePiece model or BPE codes in --member-tokenizers."
            )
        written = [symbol for symbol in self.symbols[len(SPECIAL_SYMBOLS) :] if not _NOT_TEXT.fullmatch(symbol)]
        are_letters = Letters.WORD_BREAK in written and all(len(symbol) == 1 for symbol in written)
        return Letters(self.symbols) if are_letters else tokenizer

    def require_tokenizer(self) -> None:
        """Raises `EnsembleError` unless its tokens can be read as text, and text can be split into them."""
        assert self.pieces and self.encode("") is not None

    def encode(self, text: str) -> list[int]:
        """The tokens of a text, without </s>."""
        return self._encoder.encode(text).tolist()[:-1]

    @cached_property
    def _characters(self) -> frozenset[str] | None:
        """The characters that it can write, or None if it can write any bytes."""
        if len({piece for piece in self.pieces if len(piece) == 1 and piece[0] >= 0x80}) > 64:
            return None
        return frozenset(b" ".join(self.pieces).decode(errors="ignore"))

    def can_write(self, text: str) -> bool:
        """Whether its tokens have every character of a text."""
        return self._characters is None or self._characters.issuperset(text)

    @cached_property
    def is_cased(self) -> bool:
        characters = self._characters
        return characters is None or (any(map(str.isupper, characters)) and any(map(str.islower, characters)))

    @cached_property
    def sorted_tokens(self) -> np.ndarray:
        """The tokens in the order of their pieces, so that those which start alike are neighbours."""
        return np.array(sorted(range(len(self.pieces)), key=self.pieces.__getitem__))

    @cached_property
    def _sorted_pieces(self) -> list[bytes]:
        return sorted(self.pieces)

    @cached_property
    def _word_mark(self) -> bytes:
        return b" " if any(piece.startswith(b" ") for piece in self.pieces) else b""

    def _word_tokens(self, word: str, is_first: bool) -> tuple[int, ...]:
        """A word's tokens, which can differ at the start of a text."""
        alone = self.encode(word)
        return tuple(alone if is_first else self.encode(f"{word} {word}")[len(alone) :])

    def _word_starts(self, beginning: str, is_first: bool) -> tuple[WordStart, ...]:
        """The ways to start a word with `beginning`. Its last tokens may be replaced by one longer token."""
        tokens = self.word_tokens(beginning, is_first) if beginning else ()
        has_no_mark = is_first and not (tokens and self.pieces[tokens[0]].startswith(b" "))
        remaining = (b"" if has_no_mark else self._word_mark) + beginning.encode()
        word_starts = []
        for length in range(len(tokens) + 1):
            start = bisect_left(self._sorted_pieces, remaining or b"\0")
            stop = bisect_left(self._sorted_pieces, remaining + b"\xff\xff")
            if start < stop:
                word_starts.append(WordStart(tokens[:length], start, stop))
            piece = self.pieces[tokens[length] if length < len(tokens) else UNK]
            if not piece or piece == remaining or not remaining.startswith(piece):
                break
            remaining = remaining[len(piece) :]
        return tuple(word_starts)
