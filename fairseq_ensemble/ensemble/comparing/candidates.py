"""The systems in a comparison, and their names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...analysis.comparison import AVERAGE
from ...combiners import Combiner, build_combiner, combiner_names
from ...errors import EnsembleError

_SPEC = re.compile(r"\s*([^\[\],]+?)\s*(?:\[([^\[\]]*)\])?\s*")


@dataclass(frozen=True)
class Candidate:
    """A combiner with its options, written `name` or `name[key=value,key=value]`."""

    name: str
    options: str | None = None

    @property
    def label(self) -> str:
        return f"{self.name}[{self.options}]" if self.options else self.name

    def build(self) -> Combiner:
        return build_combiner(self.name, options=self.options)


def parse_candidates(specs: str | Sequence[str] | None) -> list[Candidate]:
    """The average, which is a baseline, and then the named combiners or all of them."""
    if isinstance(specs, str):
        specs = re.split(r",(?![^\[]*\])", specs)
    candidates = [Candidate(AVERAGE)]
    for spec in combiner_names() if specs is None else specs:
        match = _SPEC.fullmatch(spec)
        if match is None:
            raise EnsembleError(f"Cannot read the combiner '{spec}'. Write name or name[key=value,key=value].")
        candidates.append(Candidate(match[1], match[2] or None))
    return list(dict.fromkeys(candidates))


def name_members(paths: Sequence[str], taken: Sequence[str]) -> list[str]:
    """Short distinct names: the files' if they differ, or else their folders', or else numbered."""
    files = [Path(path).absolute() for path in paths]
    stems = [file.stem if file.is_file() else file.name for file in files]  # whisper-tiny.en keeps its .en
    for names in (stems, [file.parent.name for file in files], [f"{file.parent.name}/{file.stem}" for file in files]):
        if len(set(names) - set(taken)) == len(files):
            return names
    return [f"{stem}#{number}" for number, stem in enumerate(stems, 1)]
