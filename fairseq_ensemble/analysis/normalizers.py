"""`--normalizer`: what is done to both texts before they are compared.

The rules are Whisper's, from transformers, except that a combining mark stays part of its word.
"""

import json
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path

import regex

from ..support.errors import EnsembleError
from ..support.hub import HubModel

NORMALIZERS = ("none", "basic", "english")
Normalizer = Callable[[str], str]

# British spellings and their American forms. Every Whisper has the same file.
_SPELLINGS_MODEL, _SPELLINGS_FILE = "openai/whisper-tiny.en", "normalizer.json"
# Whisper's rules drop combining marks, so marks are moved to a Unicode private use plane while the rules run.
_PRIVATE_PLANE = 0xF0000
_MARK = regex.compile(r"[\p{M}&&\u0000-\uFFFD]", regex.VERSION1)
_HIDDEN_MARK = regex.compile(r"[\U000F0000-\U000FFFFD]")
# The words whose marks are kept, and the form that the rules bring them to. `english` means to drop Latin accents.
_MARKED_WORDS = {
    "basic": (regex.compile(r"\p{L}[\p{L}\p{M}\u200c\u200d]*"), "NFKC"),
    "english": (regex.compile(r"(?:[\p{L}--\p{Latin}][\p{M}\u200c\u200d]*)+", regex.VERSION1), "NFKD"),
}


def composed(text: str) -> str:
    """Bring a text to Unicode's NFC, so that an accent is the same whether or not it is stored with its letter."""
    return unicodedata.normalize("NFC", text)


def build_normalizer(name: str, model_folders: Iterable[Path] = ()) -> Normalizer:
    """Build the named normaliser. `english` takes spellings from the first of `model_folders` with them, or the hub."""
    if name not in NORMALIZERS:
        raise EnsembleError(f"Unknown normalizer '{name}'. Choose from: {', '.join(NORMALIZERS)}.")
    if name == "none":
        return composed
    from transformers.models.whisper.english_normalizer import BasicTextNormalizer, EnglishTextNormalizer

    whisper_normalizer = BasicTextNormalizer() if name == "basic" else EnglishTextNormalizer(_spellings(model_folders))
    marked_word, form = _MARKED_WORDS[name]

    def hide_marks(word: regex.Match[str]) -> str:
        letters = unicodedata.normalize(form, word[0].lower())  # type: ignore[arg-type]
        return _MARK.sub(lambda mark: chr(ord(mark[0]) + _PRIVATE_PLANE), letters)

    @lru_cache(maxsize=2**16)  # a comparison's systems mostly agree
    def normalize(text: str) -> str:
        hidden = marked_word.sub(hide_marks, composed(text).replace("\u2019", "'"))
        restored = _HIDDEN_MARK.sub(lambda mark: chr(ord(mark[0]) - _PRIVATE_PLANE), whisper_normalizer(hidden))
        return " ".join(composed(restored).split())

    return normalize


def with_equivalents(normalize: Normalizer, groups: Sequence[Sequence[str]]) -> Normalizer:
    """Extend a normaliser to write each group's spellings, in any case, as its first. Groups that overlap are one."""
    canonical: dict[str, str] = {}  # for each spelling
    for group in groups:
        spellings = [text.lower() for text in map(normalize, group) if text]
        if overlapping := [canonical[text] for text in spellings if text in canonical]:
            spellings += [text for text, first in canonical.items() if first in overlapping]
        if spellings:  # the normaliser may drop them all, as `english` drops "uh" and "um"
            canonical |= dict.fromkeys(spellings, (overlapping or spellings)[0])
    listed = regex.compile(r"(?<![\w'-])\L<spellings>(?![\w'-])", regex.IGNORECASE, spellings=list(canonical))

    def respell(text: str) -> str:
        return listed.sub(lambda match: canonical.get(match[0].lower(), match[0]), normalize(text))

    return respell if canonical else normalize


def _spellings(model_folders: Iterable[Path]) -> dict[str, str]:
    path = next((file for folder in model_folders if (file := folder / _SPELLINGS_FILE).is_file()), None)
    hub = HubModel(_SPELLINGS_MODEL)
    try:
        path = path or hub.cached_file(_SPELLINGS_FILE) or hub.file(_SPELLINGS_FILE)
        return json.loads(path.read_bytes() if path else b"")
    except ValueError as error:
        raise EnsembleError(f"--normalizer english needs Whisper's {path or _SPELLINGS_FILE}. {error}") from None
