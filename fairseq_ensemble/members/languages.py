"""Languages, by one code however a user or a model names them."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import langcodes

from ..errors import EnsembleError


@cache
def language_code(name: str) -> str | None:
    """The shortest ISO code for a name such as German, de-DE, deu or <|de|>. None if it names no language."""
    tag = name.strip("<|_>").lower()
    if not langcodes.tag_is_valid(tag):
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        if (tag := TO_LANGUAGE_CODE.get(tag, "")) == "":
            return None
    return langcodes.Language.get(tag).prefer_macrolanguage().language


def codes_of(names: Iterable[str]) -> frozenset[str]:
    """The codes of those names that are languages."""
    return frozenset(filter(None, map(language_code, names)))


def name_among(language: str, names: Iterable[str]) -> str | None:
    """A model's own name for a language, if it has one. A name that is typed as the model has it wins."""
    names, code = list(names), language_code(language)
    typed = (name for name in names if name.strip("<|_>").lower() == language.lower())
    return next(typed, None) or next((name for name in names if code and language_code(name) == code), None)


def unknown_language(member: str, language: str, known: Iterable[str]) -> EnsembleError:
    """The error for a `--language` that a member does not know."""
    return EnsembleError(f"{member} does not know the language '{language}'. It knows: {', '.join(sorted(known))}.")


def card_languages(folder: Path) -> frozenset[str] | None:
    """The languages that a model's card lists. None if it has no card, or lists none."""
    from huggingface_hub import metadata_load
    from yaml import YAMLError

    try:
        listed = (metadata_load(folder / "README.md") or {}).get("language") or []
    except (OSError, ValueError, YAMLError):
        return None
    # YAML reads Norwegian's code as false.
    names = ["no" if name is False else str(name) for name in (listed if isinstance(listed, list) else [listed])]
    return codes_of(names) or None
