"""Selectors in a comparison. They all choose from one pool for each utterance, so only the pools are decoded."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from ..search.rule import Rule
from ..search.selecting import as_pool
from ..selection import Pool, ScoredText, Selector, build_selector, selector_names
from .candidates import code_of, split_specs

# Their rows must not be taken for combiners, nor for the ROVER of the members alone.
LABEL = "select:{}"


class Pooling(Selector):
    """Stands for all the selectors while their pools are decoded."""

    reads_trust = True


class SelectorCandidates:
    """Each is written `name` or `name[key=value,key=value]`."""

    def __init__(self, specs: str | Sequence[str] | None, members: int) -> None:
        given = split_specs(selector_names() if specs is None else [] if specs == "none" else specs, "selector")
        self.specs = {
            LABEL.format(f"{name}[{options}]" if options else name): (name, options) for name, options in given
        }
        for label in self.specs:
            self.build(label).check_member_count(members)

    def build(self, label: str) -> Any:
        return build_selector(self.specs[label][0], options=self.specs[label][1])

    def fingerprint(self) -> list[object]:
        return [(label, code_of(type(self.build(label)), Selector, "choose")) for label in self.specs]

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


def as_note(pool: Pool) -> dict[str, Any]:
    return {"hypotheses": list(map(asdict, pool.hypotheses)), "own_best": list(pool.own_best), "trust": pool.trust}


def from_note(note: Mapping[str, Any], rule: Rule, is_translation: bool) -> Pool:
    """The pool that `as_note` stored."""
    hypotheses = [ScoredText(**fields) for fields in note["hypotheses"]]
    return as_pool(rule, hypotheses, note["own_best"], is_translation, note["trust"])
