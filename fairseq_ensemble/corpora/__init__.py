"""What an ensemble reads: speech, binarised text or plain text."""

from collections.abc import Sequence

from ..errors import EnsembleError
from ..members import MemberSpec
from ..options.ensemble import EnsembleOptions
from .base import Medium
from .binarized import BinarizedText
from .joined_text import JoinedText
from .plain_text import PlainText
from .speech import Speech

__all__ = ["BinarizedText", "JoinedText", "Medium", "PlainText", "Speech", "medium_for"]


def medium_for(specs: Sequence[MemberSpec], options: EnsembleOptions) -> Medium:
    if specs[0].reads == "speech":
        if len(options.folders) > 1:
            raise EnsembleError(f"DATA names {len(options.folders)} folders, and speech members all hear one.")
        return Speech(specs, options)
    if len(options.folders) > 1:
        return JoinedText(specs, options)
    for spec in specs:
        if spec.follows_stock != specs[0].follows_stock:
            binarized, plain = (spec, specs[0]) if spec.follows_stock else (specs[0], spec)
            raise EnsembleError(
                f"{binarized.name} reads text that is already tokenised, and {plain.name} has a tokenizer of its own. "
                "Give each member a folder with its source, as in DATA=a:b."
            )
    return (BinarizedText if specs[0].follows_stock else PlainText)(specs, options)
