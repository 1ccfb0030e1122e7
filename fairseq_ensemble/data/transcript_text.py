"""The text that `align` is given."""

import re
from pathlib import Path

from ..errors import EnsembleError
from ..text import words_only
from .tables import read_text

_CUE_TIMES = re.compile(r"^[\d:.,]+ --> [\d:.,]+", re.MULTILINE)


def read_transcript(path: Path) -> str:
    """A transcript's text, as it was typed."""
    return checked_transcript(read_text(path), str(path))


def checked_transcript(text: str, name: str) -> str:
    """Refuses a text that cannot be timed."""
    if not words_only(text):
        raise EnsembleError(f"{name} has no words to time.")
    if _CUE_TIMES.search(text):
        raise EnsembleError(f"{name} holds subtitles with their times. Give only the text.")
    return text
