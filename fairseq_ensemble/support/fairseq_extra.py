"""fairseq is optional: it comes with the `fairseq` extra, and is imported only for what needs it."""

import importlib
import importlib.util
import logging
import sys
from types import ModuleType

from .errors import EnsembleError

# pip 24.1 and later refuse the metadata of omegaconf 2.0, which fairseq needs.
INSTALL_LINE = 'pip install "pip<24.1" && pip install "fairseq-ensemble[fairseq]"'


def has_fairseq() -> bool:
    """Whether fairseq is installed. It is not imported."""
    return sys.modules.get("fairseq") is not None or importlib.util.find_spec("fairseq") is not None


def require_fairseq(needed_for: str) -> None:
    """Imports fairseq, or says how to install it. `needed_for` is the message's subject, such as "Training"."""
    if not has_fairseq():
        raise EnsembleError(f"{needed_for} needs fairseq, which is not installed. Install it with: {INSTALL_LINE}")
    # fairseq calls `logging.basicConfig`, after which a program prints every library's INFO lines. That call leaves
    # the root logger alone if it has a handler.
    root, placeholder = logging.getLogger(), logging.NullHandler()
    root.addHandler(placeholder)
    try:
        importlib.import_module("fairseq")
    finally:
        root.removeHandler(placeholder)


def import_fairseq_tokenizers() -> ModuleType:
    """fairseq's registries of BPEs and pre-tokenizers, which a data folder's config or a checkpoint can name."""
    require_fairseq("A tokenizer other than SentencePiece")
    return importlib.import_module("fairseq.data.encoders")
