"""Members from fairseq checkpoints. A later kind is asked first, so the general ones come first."""

from . import text, language_model, speech, wav2vec_ctc  # isort: skip

__all__ = ["language_model", "speech", "text", "wav2vec_ctc"]
