"""Text for models that write one letter at a time."""

import unicodedata
from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from ..data.vocabulary import EOS
from ..text import has_letters


def spelled_with(text: str, letters: Collection[str]) -> str:
    """The text in the case that the alphabet has, less the punctuation that it lacks."""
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
