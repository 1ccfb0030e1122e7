"""The bytes that each token adds to a text, told from the marks that its vocabulary uses."""

import re
from collections.abc import Callable, Sequence

from ..data.vocabulary import SPECIAL_SYMBOLS

_SENTENCEPIECE_SPACE, _BYTE_LEVEL_SPACE = "\u2581", "\u0120"
_UNWRITTEN = re.compile(r"<lang:.+>|madeupword\d+")  # fairseq's language tags, and its padding of a dictionary
_ESCAPED_SPACE = re.compile(r"<U\+([0-9A-F]{4})>")
_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


def pieces_of(symbols: Sequence[str]) -> list[bytes]:
    """A space stands between words: before each word's first piece, or, as in subword-nmt, after its last."""
    written = {
        token: _ESCAPED_SPACE.sub(lambda space: chr(int(space[1], 16)), symbol)
        for token, symbol in enumerate(symbols)
        if token >= len(SPECIAL_SYMBOLS) and not _UNWRITTEN.fullmatch(symbol)
    }
    read = _reader_of(list(written.values()))
    return [read(written[token]) if token in written else b"" for token in range(len(symbols))]


def marks_subwords(symbols: Sequence[str]) -> bool:
    return any(symbol.startswith(_SENTENCEPIECE_SPACE) or symbol.endswith("@@") for symbol in symbols)


def are_letters(symbols: Sequence[str]) -> bool:
    """Single characters, of which one breaks words."""
    written = [symbol for symbol in symbols[len(SPECIAL_SYMBOLS) :] if not _UNWRITTEN.fullmatch(symbol)]
    return "|" in written and all(len(symbol) == 1 for symbol in written)


def _reader_of(symbols: list[str]) -> Callable[[str], bytes]:
    if any(symbol.startswith(_SENTENCEPIECE_SPACE) for symbol in symbols):
        return _read_sentencepiece
    if sum(symbol.startswith(_BYTE_LEVEL_SPACE) for symbol in symbols) > len(symbols) / 50 + 1:
        from transformers.convert_slow_tokenizer import bytes_to_unicode

        byte_of = {character: bytes([byte]) for byte, character in bytes_to_unicode().items()}
        return lambda symbol: b"".join(byte_of.get(character) or character.encode() for character in symbol)
    if any(symbol.startswith("##") and symbol.strip("#") for symbol in symbols):
        return lambda symbol: (symbol[2:] if symbol.startswith("##") else f" {symbol}").encode()
    if {"|", " "} & set(symbols) and sum(len(symbol) == 1 for symbol in symbols) > 0.8 * len(symbols):
        return lambda symbol: symbol.replace("|", " ").encode()
    return lambda symbol: (symbol[:-2] if symbol.endswith("@@") else f"{symbol.removesuffix('</w>')} ").encode()


def _read_sentencepiece(symbol: str) -> bytes:
    byte = _BYTE.fullmatch(symbol)
    return bytes.fromhex(byte[1]) if byte else symbol.replace(_SENTENCEPIECE_SPACE, " ").encode()
