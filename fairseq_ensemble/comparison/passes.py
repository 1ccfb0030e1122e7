"""Decoding a subset with many systems, clean or in noise. A journal of batches lets a stopped pass resume."""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..analysis.comparison import Robustness
from ..analysis.diversity import Diversity, measure_diversity
from ..analysis.metrics import Metric
from ..analysis.references import References
from ..combiners import Combiner
from ..data.damage import with_white_noise
from ..data.datasets import SampledDataset
from ..engine.decoding import find_texts
from ..engine.engine import Batch, Engine
from ..engine.results import System
from ..fitting.collecting import pool_batches, targets_in_style
from ..search.beam.scoring import walk_profiles
from ..search.beam.selecting import as_pool
from ..selection import Pool, ScoredText, Selector
from ..support.errors import EnsembleError
from ..support.files import append_to_journal, digest, read_journal

logger = logging.getLogger(__name__)


@dataclass
class Pass:
    """What some systems wrote for a subset, and the time that they took."""

    texts: dict[str, dict[int, str]]  # by system and row
    seconds: Counter[str] = field(default_factory=Counter)
    # Under teacher forcing: how often each pattern of right members ("101") and each token occurred.
    patterns: Counter[str] = field(default_factory=Counter)
    tokens: Counter[str] = field(default_factory=Counter)

    def add(self, note: dict[str, Any]) -> None:
        """Adds one batch, as the journal holds it."""
        for system, texts in note["texts"].items():
            self.texts[system].update(zip(note["rows"], texts, strict=True))
        for name in ("seconds", "patterns", "tokens"):
            getattr(self, name).update(note.get(name, {}))

    def hypotheses(self) -> dict[str, list[str]]:
        """Each system's texts, in the order of the rows."""
        return {system: [by_row[row] for row in sorted(by_row)] for system, by_row in self.texts.items()}

    def diversity(self) -> Diversity:
        """How the members' errors differ under teacher forcing."""
        patterns, counts = zip(*self.patterns.items(), strict=True)
        return measure_diversity(np.array([[digit == "1" for digit in pattern] for pattern in patterns]).T, counts)


def run_pass(
    engine: Engine,
    subset: str,
    systems: Mapping[str, System],
    progress: Path,
    rows: np.ndarray | None = None,
    teacher_forcing: bool = False,
) -> Pass:
    """Decodes a subset, or these rows of it. `progress` is a folder that belongs to these members, flags and data."""
    dataset = engine.subset(subset)
    rows = np.arange(len(dataset)) if rows is None else rows
    described = [(name, system.members) for name, system in systems.items()]
    stem = digest(subset, described, rows.tolist(), teacher_forcing)
    result, done = Pass({name: {} for name in systems}), set()
    for note in _read_journals(engine, progress, stem):
        result.add(note)
        done.update(note["rows"])
    remaining = np.setdiff1d(rows, list(done))
    if not len(remaining) or not systems:
        return result

    title, notes = f"Decoding {subset} with {len(systems)} systems", []
    with engine.searching(*systems.values()) as setups:
        for batch in engine.batches(SampledDataset(dataset, remaining), title, shared=True):
            texts, seconds = find_texts(engine, dict(zip(systems, setups, strict=True)), batch)
            note = {"rows": batch.rows, "texts": texts, "seconds": seconds}
            if teacher_forcing:
                member_texts = [texts[name] for name, system in systems.items() if len(system.members or ()) == 1]
                outputs = {row: texts for row, *texts in zip(batch.rows, *member_texts, strict=True)}
                note |= _count_right_members(engine, batch, targets_in_style(engine, dataset, batch, outputs))
            append_to_journal(progress / f"{stem}-{engine.ranks.rank}.jsonl", note)
            notes.append(note)
    for note in engine.ranks.gather(notes):
        result.add(note)
    return result


class _Pooling(Selector):
    """A placeholder that asks for all that any selector reads, so that one pool of hypotheses serves them all."""

    reads_trust = True


