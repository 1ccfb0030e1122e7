"""The options of a comparison of files."""

import math
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..options import CompareOptions, FileInputOptions, Options
from ..support.arguments import as_flag
from ..support.errors import EnsembleError
from ..support.paths import PathLike


def as_list(files: PathLike | Sequence[PathLike]) -> list[str]:
    """One file or several."""
    return [os.fspath(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]


@dataclass(frozen=True)
class FileOptions(FileInputOptions):
    """The keywords of `compare_files`: the files, and those options of comparing members that also suit files."""

    names: str | Sequence[str] = CompareOptions.reuse("names", default=(), commands={"compare"})
    metric: str = CompareOptions.reuse("metric", default="wer")
    normalizer: str = Options.reuse("normalizer")
    equivalents: str | None = Options.reuse("equivalents")
    bleu_tokenizer: str | None = Options.reuse("bleu_tokenizer")

    @classmethod
    def checked(cls, references: list[str], hypotheses: list[str], given: Mapping[str, object]) -> "FileOptions":
        """Builds it from keywords, and refuses any that is wrong or would have no effect."""
        if unknown := given.keys() - cls.declared().keys():
            raise EnsembleError(f"'{min(unknown)}' is not an option for comparing files.")
        options = cls.of({**given, "references": references, "hypotheses": hypotheses})
        if not (references and hypotheses):
            raise EnsembleError("Comparing files takes both --references and --hypotheses.")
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
        others = filter(None, (self.speakers, self.sources, self.audio, self.equivalents))
        names = [*self.references, *self.hypotheses, *others]
        return [part for name in names for part in (name, *name.split(":")) if Path(part).exists()]

    def command(self, output: Path) -> str:
        """The `compare` that has these options."""
        flags = self.of(self.changed_values()).as_words("compare")
        return shlex.join(["fairseq-ensemble", "compare", *flags, "--output", str(output)])
