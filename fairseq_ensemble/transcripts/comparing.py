"""The comparison of files, step by step."""

import math
import os
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np

from ..analysis.comparison import MBR, ORACLE, ROVER, Comparison, Kind, Selection
from ..analysis.error_rates import count_errors
from ..analysis.metrics import METRICS, choose_bleu_tokenizer, metrics_for
from ..analysis.normalizers import build_normalizer
from ..analysis.references import References
from ..comparison.clips import clips_of
from ..comparison.report.folder import open_report_folder, write_report
from ..comparison.scoring import ScoredSubset
from ..errors import EnsembleError
from ..files import checksum_of
from ..naming import name_members
from .joining import as_references, list_of, texts_by_row
from .reading import Transcripts, read_transcripts

PathLike = str | os.PathLike[str]
UNMATCHED = ("refuse", "empty", "skip")
_SUSPECT_WER = 80


def compare_files(
    references: PathLike,
    hypotheses: Sequence[PathLike],
    output: PathLike,
    *,
    names: Sequence[str] | None = None,
    speakers: PathLike | None = None,
    seconds: Sequence[float] | None = None,
    metric: str = "wer",
    normalizer: str = "none",
    bleu_tokenizer: str | None = None,
    unmatched: str = "refuse",
    force: bool = False,
) -> Comparison:
    """Compare systems by their files, and write the report. The options are `compare`'s flags."""
    metrics = metrics_for(choose_bleu_tokenizer(bleu_tokenizer, None))
    _check_options(len(hypotheses), names, seconds, metric, bleu_tokenizer, unmatched)
    metrics = {name: metrics[name] for name in (("wer", "cer") if metric in ("wer", "cer") else ("bleu", "chrf"))}
    truth = read_transcripts(os.fspath(references), holds_references=True)
    known = {entry.id for entry in truth.entries if entry.id}
    files = [read_transcripts(os.fspath(path), known_ids=known) for path in hypotheses]
    paths = [str(file.path) for file in files]
    inputs = [truth.path, *map(Path, paths), *([] if speakers is None else [Path(speakers)])]
    folder = open_report_folder(Path(output), [truth.path.stem], force, inputs)
    members = list(names or name_members(paths, taken=[ROVER, MBR, ORACLE]))
    listed = as_references(truth, None if speakers is None else os.fspath(speakers))
    test_set, texts, notes = _join(truth, listed, files, unmatched)
    normalize = build_normalizer(normalizer)
    if not any(map(normalize, test_set.texts)):
        raise EnsembleError(f"{truth.path} has no words to score against.")

    texts_of = dict(zip(members, texts, strict=True))
    scored = ScoredSubset(truth.path.stem, test_set, texts_of, members, metrics, normalize)
    scored.add(MBR, _nearest_to_the_others([scored.scored[name] for name in members], metric))
    without = {name: f"{ROVER} without {name}" for name in members if len(members) > 2}
    times = dict(zip(members, seconds or (), strict=False))
    for name, system in without.items():
        scored.add(system, scored.vote([other for other in members if other != name]))
    if seconds:
        times |= dict.fromkeys((ROVER, MBR), sum(seconds))
        times |= {system: sum(seconds) - times[name] for name, system in without.items()}
    kinds: dict[str, Kind] = dict.fromkeys(members, "member")
    kinds.update(dict.fromkeys((ROVER, MBR, ORACLE), "baseline"))
    kinds.update(dict.fromkeys(without.values(), "selection"))
    test = scored.results(kinds, metric, ROVER, times, *scored.word_diversity(members))
    if len(members) == 2:
        notes.append(f"With two systems every vote is a tie, so ROVER is {members[0]}, the first.")
    if suspect := [name for name in members if test.row(name).scores.get("wer", 0) > _SUSPECT_WER]:
        notes.append(
            f"{', '.join(suspect)}: nearly every word is wrong. If case or punctuation differ, give --normalizer. If a "
            "file has no ids, check that its lines are in the references' order."
        )
    path_of = dict(zip(members, paths, strict=True))
    comparison = Comparison(
        metric_name=metric,
        members=path_of,
        beam=0,
        fit_subset="",
        fit_scores={},
        recommendation=None,
        selection=Selection(without=without),
        tests=[test],
        notes=notes,
        normalizer=normalizer,
        identities={name: f"SHA-256 {checksum_of(Path(path))[:12]}" for name, path in path_of.items()},
        signatures={name: signature for name, scorer in metrics.items() if (signature := scorer.signature())},
    )
    write_report(folder, comparison, clips_of(test, test_set), scored.hypothesis_files())
    return comparison


