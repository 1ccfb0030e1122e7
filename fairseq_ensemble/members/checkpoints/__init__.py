"""Members from fairseq checkpoints. A later kind is asked first, so the general ones come first."""

from . import text, speech  # noqa: F401  # isort: skip
