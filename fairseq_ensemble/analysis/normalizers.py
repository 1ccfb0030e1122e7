"""`--normalizer`: what is done to both texts before they are compared. The rules are Whisper's, from transformers."""

import json
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path

from ..errors import EnsembleError
from ..hub import HubModel

NORMALIZERS = ("none", "basic", "english")
Normalizer = Callable[[str], str]

# British spellings and their American forms. Every Whisper has the same file.
_SPELLINGS_MODEL, _SPELLINGS_FILE = "openai/whisper-tiny.en", "normalizer.json"


def composed(text: str) -> str:
    """An accent is the same accent whether or not it is stored apart from its letter."""
    return unicodedata.normalize("NFC", text)


def build_normalizer(name: str, model_folders: Iterable[Path] = ()) -> Normalizer:
    """`english` takes its spellings from the first of `model_folders` that has them, or else from the hub."""
    if name not in NORMALIZERS:
        raise EnsembleError(f"Unknown normalizer '{name}'. Choose from: {', '.join(NORMALIZERS)}.")
    if name == "none":
        return composed
    from transformers.models.whisper.english_normalizer import BasicTextNormalizer, EnglishTextNormalizer

    rules = BasicTextNormalizer() if name == "basic" else EnglishTextNormalizer(_spellings(model_folders))

    @lru_cache(maxsize=2**16)  # a comparison's systems mostly agree
    def normalize(text: str) -> str:
        return " ".join(rules(composed(text).replace("\u2019", "'")).split())

    return normalize


def _spellings(model_folders: Iterable[Path]) -> dict[str, str]:
    path = next((own for folder in model_folders if (own := folder / _SPELLINGS_FILE).is_file()), None)
    try:
        path = path or HubModel(_SPELLINGS_MODEL).file(_SPELLINGS_FILE, prefer_cache=True)
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise EnsembleError(f"--normalizer english needs Whisper's {path or _SPELLINGS_FILE}. {error}") from None
