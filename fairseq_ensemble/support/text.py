"""Words and sentences, in any script."""

from collections.abc import Iterable
from itertools import pairwise

import regex

# These are written without spaces. Lacking a dictionary, each character is a word, or each run of katakana.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_LETTER = rf"[[{_UNSPACED}]&&\p{{L}}]"
_OPENING = r"[\p{Ps}\p{Pi}]"
_ATTACHED = r"[[\p{P}\p{M}\p{Line_Break=CJ}\u3005]--[\p{Ps}\p{Pi}]]"  # a line may not start with these
_LEADING_VOWEL = r"(?:\p{Logical_Order_Exception}(?=\S))"  # Thai and Lao write these before their consonant
_WORD = regex.compile(
    rf"{_OPENING}*(?:\p{{Katakana}}[\p{{Katakana}}\u30fc]*|(?={_LETTER}){_LEADING_VOWEL}?\X){_ATTACHED}*"
    rf"|(?:(?!{_OPENING}*{_LETTER})\S)+",
    regex.VERSION1,
)
_UNSPACED_OR_MARK = rf"[{_UNSPACED}\u3000-\u303f\u30fc\uff01-\uff1f]"
_BREAK_WITHOUT_A_SPACE = regex.compile(rf"(?<={_UNSPACED_OR_MARK})\n(?={_UNSPACED_OR_MARK})")
_LETTERS = r"[\p{L}\p{N}_][\p{L}\p{N}\p{M}_]*"
_BARE_WORD = regex.compile(rf"{_LETTERS}(?:'{_LETTERS})*")
_HAS_LETTERS = regex.compile(r"[\p{L}\p{N}\p{M}\ufffd]")
_STOP = regex.compile(r"[\p{Sentence_Terminal}\u2026][\"'\p{Pe}\p{Pf}\p{Pi}]*$")
_AMBIGUOUS_STOP = regex.compile(
    r"([\"'\p{Pe}\p{Pf}\p{Pi}\u2026]|\.\.|^\p{Lu}\p{L}{1,3}\.|^(etc|usw|cf|al|ft|lbs?|oz|min)\.)$"
)
_ABBREVIATION = regex.compile(
    r"(.* )?\p{P}*(Mr|Mrs|Ms|Dr|St|Prof|Gen|Gov|Sen|Rev|Lt|Sgt|Capt|Mt|Fig|Nr|Hr|Fr|Mme|Sr|Sra|vs|ca|bzw|approx"
    r"|\p{Lu}|\d\d?|(\p{L}{1,2}\.)+\p{L})\."
)
_CLOSING_MARKS = regex.compile(r"\s*[\p{Terminal_Punctuation}\u2026]*$")
_FIRST_LETTER = regex.compile(r"^\p{P}*\p{L}")
_ALWAYS_CAPITAL = regex.compile(r"\p{P}*[Ii](['\u2019](m|d|ll|ve))?\p{P}*")
_HESITATIONS = frozenset({"uh", "um", "hmm", "mm", "mhm"})


def find_words(text: str) -> list[regex.Match[str]]:
    """Finds where each word is, with its punctuation."""
    return list(_WORD.finditer(text))


def split_words(text: str) -> list[str]:
    """Splits text into words as `str.split` does, but also within scripts that have no spaces."""
    return text.split() if text.isascii() else _WORD.findall(text)


def join_words(words: Iterable[tuple[str, bool]]) -> str:
    """Joins words, each given with whether it follows the one before without a space."""
    return "".join(word if is_attached else f" {word}" for word, is_attached in words).lstrip(" ")


def join_lines(lines: Iterable[str]) -> str:
    """Joins lines or cues with spaces, except inside a script that has none."""
    return _BREAK_WITHOUT_A_SPACE.sub("", "\n".join(filter(None, lines))).replace("\n", " ")


def words_only(text: str) -> str:
    """The text without case and punctuation, which every normaliser leaves out. A mark is part of its word."""
    return " ".join(_BARE_WORD.findall(text.casefold().replace("\u2019", "'")))


def is_hesitation(text: str) -> bool:
    """Whether a text has words, and all of them are such as "um"."""
    words = words_only(text).split()
    return bool(words) and _HESITATIONS.issuperset(words)


def closing_marks(word: str) -> str:
    """The commas and stops that follow a word."""
    match = _CLOSING_MARKS.search(word)
    return match[0] if match else ""


def with_closing_marks(word: str, marks: str) -> str:
    """A word with other commas and stops. An abbreviation keeps its own stop."""
    bare = word.removesuffix(closing_marks(word))
    last = bare.rpartition(" ")[2]
    is_abbreviation = len(last) > 1 and not last.isdigit() and _ABBREVIATION.fullmatch(f"{bare}.") and word != bare
    return f"{bare}.{marks.removeprefix('.')}" if is_abbreviation and word[len(bare)] == "." else bare + marks


def marks_after(word: str) -> str:
    """A word's commas and stops, less an abbreviation's own stop."""
    return word.removeprefix(with_closing_marks(word, ""))


def capitalized(word: str) -> str:
    """A word as it starts a sentence. One such as "iPhone" stays as it is."""
    return word if word[1:2].isupper() else _FIRST_LETTER.sub(lambda letter: letter[0].upper(), word)


def uncapitalized(word: str) -> str:
    """A word as it stands inside a sentence, unless it is a name. "I" and acronyms keep their capitals."""
    if _ALWAYS_CAPITAL.fullmatch(word):
        return capitalized(word)
    return word if sum(map(str.isupper, word)) > 1 else _FIRST_LETTER.sub(lambda letter: letter[0].lower(), word)


def has_letters(subword: bytes) -> bool:
    """Whether a token stands for something spoken. A mark, a digit or a part of a character counts."""
    return bool(_HAS_LETTERS.search(subword.decode(errors="replace")))


def ends_sentence(word: str, following: str) -> bool:
    """Whether a sentence ends between two words. After an abbreviation, an initial or an ordinal it does not."""
    if not _STOP.search(word) or _ABBREVIATION.fullmatch(word):
        return False
    # Some systems write no capitals, so lower case counts only after a quote, an ellipsis or a short form.
    return not (following[:1].islower() and _AMBIGUOUS_STOP.search(word))


def split_sentences(text: str) -> list[str]:
    """Splits text into sentences. A text with one sentence, or none, comes back as it is."""
    starts = [after.start() for word, after in pairwise(find_words(text)) if ends_sentence(word[0], after[0])]
    return [text[start:end].strip() for start, end in pairwise([0, *starts, len(text)])] if starts else [text]