def _check_options(
    systems: int,
    names: Sequence[str] | None,
    seconds: Sequence[float] | None,
    metric: str,
    tokenizer: str | None,
    unmatched: str,
) -> None:
    if systems < 2:
        raise EnsembleError("A comparison needs at least two files in --hypotheses.")
    if metric not in METRICS:
        raise EnsembleError(f"Unknown metric '{metric}'. Choose from: {', '.join(METRICS)}.")
    if tokenizer and metric in ("wer", "cer"):
        raise EnsembleError("--bleu-tokenizer would have no effect. Give --metric bleu.")
    if unmatched not in UNMATCHED:
        raise EnsembleError(f"--unmatched is one of {', '.join(UNMATCHED)}, not '{unmatched}'.")
    if names is not None and not len(names) == len(set(names) - {"", ROVER, MBR, ORACLE}) == systems:
        raise EnsembleError(f"--names needs {systems} different names, other than {ROVER}, {MBR} and {ORACLE}.")
    if seconds is not None and (len(seconds) != systems or not all(0 < taken < math.inf for taken in seconds)):
        raise EnsembleError(f"--seconds needs {systems} numbers above 0, one for each file.")


def _join(
    truth: Transcripts, references: References, files: Sequence[Transcripts], unmatched: str
) -> tuple[References, list[list[str]], list[str]]:
    """The rows to score, each system's texts for them, and notes on what did not match."""
    by_row, notes, kept = [], [], set(range(len(references.ids)))
    for file in files:
        texts, extra = texts_by_row(truth, file)
        missing = [name for row, name in enumerate(references.ids) if row not in texts]
        faults = [f"lacks {list_of(missing)}"] if missing else []
        if extra:
            faults.append(f"has {list_of(extra)}, which the references lack")
        if faults:
            notes.append(f"{file.path} {', and '.join(faults)}.")
        if faults and (unmatched == "refuse" or not texts):
            remedy = "Give --unmatched empty to score what is missing as empty, or --unmatched skip to leave it out."
            raise EnsembleError(f"{notes[-1]} {remedy if texts else 'No id matches.'}")
        by_row.append(texts)
        if unmatched == "skip":
            kept &= texts.keys()
    if notes:
        is_filled = unmatched == "empty"
        notes.append("Missing outputs count as empty." if is_filled else "Only what every file has is scored.")
    rows = sorted(kept)
    return references.only(rows), [[texts.get(row, "") for row in rows] for texts in by_row], notes


def _nearest_to_the_others(by_system: Sequence[list[str]], metric: str) -> list[str]:
    """Minimum Bayes risk, with every system equally likely: by word errors, or for translation by chrF."""
    risks, chrf = np.zeros((len(by_system), len(by_system[0]))), METRICS["chrf"]
    for first, second in combinations(range(len(by_system)), 2):
        if metric in ("wer", "cer"):
            risks[[first, second]] += count_errors(by_system[first], by_system[second], metric == "cer").errors
        else:
            for system, other in ((first, second), (second, first)):
                risks[system] -= chrf.from_totals(chrf.statistics(by_system[other], by_system[system]))
    return [by_system[system][row] for row, system in enumerate(risks.argmin(0))]
