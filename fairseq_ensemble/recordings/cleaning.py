"""`--style clean`: leaves out fillers, stutters and false starts, and mends the capitals and commas around them.

Only a filler, a cut-off word or a function word is ever left out, so no content word can be lost. Where a repeat could
be good English, as in "when I touch it, it hurts", it stays.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest

from ..engine.results import Segment, Word, text_of
from ..support.text import (
    capitalized,
    closing_marks,
    ends_sentence,
    marks_after,
    uncapitalized,
    with_closing_marks,
    words_only,
)


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_FILLERS = _words("hmm hmmm uhm uhh umm ummm ehm äh ähm euh")
_ENGLISH_FILLERS = _words("um uh erm")  # the first is a word in German and Portuguese
_FILLERS_IF_SET_OFF = _words("er mm mmm hm")  # also "emergency room" and "millimetres"
_ANSWERS = {("uh", "huh"), ("uh", "oh"), ("mm", "hmm"), ("mm", "hm"), ("um", "hmm")}
_DENIALS = {("uh", "uh"), ("mm", "mm")}  # if they are a whole sentence

_DETERMINERS = _words("a an the my your our their its")
_CONJUNCTIONS = _words("and but or if because since when")
_SUBJECTS = _words("i we he she they")
_CONTRACTIONS = _words(
    "i'm i've i'd i'll we're we've we'll he's she's they're they've you're you've you'll it's that's there's what's"
)
_NEVER_DOUBLED = _DETERMINERS | _CONJUNCTIONS | _SUBJECTS | _CONTRACTIONS | _words("of how where")
_PREPOSITIONS = _words("of to in on at for with from by about as")
_AUXILIARIES = _words(
    "am is are was were be been do does did have has had can could would should don't didn't doesn't haven't can't"
)
# These can end one clause and begin the next, so their repeat is a stutter only where a clause starts.
_DOUBLED_BETWEEN_CLAUSES = _PREPOSITIONS | _AUXILIARIES | _words("it you this these those there what who which his her")
FUNCTION_WORDS = _NEVER_DOUBLED | _DOUBLED_BETWEEN_CLAUSES | _words("that so just like some any me them")
_UNFINISHED = _DETERMINERS | _CONTRACTIONS | _words("and but or if because")  # no clause ends with these
_LONGEST_REPEAT = 4
_LEAST_ENGLISH_SHARE = 0.25  # of function words, in a text whose language no member could tell
_DASHES = "-\u2013\u2014"


def without_disfluencies(segments: Sequence[Segment]) -> tuple[list[Segment], list[Word]]:
    """The segments in the clean style, and the words that were left out of them."""
    keys = [words_only(word.text) for segment in segments for word in segment.words]
    languages = Counter(segment.language for segment in segments if segment.language)
    seems_english = sum(key in FUNCTION_WORDS for key in keys) >= _LEAST_ENGLISH_SHARE * len(keys)
    usual = max(languages, key=languages.__getitem__, default="en" if seems_english else "")
    kept: list[list[Word]] = [[] for _ in segments]
    left_out = []
    for channel in dict.fromkeys(segment.channel for segment in segments):
        owners = [index for index, one in enumerate(segments) if one.channel == channel for _ in one.words]
        words = [word for segment in segments if segment.channel == channel for word in segment.words]
        cleaned = _cleaned(words, [(segments[owner].language or usual) == "en" for owner in owners])
        for index, (owner, word) in enumerate(zip(owners, words, strict=True)):
            if index in cleaned:
                kept[owner].append(cleaned[index])
            else:
                left_out.append(word)
    pairs = zip(segments, kept, strict=True)
    clean = [replace(segment, text=text_of(words), words=tuple(words)) for segment, words in pairs if words]
    return clean, sorted(left_out, key=lambda word: word.span)


def _cleaned(words: Sequence[Word], is_english: Sequence[bool]) -> dict[int, Word]:
    """The words that stay, by their indices. Fillers go first, since one may stand between a word and its repeat."""
    texts = [word.text for word in words]
    is_in_capitals = "".join(texts).isupper()
    kept = dict(enumerate(words))
    _leave_out(kept, {index for index in kept if _is_filler(texts, index, is_english[index], is_in_capitals)})
    while True:
        indices, texts = list(kept), [word.text for word in kept.values()]
        keys, stutters, position = list(map(words_only, texts)), set[int](), 0
        while position < len(texts):
            length = _restarted_words(texts, keys, position) if is_english[indices[position]] else 0
            stutters.update(indices[position : position + length])
            position += length or 1
        if not stutters:
            break
        _leave_out(kept, stutters)
    for index, word in kept.items():
        whole = (one for one in word.phrase_alternatives if all(index + step in kept for step in range(one.words)))
        kept[index] = replace(word, phrase_alternatives=tuple(whole))
    return kept


def _is_filler(texts: Sequence[str], index: int, is_english: bool, is_in_capitals: bool) -> bool:
    before, text = texts[index - 1] if index else "", texts[index]
    key, is_acronym = words_only(text), text.isupper() and not is_in_capitals
    is_answer = _starts_answer(texts, index) or _starts_answer(texts, index - 1)
    if is_acronym or is_answer or not with_closing_marks(text, "").rstrip(_DASHES).isalpha():
        return False
    if key in _FILLERS_IF_SET_OFF:
        return is_english and not is_in_capitals and (not before or bool(closing_marks(before)))
    return key in _FILLERS or (is_english and key in _ENGLISH_FILLERS)


def _starts_answer(texts: Sequence[str], start: int) -> bool:
    """Whether the two words from `start` are a yes or a no, such as "uh huh"."""
    if not 0 <= start < len(texts) - 1 or closing_marks(texts[start]):
        return False
    pair = words_only(texts[start]), words_only(texts[start + 1])
    is_sentence = _opens_sentence(texts, start) and bool(closing_marks(texts[start + 1]))
    return pair in _ANSWERS or (pair in _DENIALS and is_sentence)


def _opens_sentence(texts: Sequence[str], index: int) -> bool:
    return not index or ends_sentence(texts[index - 1], texts[index])


def _restarted_words(texts: Sequence[str], keys: Sequence[str], start: int) -> int:
    """How many words from `start` the speaker broke off, and then said again. It is 0 if none."""
    if start + 1 == len(texts):
        return 0
    (text, following), (key, next_key) = texts[start : start + 2], keys[start : start + 2]
    is_letter = (
        len(key) == 1 and key != "i" and text.isupper() and not _opens_sentence(texts, start)
    )  # as in "vitamin A"
    if is_letter or (following.startswith("A") and next_key == "a"):
        return 0
    if text[-1] in _DASHES and key.isalpha() and next_key.startswith(key) and key not in (next_key, "no"):
        return int(next_key not in ("and", "or"))
    opens_clause = not start or bool(closing_marks(texts[start - 1])) or keys[start - 1] in _CONJUNCTIONS

    def may_end_clause(last: int) -> bool:
        """As the first "it is" does in "I know what it is, it is a rash"."""
        has_comma = bool(closing_marks(texts[last]))
        return not opens_clause and has_comma and keys[last] not in _DETERMINERS

    for length in range(_LONGEST_REPEAT, 1, -1):
        stop, phrase = start + length, keys[start : start + length]
        is_idiom = "and" in phrase and set(phrase) <= {"and", *_PREPOSITIONS}  # as in "on and on and on"
        is_repeat = phrase == keys[stop : stop + length] and len(set(phrase)) > 1 and not is_idiom
        if is_repeat and all(map(_is_function_word, texts[start:stop], texts[start + 1 : stop + 1])):
            return 0 if may_end_clause(stop - 1) else length
    is_stutter = key in _NEVER_DOUBLED or (key in _DOUBLED_BETWEEN_CLAUSES and opens_clause)
    is_restart = key == next_key or (next_key in _CONTRACTIONS and next_key.startswith(f"{key}'"))  # as in "I, I'm"
    is_restart |= key == "the" and next_key in _DETERMINERS | {"this", "these", "those"}
    return int(is_stutter and is_restart and not may_end_clause(start) and _is_function_word(text, following))


def _is_function_word(text: str, following: str) -> bool:
    """And one that may be left out: it ends no sentence, has no quotes or brackets, and is no acronym such as "IT"."""
    bare = with_closing_marks(text, "").rstrip(_DASHES).replace("\u2019", "'")
    is_acronym = len(bare) > 1 and bare.isupper() and not (following.isupper() and len(following) > 1)
    return bare.lower() in FUNCTION_WORDS and not is_acronym and marks_after(text) in ("", ",", "...", "\u2026")


def _leave_out(kept: dict[int, Word], indices: set[int]) -> None:
    """Takes words out. A sentence's capital passes to the next word, and its stop to the word before."""
    previous = None
    for index, following in zip_longest(list(kept), list(kept)[1:]):
        if index not in indices:
            previous = index
            continue
        text = kept.pop(index).text
        before, after = ("" if other is None else kept[other].text for other in (previous, following))
        # After "60." the capital tells a sentence's end from an ordinal.
        opens_sentence = (
            not before or ends_sentence(before, text) or (before[-1] == "." and text != uncapitalized(text))
        )
        closes_sentence = not after or ends_sentence(text, after)
        if opens_sentence and following is not None and text[0].isupper():
            kept[following] = _changed(kept[following], capitalized)
        if previous is None or opens_sentence:
            continue
        is_unfinished = words_only(before) in _UNFINISHED and (before[1:2].islower() or before[0].islower())
        if closes_sentence and is_unfinished and following is not None and words_only(after) in FUNCTION_WORDS:
            kept[following] = _changed(kept[following], uncapitalized)
        elif closes_sentence and (marks := closing_marks(text)):
            kept[previous] = _changed(kept[previous], partial(with_closing_marks, marks=marks))
        elif is_unfinished and marks_after(before) == ",":
            kept[previous] = _changed(kept[previous], partial(with_closing_marks, marks=""))


def _changed(word: Word, change: Callable[[str], str]) -> Word:
    """A word with a change to its text, and the same to those that could take its place."""
    others = tuple(replace(other, text=other.text and change(other.text)) for other in word.alternatives)
    return replace(word, text=change(word.text), alternatives=others)
