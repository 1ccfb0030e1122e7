"""The combiners and selectors in a comparison, and their labels."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace

import numpy as np

from ..analysis.comparison import AVERAGE
from ..combiners import Combiner, build_combiner, combiner_names
from ..engine.results import System
from ..engine.spec import EnsembleSpec
from ..selection import Pool, Selector, build_selector, selector_names
from ..support.errors import EnsembleError
from ..support.paths import shareable_path
from ..support.registry import code_of, name_of

_SPEC = re.compile(r"\s*([^\[\],]+?)\s*(?:\[([^\[\]]*)\])?\s*")


@dataclass(frozen=True)
class Candidate:
    """A combiner with its options, written `name` or `name[key=value,key=value]`."""

    name: str
    options: str | None = None
    given: Combiner | None = field(default=None, repr=False)  # if the caller built it
    number: int = 0  # tells apart those that the caller built
    search: str = "beam"
    is_from_file: bool = False  # the ensemble file's own, with its weights or its state

    @property
    def label(self) -> str:
        if self.is_from_file:
            return f"given:{_label(self.name, self.options)}"
        prefix = "" if self.search == "beam" else f"{self.search}:"
        return prefix + _label(self.name, self.options) + ("" if self.given is None else f"#{self.number}")

    @property
    def is_ready(self) -> bool:
        """Whether it needs no fitting here."""
        built = self.build()
        return built.runs_unfitted() or (self.given is not None and built.has_state)

    def build(self) -> Combiner:
        """A new combiner, which can be fitted without changing any other."""
        return build_combiner(self.name, options=self.options) if self.given is None else copy.deepcopy(self.given)

    def system(self, combiner: Combiner) -> System:
        """The system that runs one of its combiners under its search."""
        return System(combiner, search=self.search)

    def fingerprint(self) -> tuple[object, ...]:
        """A key that changes with the combiner's code, so that a stopped comparison does not resume across an edit."""
        built = self.build()
        state = {name: tensor.tolist() for name, tensor in built.state_dict().items()}
        return self.label, code_of(type(built)), state


class SelectorCandidates:
    """The selectors in a comparison, each written `name` or `name[key=value,key=value]`."""

    def __init__(self, specs: str | Sequence[str] | None, members: int) -> None:
        given = _split_specs(selector_names() if specs is None else [] if specs == "none" else specs, "selector")
        # The prefix keeps their rows from being taken for combiners, or for the ROVER of the members alone.
        self.specs = {f"select:{_label(name, options)}": (name, options) for name, options in given}
        for label in self.specs:
            self.build(label).check_member_count(members)

    def build(self, label: str) -> Selector:
        """A new, unfitted selector for this label."""
        return build_selector(self.specs[label][0], options=self.specs[label][1])

    @property
    def classes(self) -> list[type]:
        return [type(self.build(label)) for label in self.specs]

    def fingerprint(self) -> list[object]:
        """A key that changes with the selectors' code."""
        return [*self.specs, *map(code_of, self.classes)]

    def cross_validate(
        self, pools: Sequence[Pool], references: Sequence[str], folds: np.ndarray
    ) -> tuple[dict[str, list[str]], dict[str, Selector]]:
        """Each one's choices from pools that it was not fitted on, and the selector as fitted on them all."""

        def fitted(label: str, rows: Sequence[int]) -> Selector:
            selector = self.build(label)
            if selector.can_fit() and len(rows):
                selector.fit([pools[row] for row in rows], [references[row] for row in rows])
            return selector

        choices = {}
        for label in self.specs:
            by_fold = {fold: fitted(label, np.flatnonzero(folds != fold).tolist()) for fold in np.unique(folds)}
            choices[label] = [by_fold[fold](pool) for fold, pool in zip(folds, pools, strict=True)]
        return choices, {label: fitted(label, range(len(pools))) for label in self.specs}


def parse_candidates(specs: str | Combiner | Sequence[str | Combiner] | None, search: str = "beam") -> list[Candidate]:
    """The average, which is a baseline, and then the named combiners or all of them, under beam search and `search`."""
    candidates = [Candidate(AVERAGE)]
    usual = [name for name in combiner_names() if name != "specialist"]  # without an adapted member it is geometric
    for spec in usual if specs is None else [specs] if isinstance(specs, str | Combiner) else specs:
        if isinstance(spec, Combiner):
            candidates.append(Candidate(name_of(type(spec)), _options_of(spec), spec, number=len(candidates)))
        else:
            named = _split_specs(spec if isinstance(spec, str) else [spec], "combiner")
            candidates += [Candidate(name, options) for name, options in named]
    # A combiner that the caller has fitted runs only under the ensemble's own search.
    unfitted = [candidate for candidate in candidates if candidate.given is None or not candidate.given.has_state]
    under_search = [replace(candidate, search=search) for candidate in candidates]
    return list(dict.fromkeys(under_search if search == "beam" else [*unfitted, *under_search]))


def candidates_from_file(spec: EnsembleSpec) -> list[Candidate]:
    """The combiner of an ensemble file that gives it weights or a state. No combiner built by name would equal it."""
    if not spec.options.has_combiner_from_file:
        return []
    combiner = spec.combiner
    return [Candidate(name_of(type(combiner)), _options_of(combiner), combiner, search=spec.search, is_from_file=True)]


def _label(name: str, options: str | None) -> str:
    file, _, class_name = name.rpartition(":")
    name = f"{shareable_path(file)}:{class_name}" if file.endswith(".py") else name
    return f"{name}[{options}]" if options else name


def _split_specs(specs: str | Sequence[str], noun: str) -> list[tuple[str, str | None]]:
    """The name and the options of each `name[key=value,key=value]`."""
    split = []
    for spec in re.split(r",(?![^\[]*\])", specs) if isinstance(specs, str) else specs:
        if not (match := isinstance(spec, str) and _SPEC.fullmatch(spec)):
            raise EnsembleError(f"Cannot read the {noun} {spec!r}. Give name, or name[key=value,key=value].")
        split.append((match[1], match[2] or None))
    return split


def _options_of(combiner: Combiner) -> str | None:
    changed = [item.name for item in fields(combiner.config) if getattr(combiner.config, item.name) != item.default]
    return ",".join(f"{name}={getattr(combiner.config, name)}" for name in changed) or None
