"""The Transformer for speech. Importing this package registers its architectures."""

from . import asr_transformer

__all__ = ["asr_transformer"]
