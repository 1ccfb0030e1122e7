"""Comparing systems by their files: reading, scoring and combining them, and writing the report."""

import hashlib
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..analysis.alignment import NIST_COSTS, UNIT_COSTS, first_reading
from ..analysis.comparison import MBR, ORACLE, ROVER, ROVER_PLUS, Comparison, Kind, Selection, SubsetResults
from ..analysis.metrics import choose_bleu_tokenizer, metrics_for, signatures_of
from ..analysis.normalizers import Normalizer, build_normalizer, with_equivalents
from ..analysis.references import SPEAKER, References
from ..comparison.differences import differences_of
from ..comparison.report import open_report_folder, write_report
from ..comparison.scoring import ScoredSubset
from ..data.tables import read_equivalents
from ..support.errors import EnsembleError
from ..support.files import checksum_of
from ..support.naming import name_members, read_names
from . import joining
from .combining import by_agreement, vote
from .entries import Transcripts
from .nist import match_segmentation, name_channels
from .options import FileOptions
from .reading import read_transcripts

_COMBINED, _SUSPECT_WER = (ROVER, ROVER_PLUS, MBR), 80


class FileComparison:
    """A comparison of files, which are read and checked when it is built."""

    def __init__(self, options: FileOptions, output: Path, force: bool) -> None:
        self._options, self._output = options, output
        read = partial(read_transcripts, is_speech=options.counts_errors)
        reference_files = [read(name, holds_references=True) for name in options.references]
        first_entries = reference_files[0].entries
        channel_names = name_channels(entry.channel for entry in first_entries if entry.channel)
        self._known_ids = {entry.id for entry in first_entries if entry.id} | set(channel_names.values())
        files = [read(name, known_ids=self._known_ids) for name in options.hypotheses]
        self._inputs = [*reference_files, *files]
        self._subset = "+".join(_short_names(reference_files, by_stem=True))[:100]
        count_as = options.count_as or ("sclite" if reference_files[0].format in ("stm", "trn") else "jiwer")
        self._counts_as_sclite = count_as == "sclite" and options.counts_errors
        if not options.counts_errors and any(entry.lattice for file in self._inputs for entry in file.entries):
            raise EnsembleError(f"Alternatives count only in WER and CER, and the metric is {options.metric}.")
        self._members, self._renamed = read_names(options.names, _short_names(files), [*_COMBINED, ORACLE])

        first, *rest = joining.join_single_recording(self._inputs)
        truth, rest = match_segmentation(first, rest)
        more_references, systems = rest[: -len(files)], rest[-len(files) :]
        references = self._with_details(joining.as_references(truth, more_references), truth)
        self._references, entries, self._notes = joining.join_systems(truth, references, systems, options.unmatched)
        self._entries = dict(zip(self._members, entries, strict=True))
        self._files = dict(zip(self._members, files, strict=True))
        self._normalize = self._build_normalizer()
        if not any(map(self._normalize, self._references.texts)):
            raise EnsembleError(f"{truth.path} has no words to score against.")
        self._equivalents_files = [os.fspath(options.equivalents)] if options.equivalents else []
        paths = [*(path for file in self._inputs for path in file.files), *map(Path, self._equivalents_files)]
        self._folder = open_report_folder(output, [self._subset], force, paths)

    def _with_details(self, references: References, truth: Transcripts) -> References:
        """Adds what `--speakers`, `--sources` and `--audio` give."""
        options = self._options
        if options.speakers is not None:
            name = os.fspath(options.speakers)
            self._inputs.append(read_transcripts(name if name.startswith("lines:") else f"kaldi:{name}"))
            references.columns[SPEAKER] = joining.column_from(truth, self._inputs[-1], "speaker")
        if options.sources is not None:
            self._inputs.append(read_transcripts(os.fspath(options.sources), True, self._known_ids, is_speech=False))
            references.sources = joining.column_from(truth, self._inputs[-1], "source", may_be_empty=True)
        if options.audio is not None:
            references.audio = joining.recordings_in(os.fspath(options.audio), truth)
        return references

    def _build_normalizer(self) -> Normalizer:
        base = build_normalizer(self._options.normalizer)
        normalize = (lambda text: base(text).lower()) if self._counts_as_sclite else base
        return with_equivalents(normalize, read_equivalents(self._options.equivalents))

    def finish(self) -> Comparison:
        """Scores the systems and their combinations, and writes the report."""
        options, scored = self._options, self._score_members()
        kinds: dict[str, Kind] = dict.fromkeys(self._members, "member")
        seconds, without = dict(zip(self._members, options.seconds or (), strict=False)), {}
        if len(self._members) > 1:
            without = self._combine(scored)
            kinds.update(dict.fromkeys((*_COMBINED, ORACLE), "baseline"))
            kinds.update(dict.fromkeys(without.values(), "selection"))
        if total := sum(seconds.values()):
            seconds |= dict.fromkeys(_COMBINED, total)
            seconds |= {system: total - seconds[name] for name, system in without.items()}
        winner = scored.best_of(_COMBINED if len(self._members) > 1 else self._members)
        test = scored.results(kinds, winner, seconds, *scored.word_diversity(self._members))
        comparison = Comparison(
            metric_name=options.metric,
            members={name: str(file.path) for name, file in self._files.items()},
            beam=0,
            fit_subset="",
            fit_scores={},
            recommendation=None,
            selection=Selection(without=without),
            tests=[test],
            notes=[*self._notes, *self._warnings(test)],
            normalizer=options.normalizer,
            identities={name: f"SHA-256 {_checksum(file)[:12]}" for name, file in self._files.items()},
            signatures=signatures_of(scored.metrics),
            winner=winner,
            counted_as="sclite" if self._counts_as_sclite else "jiwer",
            command=options.command(self._output),
            checksums={str(file.path): _checksum(file) for file in self._inputs}
            | {name: checksum_of(Path(name)) for name in self._equivalents_files},
            names=self._renamed,
        )

        def word_starts(row: int, words: list[str]) -> list[float]:
            best_timed = max((self._entries[name][row] for name in scored.members), key=lambda entry: len(entry.timed))
            return [word.start for word in best_timed.time_words(words)]

        differences = {test.subset: differences_of(scored, test, winner, self._output, word_starts)}
        paths = [*(str(file.path) for file in self._inputs), *options.paths]
        write_report(self._folder, comparison, differences, scored.hypothesis_files(), paths, self._references.audio)
        return comparison

    def _score_members(self) -> ScoredSubset:
        options, references = self._options, self._references
        tokenizer = choose_bleu_tokenizer(options.bleu_tokenizer, references=references.texts)
        names = ("wer", "cer") if options.counts_errors else ("bleu", "chrf")
        metrics = {name: metric for name, metric in metrics_for(tokenizer).items() if name in names}
        if not options.counts_errors:
            self._notes.append(f"BLEU uses sacreBLEU's {tokenizer} tokeniser.")
        elif options.metric == "wer" and tokenizer != "13a":
            advice = "The references' script has no spaces between words, so --metric cer may suit it better."
            self._notes.append(advice)
        if self._counts_as_sclite:
            self._notes.append("Errors are counted as sclite counts them. For jiwer's way, give --count-as jiwer.")
        if (count := len(options.references)) > 1:
            how = "Each text is scored against the nearest of" if options.counts_errors else "The scores use all"
            self._notes.append(f"{how} {count} references.")
        costs = NIST_COSTS if self._counts_as_sclite else UNIT_COSTS
        scored = ScoredSubset(self._subset, references, self._members, metrics, options.metric, self._normalize, costs)
        for name, entries in self._entries.items():
            scored.add(name, [entry.transcript for entry in entries])
        return scored

    def _combine(self, scored: ScoredSubset) -> dict[str, str]:
        """Adds the combinations. Returns the name of the ROVER that leaves out each system."""
        texts = {name: list(map(first_reading, scored.normalized[name])) for name in self._members}
        scored.members, nearest = by_agreement(texts, self._options.metric)
        entries, by_characters = [self._entries[name] for name in scored.members], self._options.metric != "wer"
        plain, weighted, left_out = vote([texts[name] for name in scored.members], entries, by_characters)
        scored.add(ROVER, plain, normalized=plain)
        scored.add(ROVER_PLUS, weighted, normalized=weighted)
        scored.add_choice(MBR, nearest)
        scored.add_oracle()
        without = {name: f"{ROVER} without {name}" for name in self._members if len(self._members) > 2}
        for name, system in without.items():
            voted = left_out[scored.members.index(name)]
            scored.add(system, voted, normalized=voted)
        return without

    def _warnings(self, test: SubsetResults) -> list[str]:
        warnings = []
        if len(self._members) == 2:
            warnings.append("With two systems every vote is a tie, so only confidences can tell which is right.")
        suspect = [name for name in self._members if test.row(name).scores[self._options.metric] > _SUSPECT_WER]
        if suspect and self._options.counts_errors:
            warnings.append(
                f"{', '.join(suspect)}: nearly everything is wrong. If case or punctuation differ, give --normalizer. "
                "If a file has no ids, check that its lines are in the references' order."
            )
        return warnings


def _short_names(files: Sequence[Transcripts], by_stem: bool = False) -> list[str]:
    """A short name for each file. Columns of one file go by their own names."""
    if all(file.column for file in files) and len({file.column for file in files}) == len(files) > 1:
        return [str(file.column) for file in files]
    if by_stem and len(files) == 1:
        return [files[0].path.absolute().stem]
    return name_members([str(file.path) for file in files], taken=[*_COMBINED, ORACLE])


def _checksum(file: Transcripts) -> str:
    checksums = list(map(checksum_of, file.files))
    return checksums[0] if file.format != "folder" else hashlib.sha256("".join(checksums).encode()).hexdigest()
