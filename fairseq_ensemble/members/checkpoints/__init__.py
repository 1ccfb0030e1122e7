"""Members from fairseq checkpoints. A later kind is asked first, so the general ones come first."""

from . import text, language_model, speech, wav2vec_ctc  # noqa: F401  # isort: skip
