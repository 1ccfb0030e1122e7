"""The two registered tasks. Importing this package registers them, the criterion and the architectures."""

from .. import models
from . import criterion, speech_to_text, translation
from .patches import adapt_fairseqs_command

__all__ = ["criterion", "models", "speech_to_text", "translation"]

adapt_fairseqs_command()
