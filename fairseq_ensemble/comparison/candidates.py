"""The systems in a comparison, and their names."""

import copy
import inspect
import re
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path

from ..analysis.comparison import AVERAGE
from ..combiners import Combiner, build_combiner, combiner_names
from ..errors import EnsembleError
from ..registry import name_of

_SPEC = re.compile(r"\s*([^\[\],]+?)\s*(?:\[([^\[\]]*)\])?\s*")


@dataclass(frozen=True)
class Candidate:
    """A combiner with its options, written `name` or `name[key=value,key=value]`."""

    name: str
    options: str | None = None
    given: Combiner | None = field(default=None, repr=False)  # one that a program built
    number: int = 0  # which tells those apart

    @property
    def label(self) -> str:
        label = f"{self.name}[{self.options}]" if self.options else self.name
        return label if self.given is None else f"{label}#{self.number}"

    @property
    def is_ready(self) -> bool:
        """Whether it needs no fitting here."""
        built = self.build()
        return built.runs_unfitted() or (self.given is not None and built.has_state)

    def build(self) -> Combiner:
        return build_combiner(self.name, options=self.options) if self.given is None else copy.deepcopy(self.given)

    def fingerprint(self) -> tuple[object, ...]:
        """It changes with the combiner's code, so that a stopped comparison does not resume across an edit."""
        built = self.build()
        state = {name: tensor.tolist() for name, tensor in built.state_dict().items()}
        return self.label, code_of(type(built), Combiner, "forward"), state


def code_of(cls: type, base: type, method: str) -> list[bytes]:
    code = []
    for ancestor in cls.__mro__[: cls.__mro__.index(base)]:
        with suppress(OSError, TypeError):  # one from an interpreter has no file, and is never the same again
            code.append(Path(inspect.getfile(ancestor.__dict__.get(method, ancestor))).read_bytes())
            continue
        code.append(uuid.uuid4().bytes)
    return code


def split_specs(specs: str | Sequence[str], noun: str) -> list[tuple[str, str | None]]:
    """The name and the options of each `name[key=value,key=value]`."""
    split = []
    for spec in re.split(r",(?![^\[]*\])", specs) if isinstance(specs, str) else specs:
        if not (match := isinstance(spec, str) and _SPEC.fullmatch(spec)):
            raise EnsembleError(f"Cannot read the {noun} {spec!r}. Give name, or name[key=value,key=value].")
        split.append((match[1], match[2] or None))
    return split


def parse_candidates(specs: str | Combiner | Sequence[str | Combiner] | None) -> list[Candidate]:
    """The average, which is a baseline, and then the named combiners or all of them."""
    candidates = [Candidate(AVERAGE)]
    for spec in combiner_names() if specs is None else [specs] if isinstance(specs, str | Combiner) else specs:
        if isinstance(spec, Combiner):
            candidates.append(Candidate(name_of(type(spec)), _options_of(spec), spec, number=len(candidates)))
        else:
            candidates += [
                Candidate(*own) for own in split_specs(spec if isinstance(spec, str) else [spec], "combiner")
            ]
    return list(dict.fromkeys(candidates))


def _options_of(combiner: Combiner) -> str | None:
    changed = [own.name for own in fields(combiner.config) if getattr(combiner.config, own.name) != own.default]
    return ",".join(f"{name}={getattr(combiner.config, name)}" for name in changed) or None
