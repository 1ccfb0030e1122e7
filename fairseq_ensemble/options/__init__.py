"""Every option, declared once. Flags, fairseq's config, keywords, ensemble files and docs/options.md come from here."""

from .commands import CompareOptions, FileInputOptions, FitOptions, SubtitleOptions, TranscribeOptions
from .declaration import Option, OptionSet
from .ensemble import Options

__all__ = [
    "CompareOptions",
    "FileInputOptions",
    "FitOptions",
    "Option",
    "OptionSet",
    "Options",
    "SubtitleOptions",
    "TranscribeOptions",
]
