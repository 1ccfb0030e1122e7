"""The arguments of each subcommand of `fairseq-ensemble`, apart from the options that it shares with Python."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from .commands import CompareOptions
from .declaration import NAME, NUMBER, PATH, PATHS, STRINGS, SWITCH, WHOLE, Option, OptionSet, option
from .ensemble import Options

DEFAULT_VOCABULARY_TYPES = {"an4": "word", "librispeech": "unigram", "table": "char"}
DEFAULT_VOCABULARY_TYPES |= dict.fromkeys(("kaldi", "nemo", "lhotse", "audiofolder"), "char")
_VOCABULARY_TYPES = ("word", "char", "unigram", "bpe")

_WITH_OUTPUTS = {"demo", "prepare", "average", *Options.declared()["beam"].commands}  # and all that load members

_positional = partial(option, positional=True)
_required = partial(option, required=True)


# fmt: off
@dataclass(frozen=True)
class Arguments(OptionSet):
    """A parsed command line, with the flags that many subcommands share."""

    default_ensemble: ClassVar[str | None] = None  # loaded if no flag names any members

    command: str = ""
    typed: Mapping[str, Any] = field(default_factory=dict)  # all that was typed, unchecked, by option name
    unknown_flags: Sequence[str] = ()  # only `train` accepts any

    fit_subset: str | None = option(
        NAME, None, "held-out data (default: dev for speech, valid for text)", commands={"fit", "compare"})
    force: bool = option(
        SWITCH, False, "replace files that were edited, or written by others", _WITH_OUTPUTS)
    verbose: bool = option(SWITCH, False, "also name engines, kernels and revisions")

    @classmethod
    def declared_for(cls, command: str) -> dict[str, Option]:
        """Here a field that names no commands is for every one that takes its class."""
        return {name: item for name, item in cls.declared().items() if not item.commands or command in item.commands}

    def typed_for(self, options: type[OptionSet]) -> dict[str, Any]:
        """The typed values of those flags that the subcommand has from a set of options."""
        return {name: self.typed[name] for name in options.declared_for(self.command) if name in self.typed}


@dataclass(frozen=True)
class _DataArguments(Arguments):
    data: str = _positional(NAME, None, "the data folder", metavar="DATA")


@dataclass(frozen=True)
class TranscriptArguments(Arguments):
    """What `transcribe` and `align` share."""

    default_ensemble = "english"

    format: str | None = option(
        NAME, None, "one or more of text, json, srt, vtt, ctm, docx, html (default: text, which prints "
        "FILE<tab>TEXT; for align, json)", metavar="A,B")
    output_dir: Path | None = option(PATH, None, "files for each input; a stopped run resumes", metavar="DIR")


@dataclass(frozen=True)
class DemoArguments(Arguments):
    """Those of `demo`."""

    an4: Path | None = option(PATH, None, "use the real dev and test sets of this copy of AN4", metavar="DIR")
    output: Path = option(PATH, Path("demo-report"), "the report's folder", metavar="DIR")


@dataclass(frozen=True)
class PrepareArguments(Arguments):
    """Those of `prepare`."""

    corpus: str = _positional(
        NAME, None, "the layout of SOURCE", metavar="LAYOUT", choices=tuple(DEFAULT_VOCABULARY_TYPES))
    source: Path = _positional(PATH, None, "the corpus's folder or file; audio stays in place", metavar="SOURCE")
    data: Path = _positional(PATH, None, "the folder to write", metavar="DATA")
    vocab_type: str | None = option(
        NAME, None, "by default word for an4, unigram for librispeech and otherwise char; pretrained members need none",
        choices=(*_VOCABULARY_TYPES, "none"), exclusive_group="vocabulary")
    sentencepiece_model: Path | None = option(PATH, None, "use this model's vocabulary", exclusive_group="vocabulary")
    vocab_size: int = option(WHOLE, 10_000, "the most tokens")
    subsets: str | None = option(NAME, None, "only these (default: all); not for an4 or table", metavar="A,B")
    test_speakers: str | None = option(NAME, None, "table: the test set's speakers, or how many", metavar="A,B|N")
    jobs: int | None = option(WHOLE, None, "files to check at once (default: by the number of cores)")


@dataclass(frozen=True)
class TrainArguments(Arguments):
    """Those of `train`."""

    data: Path = _positional(PATH, None, "from prepare, label or fairseq-preprocess", metavar="DATA")
    save_dir: Path = _required(PATH, None, "a stopped run resumes here", metavar="DIR")
    preset: str = option(NAME, "tiny", "the size, to suit a CPU or a GPU", choices=("tiny", "base"))
    features: str | None = option(
        NAME, None, "speech: train a member on each, as in mel,mfcc,gammatone", metavar="A,B", exclusive_group="count")
    members: int | None = option(
        WHOLE, None, "train this many, which differ as --vary says", at_least=1, exclusive_group="count")
    vary: str = option(
        NAME, "seed", "the seed alone, or also the rows, or for speech the feature's bins",
        choices=("seed", "bagging", "subspace"))
    dry_run: bool = option(SWITCH, False, "print the calls, and train nothing")


@dataclass(frozen=True)
class CompareArguments(Arguments):
    """Those of `compare`."""

    data: str | None = _positional(NAME, None, "the data folder", metavar="DATA", nargs="?")
    gen_subset: str = option(NAME, "test", "test sets, with commas between", metavar="A,B")
    output: Path = option(PATH, Path("report"), "the report's folder; a stopped run resumes", metavar="DIR")
    names: Sequence[str] | None = CompareOptions.reuse("names", group="options")


@dataclass(frozen=True)
class FitArguments(_DataArguments):
    """Those of `fit`."""

    objective: str | None = option(
        NAME, None, "wer sweeps the weights and the search's settings for the fewest errors, and writes an ensemble "
        "file", choices=("likelihood", "wer"))
    output: Path = _required(PATH, None, "the state file; for several combiners, a folder")


@dataclass(frozen=True)
class TranscribeArguments(TranscriptArguments):
    """Those of `transcribe`."""

    inputs: Sequence[str] = _positional(
        STRINGS, None, "files, folders to search, or - for standard input", metavar="AUDIO", nargs="+")
    json: bool = option(SWITCH, False, "the same as --format json, with times and confidence")
    disputes: Path | None = option(PATH, None, "also write each dispute, with its scores, as JSON lines")


@dataclass(frozen=True)
class AlignArguments(TranscriptArguments):
    """Those of `align`."""

    audio: str = _positional(NAME, None, "a file, a folder to search, or - for standard input", metavar="AUDIO")
    transcript: Path = _positional(
        PATH, None, "text, captions or any output of ours; or a folder of them", metavar="TRANSCRIPT")
    keep_heard: bool = option(
        SWITCH, False, "keep the heard words that the text lacks, as alternatives and in the page's sound")


@dataclass(frozen=True)
class AdaptArguments(Arguments):
    """Those of `adapt`."""

    default_ensemble = "english"

    speech: Path = _positional(
        PATH, None, "a manifest, or a folder of recordings with or without their corrected texts", metavar="DATA")
    output: Path = _required(PATH, None, "for the adapter and ensemble.yaml; a stopped run resumes", metavar="DIR")
    transcripts: Path | None = option(PATH, None, "the texts, if they are not beside the recordings", metavar="DIR")
    member: str | None = option(NAME, None, "a part of the name of the one to adapt (default: the main CTC member)")


@dataclass(frozen=True)
class TranslateArguments(Arguments):
    """Those of `translate`."""

    inputs: Sequence[str] = _positional(STRINGS, ("-",), "files, or - for standard input", metavar="FILE", nargs="*")
    output: Path | None = option(PATH, None, "write this file when all is done, and print nothing")


@dataclass(frozen=True)
class ExplainArguments(Arguments):
    """Those of `explain`."""

    default_ensemble = "english"

    input: str | None = _positional(
        NAME, None, "a recording, or for text members a sentence", metavar="INPUT", nargs="?",
        required=True, exclusive_group="source")
    id: str | None = _required(
        NAME, None, "a row of --gen-subset in --data, whose reference is then used", metavar="ID",
        exclusive_group="source")
    reference: str | None = option(
        NAME, None, "the true text or its file, to mark choices right or wrong", metavar="TEXT")
    all: bool = option(SWITCH, False, "also show the steps on which the members agree")
    output: Path | None = option(PATH, None, "write every step as JSON")
    figure: Path | None = option(PATH, None, "draw the decision profile, as .pdf, .svg or .png")


@dataclass(frozen=True)
class DecodeArguments(_DataArguments):
    """Those of `decode`."""

    output: Path = _required(PATH, None, "JSON lines: id, reference and text")
    disputes: Path | None = option(PATH, None, "also write each dispute, with its scores and errors, as JSON lines")


@dataclass(frozen=True)
class LabelArguments(Arguments):
    """Those of `label`."""

    inputs: Sequence[str] = _positional(
        STRINGS, None, "audio files and folders, or files of sentences", metavar="INPUT", nargs="+")
    output: Path = _required(PATH, None, "a stopped run resumes here", metavar="DIR")
    min_agreement: float = option(
        NUMBER, 0.95, "keep a label if the members alone write this share of its words", metavar="SHARE",
        at_least=0, at_most=1)
    num_shards: int = option(WHOLE, 1, "split the work among N commands")
    shard_id: int = option(WHOLE, 0, "which of them this is, from 0", metavar="I")
    vocab_type: str = option(NAME, "unigram", "the student's tokens", choices=_VOCABULARY_TYPES)
    vocab_size: int = PrepareArguments.reuse("vocab_size", default=1000)


@dataclass(frozen=True)
class AverageArguments(Arguments):
    """Those of `average`."""

    inputs: Sequence[Path] = _positional(
        PATHS, None, "files, or with --last one folder", metavar="CHECKPOINT", nargs="+")
    last: int | None = option(WHOLE, None, "take the folder's last N numbered checkpoints", at_least=1)
    output: Path = _required(PATH, None, "the checkpoint to write")
    strip: bool = option(SWITCH, False, "half precision, with no optimiser state or local paths")
    joint_ctc_weight: float | None = option(NUMBER, None, "store this decoding share of the CTC head", metavar="W")


@dataclass(frozen=True)
class BoostArguments(_DataArguments):
    """Those of `boost`."""

    train_subset: str = option(NAME, "train", "the subset that the member was trained on")
    boosting_weights: Path | None = option(PATH, None, "the file that this member was trained with")
    output: Path = _required(PATH, None, "the file to train the next member with")
