"""What an ensemble reads: speech, binarised text or plain text."""

from collections.abc import Sequence

from ...members import MemberSpec
from ...options import Options
from ...support.errors import EnsembleError
from .base import Corpus
from .binarized import BinarizedText
from .speech import Speech
from .text import JoinedText, PlainText

__all__ = ["BinarizedText", "Corpus", "JoinedText", "PlainText", "Speech", "corpus_for"]


def corpus_for(specs: Sequence[MemberSpec], options: Options) -> Corpus:
    """The kind of corpus that these members read."""
    if specs[0].reads == "speech":
        if len(options.folders) > 1:
            raise EnsembleError(f"DATA names {len(options.folders)} folders, and speech members all hear one.")
        return Speech(specs, options)
    if len(options.folders) > 1:
        return JoinedText(specs, options)
    for spec in specs:
        if spec.traits.reads_tokenized_text != specs[0].traits.reads_tokenized_text:
            binarized, plain = (spec, specs[0]) if spec.traits.reads_tokenized_text else (specs[0], spec)
            raise EnsembleError(
                f"{binarized.name} reads text that is already tokenised, and {plain.name} has a tokenizer of its own. "
                "Give each member a folder with its source, as in DATA=a:b."
            )
    return (BinarizedText if specs[0].traits.reads_tokenized_text else PlainText)(specs, options)
