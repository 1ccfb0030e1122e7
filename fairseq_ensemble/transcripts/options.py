"""The options of a comparison of files."""

import math
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, get_type_hints

from ..analysis.metrics import METRICS
from ..support.arguments import as_flag, require_type
from ..support.errors import EnsembleError
from ..support.paths import PathLike

_CHOICES = {"metric": tuple(METRICS), "unmatched": ("refuse", "empty", "skip"), "count_as": ("jiwer", "sclite")}


def as_list(files: PathLike | Sequence[PathLike]) -> list[str]:
    """One file or several."""
    return [os.fspath(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]


@dataclass(frozen=True)
class FileOptions:
    """`compare`'s flags for files, by name."""

    references: list[str]
    hypotheses: list[str]
    names: str | Sequence[str] = ()
    speakers: PathLike | None = None
    sources: PathLike | None = None
    audio: PathLike | None = None
    seconds: Sequence[float] | None = None
    metric: str = "wer"
    normalizer: str = "none"
    equivalents: PathLike | None = None
    bleu_tokenizer: str | None = None
    count_as: str | None = None
    unmatched: str = "refuse"

    @classmethod
    def checked(cls, references: list[str], hypotheses: list[str], given: Mapping[str, Any]) -> "FileOptions":
        """Build it from keywords, and refuse any that is wrong or would have no effect."""
        if unknown := given.keys() - {item.name for item in fields(cls)}:
            raise EnsembleError(f"'{min(unknown)}' is not an option for comparing files.")
        for name, annotation in get_type_hints(cls).items():
            if given.get(name) is not None:
                require_type(name, given[name], annotation)
        options = cls(references, hypotheses, **{name: value for name, value in given.items() if value is not None})
        if not (references and hypotheses):
            raise EnsembleError("Comparing files takes both --references and --hypotheses.")
        for name, choices in _CHOICES.items():
            if (value := getattr(options, name)) not in (None, *choices):
                raise EnsembleError(f"Unknown {as_flag(name)} '{value}'. Choose from: {', '.join(choices)}.")
        for name in ("bleu_tokenizer", "sources") if options.counts_errors else ("count_as",):
            if getattr(options, name) is not None:
                raise EnsembleError(f"{as_flag(name)} would have no effect under --metric {options.metric}.")
        seconds = options.seconds
        if seconds is not None and (len(seconds) != len(hypotheses) or not all(0 < s < math.inf for s in seconds)):
            raise EnsembleError(f"--seconds needs {len(hypotheses)} numbers above 0, one for each file.")
        return options

    @property
    def counts_errors(self) -> bool:
        return self.metric in ("wer", "cer")

    @property
    def paths(self) -> list[str]:
        """The files and folders that it names, as they were typed."""
        others = (self.speakers, self.sources, self.audio, self.equivalents)
        typed = [*self.references, *self.hypotheses, *(os.fspath(path) for path in others if path)]
        return [part for name in typed for part in (name, *name.split(":")) if Path(part).exists()]

    def command(self, output: Path) -> str:
        """The `compare` that has these options."""
        words = ["fairseq-ensemble", "compare"]
        for item in fields(self):
            if (value := getattr(self, item.name)) is not item.default and str(value) != str(item.default):
                values = [value] if isinstance(value, str | os.PathLike) else list(value)
                words += (
                    [as_flag(item.name), *(f"{v:.10g}" if isinstance(v, float) else str(v) for v in values)]
                    if values
                    else []
                )
        return shlex.join([*words, "--output", str(output)])
