"""Giving a transcript a member's own spellings, case and punctuation, so that the member does not unlearn them."""

import re

from rapidfuzz.distance import Levenshtein

from ..analysis.normalizers import Normalizer
from ..search.words import words_in
from ..support.text import (
    capitalized,
    closing_marks,
    ends_sentence,
    join_words,
    marks_after,
    uncapitalized,
    with_closing_marks,
    words_only,
)

_OK = re.compile(r"\b(?:OK|Ok|ok)\b")  # the commonest second spelling, which no normaliser knows


def in_style_of(draft: str, text: str, normalize: Normalizer) -> str:
    """A text's words, with a member's draft supplying the case if they have none, and likewise the punctuation.

    The draft's spelling is kept wherever the normaliser counts it as the same, as with "25" and "twenty five". A member
    that has half learned another spelling writes neither, and votes against the other members' right words.
    """
    has_case = text not in (text.upper(), text.lower())
    typed, heard = _Words(text if _OK.search(draft) else _OK.sub("okay", text)), _Words(draft)
    has_marks = any(map(closing_marks, typed.texts))
    if not heard.texts:
        return text
    words: list[str] = []
    attached: list[bool] = []
    for own, drafted in _corresponding_parts(typed.keys, heard.keys):
        own_words, drafted_words = typed.texts[own], heard.texts[drafted]
        if typed.keys[own] != heard.keys[drafted] and _is_respelled(own_words, drafted_words, normalize):
            *first, last = heard.inside_sentence[drafted]
            own_words = [
                *(with_closing_marks(word, "") for word in first),
                with_closing_marks(last, marks_after(own_words[-1])),
            ]
            attached += heard.attached[drafted]
        else:
            attached += typed.attached[own]
            if not has_case:
                own_words = [_in_case_of(heard.inside_sentence[drafted], word) for word in own_words]
        words += own_words
        if not has_marks and words and (drafted_words or own.stop == len(typed.texts)):
            marks = marks_after(heard.texts[drafted.stop - 1]) or marks_after(words[-1])
            words[-1] = with_closing_marks(words[-1], marks)
            if not drafted_words and len(words) > len(own_words):  # the last sentence goes on
                words[-len(own_words) - 1] = with_closing_marks(words[-len(own_words) - 1], "")
    styled = [capitalized(word) if _opens_sentence(words, index) else word for index, word in enumerate(words)]
    if draft.islower():
        styled = words if has_case else list(map(str.lower, words))
    return join_words(zip(styled, attached, strict=True))


def _is_respelled(typed: list[str], drafted: list[str], normalize: Normalizer) -> bool:
    """A contraction is not: "I've" is other speech than "I have"."""
    first, second = " ".join(typed), " ".join(drafted)
    typed_form, drafted_form = (words_only(normalize(text)) for text in (first, second))
    return bool(typed_form) and typed_form == drafted_form and "'" not in words_only(f"{first} {second}")


class _Words:
    def __init__(self, text: str) -> None:
        words = words_in(text)
        self.texts, self.attached = [word.text for word in words], [word.attached for word in words]
        self.keys = list(map(words_only, self.texts))
        self.inside_sentence = [
            uncapitalized(word) if _opens_sentence(self.texts, index) else word for index, word in enumerate(self.texts)
        ]


def _opens_sentence(words: list[str], index: int) -> bool:
    return not index or ends_sentence(words[index - 1], capitalized(words[index]))


def _corresponding_parts(typed: list[str], heard: list[str]) -> list[tuple[slice, slice]]:
    """Each word that both texts have, and each stretch between those, as a slice of either text."""
    parts, own, drafted = [], 0, 0
    for block in Levenshtein.opcodes(typed, heard).as_matching_blocks():
        if (own, drafted) != (block.a, block.b):
            parts.append((slice(own, block.a), slice(drafted, block.b)))
        own, drafted = block.a + block.size, block.b + block.size
        parts += [
            (slice(i, i + 1), slice(j, j + 1))
            for i, j in zip(range(block.a, own), range(block.b, drafted), strict=True)
        ]
    return parts


def _in_case_of(drafted: list[str], word: str) -> str:
    """A word in the case of the most similar drafted one. So a name that was heard as another keeps its capital."""
    key = words_only(word)
    nearest = max(drafted, key=lambda other: Levenshtein.normalized_similarity(key, words_only(other)), default="")
    if words_only(nearest) == key:
        return with_closing_marks(nearest, marks_after(word))
    is_name = nearest.istitle() and nearest != uncapitalized(nearest)
    is_similar = Levenshtein.normalized_similarity(key, words_only(nearest)) >= 0.5
    return capitalized(word.lower()) if is_name and is_similar else uncapitalized(word.lower())
