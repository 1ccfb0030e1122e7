"""Hugging Face models. transformers is imported when the first is opened. A later kind is asked first."""

from . import language_model, text_to_text, encoder_decoder, whisper, ctc  # isort: skip

__all__ = ["ctc", "encoder_decoder", "language_model", "text_to_text", "whisper"]
