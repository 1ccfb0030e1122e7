"""The two registered tasks. Importing this package registers them, and the architectures."""

from .. import models
from ..compat.plain_errors import shorten_user_errors
from . import speech_to_text, translation

__all__ = ["models", "speech_to_text", "translation"]

shorten_user_errors()
