"""Hugging Face models. transformers is imported when the first is opened. A later kind is asked first."""

from . import language_model, text_to_text, speech_to_text, whisper, ctc  # isort: skip

__all__ = ["ctc", "language_model", "speech_to_text", "text_to_text", "whisper"]
