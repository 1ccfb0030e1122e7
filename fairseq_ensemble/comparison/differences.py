"""What the page needs to show where any systems differ. report/differences.js finds the passages."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ..analysis.alignment import Alignment, edits_between, first_reading
from ..analysis.comparison import SubsetResults
from ..text import split_words
from .clips import sounds_of
from .scoring import ScoredSubset

_MOST_ROWS, _MOST_TEXTS = 5000, 100_000  # so that the page opens at once
_WORDS_BETWEEN_TIMES = 4

Times = Callable[[int, list[str]], Sequence[float]]  # a row and its reference's words -> their starts, if known


def differences_of(
    scored: ScoredSubset, test: SubsetResults, featured: str, folder: Path, times: Times | None = None
) -> dict[str, object]:
    """The data of the page's viewer, for a report in `folder`. A large test set is sampled."""
    systems, references = [row.system for row in test.ranked_rows], scored.references
    row_of = {name: row for row, name in enumerate(references.ids)}
    examples = [row_of[example.id] for example in (*test.mended, *test.broken)]
    by_interest = list(dict.fromkeys([*examples, *np.random.default_rng(0).permutation(test.utterances).tolist()]))
    kept = by_interest[: min(_MOST_ROWS, _MOST_TEXTS // len(systems))]
    sounds, is_translation = sounds_of(references, kept, folder), not scored.metric.lower_is_better
    merits = {system: scored.metric.merits(scored.statistics(system)) for system in systems}

    rows = []
    for row in sorted(kept):
        texts = [scored.texts[name][row] if is_translation else scored.normalized[name][row] for name in systems]
        writers = dict(zip(texts, systems, strict=True))
        shown: dict[str, object] = {"id": references.ids[row], "sound": sounds.get(row)}
        shown["outputOf"] = list(map(list(writers).index, texts))
        if is_translation:
            accepted = references.accepted[row] if references.accepted else [references.texts[row]]
            shown["references"] = list(map(first_reading, accepted))
            shown["source"] = references.sources[row] if references.sources else ""
            shown["outputs"] = [[text, round(float(merits[name][row]), 2)] for text, name in writers.items()]
        else:
            split = split_words if scored.metric_name == "cer" else str.split
            shown["words"] = words = split(scored.truth[row])
            shown["outputs"] = [_changes(words, scored.edits[name].alignment(row), split) for name in writers.values()]
            starts = times(row, words) if times and row in sounds else ()
            shown["times"] = [round(start, 1) for start in starts[::_WORDS_BETWEEN_TIMES]]
        rows.append(shown)
    return {
        "systems": systems,
        "chosen": list(dict.fromkeys(map(systems.index, (test.best_member, featured)))),
        "metric": scored.metric.label if is_translation else None,
        "wordsBetweenTimes": _WORDS_BETWEEN_TIMES,
        "rows": rows,
    }


def _changes(words: list[str], found: Alignment, split: Callable[[str], list[str]]) -> list[tuple[int, str, str, bool]]:
    """How a text departs from the reference that is shown: the place there, the kind, the word, and if it is an error.

    A change is none where another reference or an alternative allows it.
    """
    true, written = (split(" ".join(side)) for side in found[:2])
    edits = found.edits if (true, written) == found[:2] else edits_between(true, written)
    errors = {(kind == "delete", to) for kind, _, to in edits}
    return [
        (at, kind, words[at] if kind == "delete" else written[to], (kind == "delete", to) in errors)
        for kind, at, to in (edits if true == words else edits_between(words, written))
    ]
