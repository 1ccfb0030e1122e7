"""One decoding pass with many systems. It notes each batch as it ends, so that a stopped pass resumes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..combiners import Combiner
from ..data.sampled_dataset import SampledDataset
from ..engine.decoding import find_texts
from ..engine.engine import Batch, Engine
from ..engine.results import System
from ..files import append_note, digest, read_notes
from ..fitting.collecting import pool_batches, targets_in_style
from ..search.scoring import walk_profiles
from ..search.selecting import as_pool
from ..selection import Pool, ScoredText, Selector


@dataclass
class Pass:
    """What some systems wrote for a subset, and the time that they took."""

    texts: dict[str, dict[int, str]]  # by system and row
    seconds: Counter[str] = field(default_factory=Counter)
    # Along the references: how often each pattern of right members ("101") and each token occurred.
    patterns: Counter[str] = field(default_factory=Counter)
    tokens: Counter[str] = field(default_factory=Counter)

    def add(self, note: dict[str, Any]) -> None:
        """Adds what was noted of one batch."""
        for system, texts in note["texts"].items():
            self.texts[system].update(zip(note["rows"], texts, strict=True))
        for name in ("seconds", "patterns", "tokens"):
            getattr(self, name).update(note.get(name, {}))

    def hypotheses(self) -> dict[str, list[str]]:
        """Each system's texts, in the order of the rows."""
        return {system: [by_row[row] for row in sorted(by_row)] for system, by_row in self.texts.items()}


def run_pass(
    engine: Engine,
    subset: str,
    systems: Mapping[str, System],
    progress: Path,
    rows: np.ndarray | None = None,
    follow_references: bool = False,
) -> Pass:
    """Decodes a subset, or these rows of it. `progress` is a folder that belongs to these members, flags and data."""
    dataset = engine.subset(subset)
    rows = np.arange(len(dataset)) if rows is None else rows
    described = [(name, system.members) for name, system in systems.items()]
    stem = digest(subset, described, rows.tolist(), follow_references)
    result, done = Pass({name: {} for name in systems}), set()
    for note in _earlier_notes(engine, progress, stem):
        result.add(note)
        done.update(note["rows"])
    remaining = np.setdiff1d(rows, list(done))
    if not len(remaining) or not systems:
        return result

    title, notes = f"Decoding {subset} with {len(systems)} systems", []
    with engine.searching(*systems.values()) as rules:
        for batch in engine.batches(SampledDataset(dataset, remaining), title, shared=True):
            found, seconds = find_texts(engine, dict(zip(systems, rules, strict=True)), batch)
            note = {"rows": batch.rows, "texts": found, "seconds": seconds}
            if follow_references:
                alone = [found[name] for name, system in systems.items() if len(system.members or ()) == 1]
                outputs = {row: texts for row, *texts in zip(batch.rows, *alone, strict=True)}
                note |= _count_right_members(engine, batch, targets_in_style(engine, dataset, batch, outputs))
            append_note(progress / f"{stem}-{engine.ranks.rank}.jsonl", note)
            notes.append(note)
    for note in engine.ranks.gather(notes):
        result.add(note)
    return result


class _Pooling(Selector):
    """Stands for all the selectors. They choose from one pool for each utterance, so only the pools are decoded."""

    reads_trust = True


def run_pooling(
    engine: Engine, subset: str, combiner: Combiner, label: str, progress: Path
) -> tuple[list[Pool], float]:
    """The pool of each row under the combiner of that label, and the seconds that they took."""
    dataset, stem = engine.subset(subset), digest(subset, "pools", label)
    earlier = _earlier_notes(engine, progress, stem)
    notes: list[dict[str, Any]] = []
    rest = np.setdiff1d(np.arange(len(dataset)), [row for note in earlier for row in note["rows"]]).astype(int)
    system, started = System(combiner, selector=_Pooling(), search="beam"), engine.now()
    for _, batch, _, pools in pool_batches(engine, SampledDataset(dataset, rest), system, f"Pooling {subset}", True):
        notes.append({"rows": batch.rows, "pools": list(map(_as_note, pools)), "seconds": engine.now() - started})
        append_note(progress / f"{stem}-{engine.ranks.rank}.jsonl", notes[-1])
        started = engine.now()
    notes = [*earlier, *engine.ranks.gather(notes)]
    by_row = {row: pool for note in notes for row, pool in zip(note["rows"], note["pools"], strict=True)}
    rule, is_translation = engine.rule(system), engine.corpus.reads == "text"
    pools = []
    for _, stored in sorted(by_row.items()):
        hypotheses = [ScoredText(**fields) for fields in stored["hypotheses"]]
        pools.append(as_pool(rule, hypotheses, stored["own_best"], is_translation, stored["trust"]))
    return pools, sum(note["seconds"] for note in notes)


def _as_note(pool: Pool) -> dict[str, object]:
    return {"hypotheses": list(map(asdict, pool.hypotheses)), "own_best": list(pool.own_best), "trust": pool.trust}


def _earlier_notes(engine: Engine, progress: Path, stem: str) -> list[dict[str, Any]]:
    """What a stopped pass noted. One rank reads the journals for all, so that all agree on what is left."""
    journals = sorted(progress.glob(f"{stem}-*.jsonl")) if engine.ranks.rank == 0 else []
    return engine.ranks.gather([note for journal in journals for note in read_notes(journal)])


@torch.no_grad()
def _count_right_members(engine: Engine, batch: Batch, targets: list[Tensor]) -> dict[str, Counter[str]]:
    patterns: Counter[str] = Counter()
    tokens: Counter[str] = Counter()
    for step in walk_profiles(batch.encoded, targets, engine.options.candidates):
        is_right = step.log_probs.argmax(2) == step.tokens
        patterns.update("".join(map(str, column)) for column in is_right.T.int().tolist())
        tokens.update(engine.spec.symbols[token] for token in step.tokens.tolist())
    return {"patterns": patterns, "tokens": tokens}
