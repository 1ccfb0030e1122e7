"""Languages, by one code however a user or a model names them."""

import logging
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import langcodes

from ..support.errors import EnsembleError
from ..support.hub import CARD
from .location import Location

logger = logging.getLogger(__name__)

_ANY_LANGUAGE = frozenset({"all", "mul"})  # on a model card
# From their model cards. Whether these members abstain must not depend on one more download.
_BUILT_IN_LANGUAGES = {
    "ibm-granite/granite-speech-5.0-470m-turboctc@b8e0718e5b6d70b2e079add8a07c7689c95b89f1": "de en es fr it ja pt",
    "nvidia/parakeet-tdt-0.6b-v3@541d1f99c6b0c3cd0b11a95167540bb8edefd82b": (
        "bg cs da de el en es et fi fr hr hu it lt lv mt nl pl pt ro ru sk sl sv uk"
    ),
}


@cache
def language_code(name: str) -> str | None:
    """The shortest ISO code for a name such as German, de-DE, deu or <|de|>. None if it names no language."""
    tag = name.strip("<|_>").lower()
    if not langcodes.tag_is_valid(tag):
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        if tag not in TO_LANGUAGE_CODE:
            return None
        tag = TO_LANGUAGE_CODE[tag]
    code = langcodes.Language.get(tag).prefer_macrolanguage().language
    return "no" if code == "nb" else code  # models and num2words call Bokmål Norwegian


def codes_of(names: Iterable[str]) -> frozenset[str]:
    """The codes of those names that are languages."""
    return frozenset(filter(None, map(language_code, names)))


def name_among(language: str, names: Iterable[str]) -> str | None:
    """A model's own name for a language, if it has one. A name that is typed as the model has it wins."""
    names, code = list(names), language_code(language)
    exact = (name for name in names if name.strip("<|_>").lower() == language.lower())
    return next(exact, None) or next((name for name in names if code and language_code(name) == code), None)


def unknown_language(member: str, language: str, known: Iterable[str]) -> EnsembleError:
    """The error for a `--language` that a member does not know."""
    return EnsembleError(f"{member} does not know the language '{language}'. It knows: {', '.join(sorted(known))}.")


def known_languages(location: Location) -> frozenset[str] | None:
    """The languages that a pretrained model knows, as its card lists them. None stands for all."""
    from huggingface_hub import metadata_load
    from yaml import YAMLError

    if built_in := _BUILT_IN_LANGUAGES.get(location.pinned_name):
        return frozenset(built_in.split())
    if location.hub is not None and not location.hub.has_asked_for(CARD):
        logger.warning("The card of %s could not be fetched, so it is taken to know every language.", location.name)
    try:
        listed = (metadata_load(Path(location.folder or "", CARD)) or {}).get("language") or []
    except (OSError, ValueError, YAMLError):
        return None
    # YAML reads Norwegian's code as false.
    names = ["no" if name is False else str(name) for name in (listed if isinstance(listed, list) else [listed])]
    return None if _ANY_LANGUAGE.intersection(names) else codes_of(names) or None
