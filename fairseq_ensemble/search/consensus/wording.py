"""Case and punctuation: one member's words inside another's draft, and any member's in the leader's style."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rapidfuzz.distance import Indel

from ...analysis.normalizers import Normalizer
from ...members.token_set import TokenSet
from ...support.text import (
    capitalized,
    closing_marks,
    ends_sentence,
    marks_after,
    split_words,
    uncapitalized,
    with_closing_marks,
)
from ..following.spelling import speller_between
from ..words import ScoredWord, Words, spoken_symbols, text_of, word_of_each_token
from .written_forms import read_aloud

_SPELLED_OUT_SYMBOLS = frozenset("$£€%")  # that `respell` writes as words, with their number


class Excerpt(NamedTuple):
    """Some words of a draft, with the agreed word on each side if there is one."""

    before: str | None
    words: tuple[str, ...]
    after: str | None

    @classmethod
    def of(cls, draft: Sequence[ScoredWord], part: slice) -> "Excerpt":
        """A part of a draft, as it is written."""
        before = draft[part.start - 1].text if part.start else None
        after = draft[part.stop].text if part.stop < len(draft) else None
        return cls(before, tuple(word.text for word in draft[part]), after)

    @property
    def opens_sentence(self) -> bool:
        return self.before is None or ends_sentence(self.before, (*self.words, self.after or "")[0])


def wordings(own: Excerpt, theirs: Excerpt, are_cased: bool) -> list[Excerpt]:
    """The ways in which a member might have written another's words in place of its own. None changes what is said."""
    plain = tuple(uncapitalized(with_closing_marks(word, "").lower()) for word in theirs.words)
    if not are_cased:
        return list(dict.fromkeys(in_place_of(own, words) for words in (plain, tuple(map(capitalized, plain)))))
    before = own.before and with_closing_marks(own.before, closing_marks(theirs.before or ""))
    as_written = Excerpt(before, theirs.words, own.after and _in_case_of(own.after, theirs.after or ""))
    return list(dict.fromkeys([in_place_of(own, theirs.words), in_place_of(own, plain), as_written]))


def without_fillers(words: Sequence[ScoredWord], normalize: Normalizer) -> Words:
    """The words that the normaliser keeps."""
    return tuple(word for word in words if word.readings or normalize(word.text).strip())


def normalized_variants(words: Sequence[ScoredWord], own: str, normalize: Normalizer, language: str) -> Iterator[Words]:
    """The words without fillers, and with their written forms in other styles. A member wrote `own` in their place.

    A member that never writes "um", "twenty" or "20" would otherwise count them against the words beside them.
    """
    if len(kept := without_fillers(words, normalize)) < len(words):
        yield kept
    text = text_of(words)
    normalized = normalize(text)
    if any(map(str.isdigit, normalized)) and not any(map(str.isdigit, text)):
        yield tuple(map(ScoredWord, normalized.split()))
    if any(word.readings for word in words):
        nearest = [_nearest_spelling(word, own.lower(), language) for word in words]
        yield from {tuple(nearest), tuple(map(_last_spelling, words))} - {tuple(words)}


def _nearest_spelling(word: ScoredWord, own: str, language: str) -> ScoredWord:
    if not word.readings:
        return word
    texts = (*word.spellings, *read_aloud(word.text, language))
    return word._replace(text=max(texts, key=lambda text: Indel.normalized_similarity(text.lower(), own)))


def _last_spelling(word: ScoredWord) -> ScoredWord:
    return word._replace(text=word.spellings[-1]) if word.readings else word


