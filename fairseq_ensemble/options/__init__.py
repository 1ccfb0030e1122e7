"""Every option, declared once. Flags, fairseq's config, keywords, ensemble files and docs/options.md come from here."""

from .commands import CompareOptions, FileInputOptions, FitOptions, SubtitleOptions, TranscribeOptions
from .declaration import Option as Option
from .ensemble import Options

OPTION_SETS = (TranscribeOptions, SubtitleOptions, FitOptions, CompareOptions, FileInputOptions, Options)
