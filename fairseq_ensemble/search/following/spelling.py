"""From the leader's way of writing a word to the follower's, with numbers and abbreviations in their spoken forms."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

import regex

from ...data.vocabulary import UNK
from ...members.languages import language_code
from ...members.token_set import TokenSet
from .spoken_forms import spoken_forms

ABBREVIATIONS = {
    "mr": ("mister",),
    "mrs": ("missus",),
    "ms": ("miss",),
    "dr": ("doctor", "drive"),
    "st": ("saint", "street"),
    "prof": ("professor",),
    "capt": ("captain",),
    "lt": ("lieutenant",),
    "sgt": ("sergeant",),
    "jr": ("junior",),
    "sr": ("senior",),
    "mt": ("mount",),
    "etc": ("et cetera",),
    "vs": ("versus",),
    "ok": ("okay",),
    "&": ("and",),
}
# A number can be spoken in ways that we do not list, and its first digits do not tell which. So it may also be skipped.
# That has a penalty, or any digit would match any stretch of audio for free.
SKIPPED_NUMBER_NATS = 8.0

_EDGE_PUNCTUATION = regex.compile(r"^[\W_]+|[\W_]+$")
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
_CACHED_WORDS = 2**16


class Spelling(NamedTuple):
    """One way for the follower to write a word of the leader's."""

    words: tuple[str, ...]
    skips: bool = False  # after them comes something that the follower cannot write
    cost: float = 0.0  # in nats


UNWRITABLE = (Spelling((), skips=True),)


class Speller:
    """Rewrites the leader's words in a follower's alphabet, case and way of saying numbers.

    The language is the one that the options gave the leader, or else the `detected` one, or else English.
    """

    def __init__(self, leader: TokenSet, follower: TokenSet, detected: str | None = None) -> None:
        follower.require_tokenizer()
        self._follower = follower
        self._language = language_code(leader.language or detected or "en") or ""
        self._guesses_case = follower.is_cased and not leader.is_cased
        self._guesses_periods = follower.can_write(".") and not leader.can_write(".")
        self.spell = lru_cache(_CACHED_WORDS)(self._spell)
        self._letters_for = lru_cache(_CACHED_WORDS)(self._nearest_letters)
        self.affects_spelling = lru_cache(_CACHED_WORDS)(self._affects_spelling)

    def _affects_spelling(self, added: str) -> bool:
        """Whether this part of a word changes what the follower would write."""
        return any(character.isdigit() or self._letters_for(character) for character in added.replace("'", " ").strip())

    def _spell(self, word: str, is_first: bool, is_whole: bool, is_last: bool) -> tuple[Spelling, ...]:
        """The ways in which the follower might write what stands between two of the leader's spaces."""
        word = unicodedata.normalize("NFC", word)
        has_number = any(character.isdigit() and not self._follower.can_write(character) for character in word)
        if has_number:
            forms = spoken_forms(word.lower(), self._language)
        else:
            forms = self._written_forms(word, is_first, is_whole)
        if is_last and self._guesses_periods:
            forms += [f"{form}." for form in forms]
        spelled = dict.fromkeys(words for form in forms for words in self._in_alphabet(form, is_whole))
        spellings = [Spelling(words) for words in spelled if self._has_tokens(words, is_whole)]
        if has_number:
            # The letters before it still count, or they would be skipped with the digits.
            before = self._in_alphabet(re.split(r"\d", word)[0], True)
            writable = (words for words in before if self._has_tokens(words, True))
            return (*spellings, Spelling(next(writable, ()), True, SKIPPED_NUMBER_NATS if forms else 0.0))
        return tuple(spellings) or UNWRITABLE

    def _written_forms(self, word: str, is_first: bool, is_whole: bool) -> list[str]:
        forms, bare = [word], (_EDGE_PUNCTUATION.sub("", word) or word).lower()
        if self._guesses_case:
            forms = [word.capitalize(), word.lower()] if is_first else [word.lower(), word.capitalize()]
        if self._language != "en":
            return forms
        if not self._follower.can_write("."):
            return [*ABBREVIATIONS.get(bare, ()), *forms]
        if self._guesses_periods and len(bare) > 2:
            for short, (spoken, *_) in ABBREVIATIONS.items():
                if short.isalpha() and (spoken == bare if is_whole else spoken.startswith(bare)):
                    forms.append(f"{short.capitalize()}.")
        return forms

    def _in_alphabet(self, form: str, is_whole: bool) -> list[tuple[str, ...]]:
        """A form in the follower's letters. Punctuation that it lacks may join or split them, as a hyphen does."""
        letters = [self._letters_for(character) for character in form]
        if any(not letter and character.isalnum() for letter, character in zip(letters, form, strict=True)):
            return []
        split = "".join(letter or " " for letter in letters)
        joined = "".join(" " if character == " " else self._letters_for(character) for character in form)
        spellings = [tuple(text.split()) for text in (split, joined)]
        # An apostrophe at a word's edge is more often a quotation mark.
        unquoted = [tuple(filter(None, (word.strip("'") for word in words))) for words in spellings]
        keeps_quotes = self._follower.can_write('"')
        return spellings if keeps_quotes else [*unquoted, *(spellings if is_whole and unquoted[0] else ())]

    def _nearest_letters(self, character: str) -> str:
        """The follower's nearest letters to a character, or nothing if it has none."""
        if character.isspace():
            return ""
        plain = character.translate(_TYPOGRAPHY)
        unaccented = "".join(part for part in unicodedata.normalize("NFKD", plain) if not unicodedata.combining(part))
        forms = (form for base in (character, plain, unaccented) for form in (base, base.upper(), base.casefold()))
        return next((form for form in forms if self._follower.can_write(form)), "").strip()

    def _has_tokens(self, words: tuple[str, ...], is_whole: bool) -> bool:
        if words and not is_whole and not self._follower.word_starts(words[-1], False):
            return False
        by_word = (self._follower.word_tokens(word, False) for word in (words if is_whole else words[:-1]))
        return all(tokens and UNK not in tokens for tokens in by_word)

    def respell(self, text: str) -> str:
        """A whole text, in its likeliest spelling, without the words that the follower cannot write."""
        spellings = (self.spell(word, index == 0, True, False)[0] for index, word in enumerate(text.split()))
        return " ".join(word for spelling in spellings for word in spelling.words)


speller_between = lru_cache(maxsize=64)(Speller)