def in_place_of(replaced: Excerpt, words: tuple[str, ...]) -> Excerpt:
    """These words, with the opening capital and the closing marks of those that they replace."""
    before, old, after = replaced
    is_capital = replaced.opens_sentence and (*old, after or "A")[0][:1].isupper()
    marks_of = closing_marks if after is None else marks_after
    if not words:
        marks = marks_of(old[-1]) if old else ""
        if before and marks and not replaced.opens_sentence:
            before = with_closing_marks(before, marks)
        return Excerpt(before, (), after and (capitalized(after) if is_capital else after))
    changed = [capitalized(words[0]) if is_capital else words[0], *words[1:]]
    if old:
        changed[-1] = with_closing_marks(changed[-1], marks_of(old[-1]))
    elif after is not None:
        changed[-1], after = with_closing_marks(changed[-1], ""), uncapitalized(after) if is_capital else after
    elif before is not None:  # the last sentence goes on
        changed = [*words[:-1], with_closing_marks(words[-1], closing_marks(before))]
        before = with_closing_marks(before, "")
    return Excerpt(before, tuple(changed), after)


def _in_case_of(word: str, model: str) -> str:
    return capitalized(word) if model[:1].isupper() else uncapitalized(word)


def with_wording(draft: Sequence[ScoredWord], part: slice, wording: Excerpt, words: Sequence[ScoredWord]) -> Words:
    """A draft with one part replaced by other words, in this wording."""
    before, after = list(draft[: part.start]), list(draft[part.stop :])
    if wording.before is not None:
        before[-1] = before[-1]._replace(text=wording.before)
    if wording.after is not None:  # a later dispute may have changed its closing marks
        after[0] = after[0]._replace(text=with_closing_marks(wording.after, closing_marks(after[0].text)))
    return (*before, *(word._replace(text=text) for word, text in zip(words, wording.words, strict=True)), *after)


def in_leaders_style(
    words: Sequence[ScoredWord], writer: TokenSet, leader: TokenSet, opens_sentence: bool = False, language: str = "en"
) -> Words:
    """A member's words with case if the leader has it, and otherwise in the leader's alphabet. No word is lost."""
    if leader.is_cased and writer.is_cased:
        return tuple(words)
    if leader.is_cased:
        texts = [uncapitalized(word.text.lower()) for word in words]
        if opens_sentence and texts:
            texts[0] = capitalized(texts[0])
    else:
        texts = [_in_alphabet(word.text, writer, leader, language) for word in words]
    return tuple(word._replace(text=text) for word, text in zip(words, texts, strict=True))


def _in_alphabet(word: str, writer: TokenSet, leader: TokenSet, language: str) -> str:
    """A word as the leader would spell it, or unchanged if that would leave out something that was said."""
    if writer is leader and leader.can_write(word):
        return word
    speller = speller_between(writer, leader, language)
    respelled, symbols = speller.respell(word), spoken_symbols(word)
    is_spelled_out = _SPELLED_OUT_SYMBOLS.issuperset(symbols) and not any(map(str.isdigit, respelled))
    is_skipped = any(speller.spell(part, False, True, False)[0].skips for part in word.split())
    return (
        respelled if respelled and not is_skipped and (is_spelled_out or spoken_symbols(respelled) == symbols) else word
    )


def spell(words: Sequence[ScoredWord], leader: TokenSet) -> list[int]:
    """Some words in the leader's tokens, less any that it cannot spell.

    Words are the result. Tokens are only for fairseq's commands, and for what a member computes along a whole text.
    """
    return leader.encode(text_of(word for word in _spellable(words, leader) if word.text))


def tokens_by_word(words: Sequence[ScoredWord], tokens: Sequence[int], leader: TokenSet) -> list[list[int]]:
    """The indices of each word's tokens among those that `spell` gave. A word that it left out has none."""
    owners = [index for index, word in enumerate(_spellable(words, leader)) for _ in split_words(word.text)]
    indices: list[list[int]] = [[] for _ in words]
    for index, spelled_index in enumerate(word_of_each_token(leader, tokens) if owners else ()):
        indices[owners[min(spelled_index, len(owners) - 1)]].append(index)
    return indices


def _spellable(words: Sequence[ScoredWord], leader: TokenSet) -> list[ScoredWord]:
    respell = speller_between(leader, leader).respell
    return [word if leader.can_write(word.text) else word._replace(text=respell(word.text)) for word in words]
