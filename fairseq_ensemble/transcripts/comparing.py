"""The comparison of files, step by step."""

import hashlib
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..analysis.alignment import NIST_COSTS, UNIT_COSTS, first_reading
from ..analysis.comparison import MBR, ORACLE, ROVER, ROVER_PLUS, Comparison, Kind, Selection, SubsetResults
from ..analysis.metrics import choose_bleu_tokenizer, metrics_for
from ..analysis.normalizers import Normalizer, build_normalizer, with_equivalents
from ..analysis.references import SPEAKER, References
from ..comparison.differences import differences_of
from ..comparison.report.folder import open_report_folder, write_report
from ..comparison.scoring import ScoredSubset
from ..data.tables import read_equivalents
from ..support.errors import EnsembleError
from ..support.files import checksum_of
from ..support.naming import name_members, read_names
from .combining import by_agreement, time_words, vote
from .entries import Entry, Transcripts
from .joining import around_one_recording, as_references, column_from, join_systems, recordings_in, with_more_references
from .nist import in_common_units, name_channels
from .options import FileOptions
from .reading import read_transcripts

_COMBINED, _SUSPECT_WER = (ROVER, ROVER_PLUS, MBR), 80


class FileComparison:
    """Its files are read and checked when it is built."""

    def __init__(self, options: FileOptions, output: Path, force: bool) -> None:
        self._options, self._output = options, output
        read = partial(read_transcripts, is_speech=options.counts_errors)
        truths = [read(name, holds_references=True) for name in options.references]
        self._known = {entry.id for entry in truths[0].entries if entry.id}
        self._known |= set(name_channels(entry.channel for entry in truths[0].entries if entry.channel).values())
        files = [read(name, known_ids=self._known) for name in options.hypotheses]
        self._inputs, self._subset = [*truths, *files], "+".join(_short_names(truths, by_stem=True))[:100]
        self._is_nist = (options.count_as or truths[0].format) in ("sclite", "stm", "trn") and options.counts_errors
        if not options.counts_errors and any(entry.lattice for file in self._inputs for entry in file.entries):
            raise EnsembleError(f"Alternatives count only in WER and CER, and the metric is {options.metric}.")
        self._members, self._renamed = read_names(options.names, _short_names(files), [*_COMBINED, ORACLE])

        first, *rest = around_one_recording(self._inputs)
        truth, rest = in_common_units(first, rest)
        listed = self._with_details(with_more_references(as_references(truth), truth, rest[: len(truths) - 1]), truth)
        self._references, entries, self._notes = join_systems(truth, listed, rest[len(truths) - 1 :], options.unmatched)
        self._entries = dict(zip(self._members, entries, strict=True))
        self._files = dict(zip(self._members, files, strict=True))
        self._normalize = self._build_normalizer()
        if not any(map(self._normalize, self._references.texts)):
            raise EnsembleError(f"{truth.path} has no words to score against.")
        paths = [path for file in self._inputs for path in file.files]
        self._folder = open_report_folder(output, [self._subset], force, [*paths, *map(Path, self._lists)])

    @property
    def _lists(self) -> list[str]:
        return [os.fspath(self._options.equivalents)] if self._options.equivalents else []

    def _with_details(self, references: References, truth: Transcripts) -> References:
        """Adds what `--speakers`, `--sources` and `--audio` give."""
        options = self._options
        if options.speakers is not None:
            name = os.fspath(options.speakers)
            self._inputs.append(file := read_transcripts(name if name.startswith("lines:") else f"kaldi:{name}"))
            references.columns[SPEAKER] = column_from(truth, file, "speaker")
        if options.sources is not None:
            self._inputs.append(
                file := read_transcripts(os.fspath(options.sources), True, self._known, is_speech=False)
            )
            references.sources = column_from(truth, file, "source", may_be_empty=True)
        if options.audio is not None:
            references.audio = recordings_in(os.fspath(options.audio), truth)
        return references

    def _build_normalizer(self) -> Normalizer:
        setups = build_normalizer(self._options.normalizer)
        normalize = (lambda text: setups(text).lower()) if self._is_nist else setups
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
            seconds |= dict.fromkeys(_COMBINED, total) | {
                system: total - seconds[name] for name, system in without.items()
            }
        winner = scored.best_of(_COMBINED if len(self._members) > 1 else self._members)
        test = scored.results(kinds, winner, seconds, *scored.word_diversity(self._members))
        comparison = Comparison(
            metric_name=options.metric,
            members=dict(zip(self._members, (str(file.path) for file in self._files.values()), strict=True)),
            beam=0,
            fit_subset="",
            fit_scores={},
            recommendation=None,
            selection=Selection(without=without),
            tests=[test],
            notes=[*self._notes, *self._warnings(test)],
            normalizer=options.normalizer,
            identities={name: f"SHA-256 {_checksum(file)[:12]}" for name, file in self._files.items()},
            signatures={
                name: signature for name, metric in scored.metrics.items() if (signature := metric.signature())
            },
            winner=winner,
            counted_as="sclite" if self._is_nist else "jiwer",
            command=options.command(self._output),
            checksums={str(file.path): _checksum(file) for file in self._inputs}
            | {name: checksum_of(Path(name)) for name in self._lists},
            names=self._renamed,
        )
        times = partial(_starts_of, [self._entries[name] for name in scored.members])
        differences = {test.subset: differences_of(scored, test, winner, self._output, times)}
        paths = [*(str(file.path) for file in self._inputs), *options.paths]
        write_report(self._folder, comparison, differences, scored.hypothesis_files(), paths, self._references.audio)
        return comparison

    def _score_members(self) -> ScoredSubset:
        options, references = self._options, self._references
        tokenizer = choose_bleu_tokenizer(options.bleu_tokenizer, references=references.texts)
        known, names = metrics_for(tokenizer), ("wer", "cer") if options.counts_errors else ("bleu", "chrf")
        if not options.counts_errors:
            self._notes.append(f"BLEU uses sacreBLEU's {tokenizer} tokeniser.")
        elif options.metric == "wer" and tokenizer != "13a":
            self._notes.append(
                "The references' script has no spaces between words, so --metric cer may suit it better."
            )
        if self._is_nist:
            self._notes.append("Errors are counted as sclite counts them. For jiwer's way, give --count-as jiwer.")
        if (count := len(options.references)) > 1:
            how = "Each text is scored against the nearest of" if options.counts_errors else "The scores use all"
            self._notes.append(f"{how} {count} references.")
        costs, metrics = NIST_COSTS if self._is_nist else UNIT_COSTS, {name: known[name] for name in names}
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
            scored.add(system, voted := left_out[scored.members.index(name)], normalized=voted)
        return without

    def _warnings(self, test: SubsetResults) -> list[str]:
        warnings = []
        if len(self._members) == 2:
            warnings.append("With two systems every vote is a tie, so only confidences can tell which is right.")
        if suspect := [
            name for name in self._members if test.row(name).scores.get(self._options.metric, 0) > _SUSPECT_WER
        ]:
            warnings += self._options.counts_errors * [
                f"{', '.join(suspect)}: nearly everything is wrong. If case or punctuation differ, give --normalizer. "
                "If a file has no ids, check that its lines are in the references' order."
            ]
        return warnings


def _short_names(files: Sequence[Transcripts], by_stem: bool = False) -> list[str]:
    """Columns of one file go by their own names."""
    if all(file.column for file in files) and len({file.column for file in files}) == len(files) > 1:
        return [str(file.column) for file in files]
    if by_stem and len(files) == 1:
        return [files[0].path.absolute().stem]
    return name_members([str(file.path) for file in files], taken=[*_COMBINED, ORACLE])


def _checksum(file: Transcripts) -> str:
    checksums = list(map(checksum_of, file.files))
    return checksums[0] if file.format != "folder" else hashlib.sha256("".join(checksums).encode()).hexdigest()


def _starts_of(entries: Sequence[Sequence[Entry]], row: int, words: list[str]) -> list[float]:
    """When a row's reference words were said, by the system that times the most."""
    return [word.start for word in time_words(words, max((some[row].timed for some in entries), key=len))]
