"""Hugging Face models. transformers is imported when the first is opened. The last kind that matches a model wins."""

from . import text_models, speech_to_text, speech_llm, whisper, ctc, transducer  # noqa: F401  # isort: skip
