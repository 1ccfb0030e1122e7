"""One decoding pass with many systems. It notes each batch as it ends, so that a stopped pass resumes."""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..combiners import Combiner
from ..data.sampled_dataset import SampledDataset
from ..engine.engine import Batch, Runner
from ..engine.results import System
from ..files import append_note, digest, read_notes
from ..fitting.collecting import targets_in_style
from ..search.reference import force
from ..search.selecting import SelectingGenerator
from ..selection import Pool
from .pools import Pooling, as_note, from_notes


@dataclass
class Pass:
    texts: dict[str, dict[int, str]]  # by system and row
    seconds: Counter[str] = field(default_factory=Counter)
    # Along the references: how often each pattern of right members ("101") and each token occurred.
    patterns: Counter[str] = field(default_factory=Counter)
    tokens: Counter[str] = field(default_factory=Counter)

    def add(self, note: dict[str, Any]) -> None:
        for system, texts in note["texts"].items():
            self.texts[system].update(zip(note["rows"], texts, strict=True))
        for name in ("seconds", "patterns", "tokens"):
            getattr(self, name).update(note.get(name, {}))

    def hypotheses(self) -> dict[str, list[str]]:
        return {system: [by_row[row] for row in sorted(by_row)] for system, by_row in self.texts.items()}


def run_pass(
    runner: Runner,
    subset: str,
    systems: Mapping[str, System],
    progress: Path,
    rows: np.ndarray | None = None,
    follow_references: bool = False,
) -> Pass:
    """`progress` is a folder that belongs to these members, flags and data."""
    dataset = runner.dataset(subset)
    rows = np.arange(len(dataset)) if rows is None else rows
    described = [(name, system.members) for name, system in systems.items()]
    stem = digest(subset, described, rows.tolist(), follow_references)
    result, done = Pass({name: {} for name in systems}), set()
    for note in _earlier_notes(runner, progress, stem):
        result.add(note)
        done.update(note["rows"])
    remaining = np.setdiff1d(rows, list(done))
    if not len(remaining) or not systems:
        return result

    title, notes = f"Decoding {subset} with {len(systems)} systems", []
    with runner.searching(systems) as generators:
        for batch in runner.batches(SampledDataset(dataset, remaining), title, shared=True):
            found, seconds = runner.find_texts(generators, batch)
            note = {"rows": batch.rows, "texts": found, "seconds": seconds}
            if follow_references:
                alone = [found[name] for name, system in systems.items() if len(system.members or ()) == 1]
                outputs = {row: texts for row, *texts in zip(batch.rows, *alone, strict=True)}
                note |= _count_right_members(runner, batch, targets_in_style(runner, dataset, batch, outputs))
            append_note(progress / f"{stem}-{runner.ranks.own}.jsonl", note)
            notes.append(note)
    for note in runner.ranks.gather(notes):
        result.add(note)
    return result


def run_pooling(
    runner: Runner, subset: str, combiner: Combiner, label: str, progress: Path
) -> tuple[list[Pool], float]:
    """The pool of each row under the combiner of that label, and the seconds that they took."""
    dataset, stem = runner.dataset(subset), digest(subset, "pools", label)
    earlier = _earlier_notes(runner, progress, stem)
    notes: list[dict[str, Any]] = []
    remaining = np.setdiff1d(np.arange(len(dataset)), [row for note in earlier for row in note["rows"]]).astype(int)
    with runner.searching({"": System(combiner, selector=Pooling())}) as generators:
        generator = generators[""]
        assert isinstance(generator, SelectingGenerator)
        for batch in runner.batches(SampledDataset(dataset, remaining), f"Pooling {subset}", shared=True):
            started = time.perf_counter() - batch.encoding_seconds
            pools = generator.pools(batch.encoded, runner.prefixes(generator, batch))[1]
            notes.append(
                {"rows": batch.rows, "pools": list(map(as_note, pools)), "seconds": time.perf_counter() - started}
            )
            append_note(progress / f"{stem}-{runner.ranks.own}.jsonl", notes[-1])
    notes = [*earlier, *runner.ranks.gather(notes)]
    by_row = {row: pool for note in notes for row, pool in zip(note["rows"], note["pools"], strict=True)}
    return from_notes(by_row, generator, runner), sum(note["seconds"] for note in notes)


def _earlier_notes(runner: Runner, progress: Path, stem: str) -> list[dict[str, Any]]:
    """One rank reads the journals for all, so that all agree on what is left. Each then writes its own."""
    journals = sorted(progress.glob(f"{stem}-*.jsonl")) if runner.ranks.own == 0 else []
    return runner.ranks.gather([note for journal in journals for note in read_notes(journal)])


@torch.no_grad()
def _count_right_members(runner: Runner, batch: Batch, targets: list[Tensor]) -> dict[str, Counter[str]]:
    patterns: Counter[str] = Counter()
    tokens: Counter[str] = Counter()
    for step in force(runner.start_profile(batch), targets):
        is_right = step.log_probs.argmax(2) == step.tokens
        patterns.update("".join(map(str, column)) for column in is_right.T.int().tolist())
        tokens.update(runner.lineup.symbols[token] for token in step.tokens.tolist())
    return {"patterns": patterns, "tokens": tokens}