def run_pooling(
    engine: Engine, subset: str, combiner: Combiner, label: str, progress: Path
) -> tuple[list[Pool], float]:
    """The pool of each row under the combiner of that label, and the seconds that they took."""
    dataset, stem = engine.subset(subset), digest(subset, "pools", label)
    earlier = _read_journals(engine, progress, stem)
    notes: list[dict[str, Any]] = []
    remaining = np.setdiff1d(np.arange(len(dataset)), [row for note in earlier for row in note["rows"]]).astype(int)
    system, started = System(combiner, selector=_Pooling(), search="beam"), engine.now()
    title = f"Pooling {subset}"
    for _, batch, _, pools in pool_batches(engine, SampledDataset(dataset, remaining), system, title, True):
        notes.append({"rows": batch.rows, "pools": list(map(_as_note, pools)), "seconds": engine.now() - started})
        append_to_journal(progress / f"{stem}-{engine.ranks.rank}.jsonl", notes[-1])
        started = engine.now()
    notes = [*earlier, *engine.ranks.gather(notes)]
    by_row = {row: pool for note in notes for row, pool in zip(note["rows"], note["pools"], strict=True)}
    setup, is_translation = engine.setup(system), engine.corpus.reads == "text"
    pools = []
    for _, stored in sorted(by_row.items()):
        hypotheses = [ScoredText(**fields) for fields in stored["hypotheses"]]
        pools.append(as_pool(setup, hypotheses, stored["own_best"], is_translation, stored["trust"]))
    return pools, sum(note["seconds"] for note in notes)


def _as_note(pool: Pool) -> dict[str, object]:
    return {"hypotheses": list(map(asdict, pool.hypotheses)), "own_best": list(pool.own_best), "trust": pool.trust}


def _read_journals(engine: Engine, progress: Path, stem: str) -> list[dict[str, Any]]:
    """The batches that a stopped pass finished. One rank reads the journals for all, so that they agree on the rest."""
    journals = sorted(progress.glob(f"{stem}-*.jsonl")) if engine.ranks.rank == 0 else []
    return engine.ranks.gather([note for journal in journals for note in read_journal(journal)])


@torch.no_grad()
def _count_right_members(engine: Engine, batch: Batch, targets: list[Tensor]) -> dict[str, Counter[str]]:
    patterns: Counter[str] = Counter()
    tokens: Counter[str] = Counter()
    for step in walk_profiles(batch.encoded, targets, engine.options.candidates):
        is_right = step.log_probs.argmax(2) == step.tokens
        patterns.update("".join(map(str, column)) for column in is_right.T.int().tolist())
        tokens.update(engine.spec.symbols[token] for token in step.tokens.tolist())
    return {"patterns": patterns, "tokens": tokens}


def references_of(engine: Engine, subset: str) -> References:
    """A subset's true texts, with their ids, other columns and recordings."""
    dataset = engine.subset(subset)
    return References(
        *engine.corpus.references(dataset), *engine.corpus.details(dataset), engine.corpus.source_texts(dataset)
    )


def parse_levels(levels: str | Sequence[float]) -> list[float]:
    """The signal-to-noise ratios of `--noise`, with the quietest noise first."""
    try:
        decibels = sorted(set(map(float, levels.split(",") if isinstance(levels, str) else levels)), reverse=True)
    except ValueError:
        decibels = []
    if not decibels or not all(math.isfinite(level) and abs(level) <= 100 for level in decibels):
        raise EnsembleError(f"--noise takes levels from -100 to 100 decibels, as in 20,10,0, and not '{levels}'.")
    return decibels


@dataclass
class TestRun:
    """The systems and selectors that are compared on the test sets."""

    engine: Engine
    systems: Mapping[str, System]
    selectors: Mapping[str, Selector]
    pooling: str  # the system whose hypotheses the selectors choose from
    progress: Path

    def decode(self, subset: str, teacher_forcing: bool) -> Pass:
        """Decodes a subset with them all. `teacher_forcing` also counts where each member is right."""
        logger.info("decoding %s", subset)
        decoded = run_pass(self.engine, subset, self.systems, self.progress, teacher_forcing=teacher_forcing)
        if self.selectors:
            combiner = self.systems[self.pooling].combiner
            pools, seconds = run_pooling(self.engine, subset, combiner, self.pooling, self.progress)
            for label, selector in self.selectors.items():
                decoded.texts[label], decoded.seconds[label] = dict(enumerate(map(selector, pools))), seconds  # type: ignore[assignment]
        return decoded

    def in_noise(self, subset: str, decibels: list[float], metric: Metric, clean: Mapping[str, float]) -> Robustness:
        """Scores them all at each level of white noise, after their `clean` scores."""
        normalize = self.engine.spec.normalize
        scores = {system: [clean[system]] for system in (*self.systems, *self.selectors)}
        truth = list(map(normalize, references_of(self.engine, subset).texts))
        for level in decibels:
            damage = partial(with_white_noise, decibels=level)
            noisy = self.engine.corpus.add_damaged(f"{subset} at {level:g} dB", subset, [damage], keeps_originals=False)
            for system, texts in self.decode(noisy, teacher_forcing=False).hypotheses().items():
                scores[system].append(metric.score(metric.statistics(truth, list(map(normalize, texts)))))
        return Robustness(subset, decibels, scores)
