"""What a term sounds like, judged by its spelling. The rules are for the Latin alphabet, and most of all English."""

import re
import unicodedata
from collections.abc import Mapping

from ...support.text import words_only

_SYMBOLS = {"&": " and ", "#": " sharp ", "+": " plus ", "@": " at "}
_SYMBOL = re.compile(r"[&+@]|(?<=\w)#")
_LEADING_DOT, _INNER_DOT = re.compile(r"(?<!\S)\.(?=[^\W\d])"), re.compile(r"(?<=\w\w)\.([a-z]{2,})")
_ACRONYM = re.compile(r"\b[A-Z]{2,4}\b")
# Each set of rules applies after the one before.
_SAME_SOUND = {
    "ph": "f",
    "c(?=[eiy])": "s",
    "ck|c(?!h)|ch(?=[lr])": "k",
    "x": "ks",
    "geo(?=f)": "je",
    "(?<=[aeiou])h(?![aeiouy])": "",
    "ey$|y": "i",
    "^([^aeiou]*[aeiou]nn)e$": r"\1",
    r"([^aeiou\d])\1": r"\1",
}
_SIMILAR_SOUND = {"(de?)?j": "g", "z": "s", "q": "k", "ee|ea|ie$": "i", "(?<![cst])h": "", r"(\D)\1": r"\1"}
_WITHOUT_WEAK_VOWELS = {
    "v": "f",
    "g(?=[eiy])": "j",
    "(?<=[aeiou][^aeiou][aeiou]n)e$": "",
    "(?<=[aeiou][^aeiou])([^aeiou]*)[aeiou](?=[^aeiou])": r"\1",
}


def said_aloud(text: str) -> list[str]:
    """The ways to say a text with its symbols as words, as in "C sharp" and "dot NET". One without any is itself."""
    spoken = _LEADING_DOT.sub("dot ", _SYMBOL.sub(lambda symbol: _SYMBOLS[symbol[0]], text))
    ways = (_INNER_DOT.sub(lambda part: f" {part[1].upper()}", spoken), _INNER_DOT.sub(r" dot \1", spoken))
    if ways == (text, text):
        return [text]
    by_letter = _ACRONYM.sub(lambda acronym: " ".join(acronym[0]), ways[0])
    weak_and = [by_letter.replace(" and ", " n ")] if "&" in text else []
    return list(dict.fromkeys(" ".join(way.split()) for way in (*ways, by_letter, *weak_and)))


def _respelled(letters: str, rules: Mapping[str, str]) -> str:
    for spelling, sound in rules.items():
        letters = re.sub(spelling, sound, letters)
    return letters


def _pronunciation(text: str) -> str:
    letters = unicodedata.normalize("NFKD", words_only(said_aloud(text)[0]))
    return _respelled(re.sub("[ '\u0300-\u036f]", "", letters), _SAME_SOUND)


def sound_of(text: str) -> str:
    """A text's letters, less its spaces, accents and the differences of spelling that are seldom heard."""
    return _respelled(_pronunciation(text), _SIMILAR_SOUND)


def are_homophones(first: str, second: str) -> bool:
    """Whether two names are surely said alike, as Jon and John are."""
    return _pronunciation(first) == _pronunciation(second)


def may_be_homophones(first: str, second: str) -> bool:
    """Whether two words differ only in vowels that are often unstressed, as Kathryn and Catherine do."""
    return len({_respelled(_pronunciation(name), _WITHOUT_WEAK_VOWELS) for name in (first, second)}) == 1
