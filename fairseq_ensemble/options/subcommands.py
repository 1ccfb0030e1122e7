"""The arguments of each subcommand of `fairseq-ensemble`, apart from the options that it shares with Python."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from .commands import CompareOptions
from .declaration import NAME, NUMBER, PATH, PATHS, STRINGS, SWITCH, WHOLE, OptionSet, option

SUBCOMMANDS = (
    *("demo", "prepare", "train", "compare", "fit", "transcribe", "align", "translate", "explain", "decode", "label"),
    *("average", "boost", "combiners", "user-dir"),
)
DEFAULT_VOCABULARY_TYPES = {"an4": "word", "librispeech": "unigram", "table": "char"}
_VOCABULARY_TYPES = ("word", "char", "unigram", "bpe")

# Every subcommand that takes a class below has its flags, unless a field names fewer.
_flag = partial(option, commands=SUBCOMMANDS)
_positional = partial(_flag, positional=True)
_required = partial(_flag, required=True)


# fmt: off
@dataclass(frozen=True)
class Arguments(OptionSet):
    """A parsed command line, with the flags that many subcommands share."""

    default_ensemble: ClassVar[str | None] = None  # loaded if no flag names any members

    command: str = ""
    typed: Mapping[str, Any] = field(default_factory=dict)  # all that was typed, unchecked, by option name
    unknown_flags: Sequence[str] = ()  # only `train` accepts any

    fit_subset: str | None = _flag(
        NAME, None, "held-out data (default: dev for speech, valid for text)", commands={"fit", "compare"})
    force: bool = _flag(
        SWITCH, False, "replace files that were edited, or written by others",
        commands={*SUBCOMMANDS} - {"train", "combiners", "user-dir"})
    verbose: bool = _flag(SWITCH, False, "also name engines, kernels and revisions")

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

    format: str | None = _flag(
        NAME, None, "one or more of text, json, srt, vtt, ctm, html (default: text, which prints FILE<tab>TEXT; "
        "for align, json)", metavar="A,B")
    output_dir: Path | None = _flag(PATH, None, "files for each input; a stopped run resumes", metavar="DIR")


@dataclass(frozen=True)
class DemoArguments(Arguments):
    """Those of `demo`."""

    an4: Path | None = _flag(PATH, None, "use the real dev and test sets of this copy of AN4", metavar="DIR")
    output: Path = _flag(PATH, Path("demo-report"), "the report's folder", metavar="DIR")


@dataclass(frozen=True)
class PrepareArguments(Arguments):
    """Those of `prepare`."""

    corpus: str = _positional(
        NAME, None, "the layout of SOURCE", metavar="LAYOUT", choices=tuple(DEFAULT_VOCABULARY_TYPES))
    source: Path = _positional(PATH, None, "the corpus folder or the table; audio stays in place", metavar="SOURCE")
    data: Path = _positional(PATH, None, "the folder to write", metavar="DATA")
    vocab_type: str | None = _flag(
        NAME, None, "by default word for an4, unigram for librispeech and char for table; pretrained members need none",
        choices=(*_VOCABULARY_TYPES, "none"), exclusive_group="vocabulary")
    sentencepiece_model: Path | None = _flag(PATH, None, "use this model's vocabulary", exclusive_group="vocabulary")
    vocab_size: int = _flag(WHOLE, 10_000, "the most tokens")
    subsets: str | None = _flag(NAME, None, "librispeech: only these (default: all that are there)", metavar="A,B")
    test_speakers: str | None = _flag(NAME, None, "table: the test set's speakers, or how many", metavar="A,B|N")
    jobs: int | None = _flag(WHOLE, None, "files to check at once (default: by the number of cores)")


@dataclass(frozen=True)
class TrainArguments(Arguments):
    """Those of `train`."""

    data: Path = _positional(PATH, None, "from prepare, label or fairseq-preprocess", metavar="DATA")
    save_dir: Path = _required(PATH, None, "a stopped run resumes here", metavar="DIR")
    preset: str = _flag(NAME, "tiny", "the size, to suit a CPU or a GPU", choices=("tiny", "base"))
    features: str | None = _flag(
        NAME, None, "speech: train a member on each, as in mel,mfcc,gammatone", metavar="A,B", exclusive_group="count")
    members: int | None = _flag(
        WHOLE, None, "train this many, which differ as --vary says", at_least=1, exclusive_group="count")
    vary: str = _flag(
        NAME, "seed", "the seed alone, or also the rows, or for speech the feature's bins",
        choices=("seed", "bagging", "subspace"))
    dry_run: bool = _flag(SWITCH, False, "print the calls, and train nothing")


@dataclass(frozen=True)
class CompareArguments(Arguments):
    """Those of `compare`."""

    data: str | None = _positional(NAME, None, "the data folder", metavar="DATA", nargs="?")
    gen_subset: str = _flag(NAME, "test", "test sets, with commas between", metavar="A,B")
    output: Path = _flag(PATH, Path("report"), "the report's folder; a stopped run resumes", metavar="DIR")
    names: Sequence[str] | None = CompareOptions.reuse("names", commands={"compare"}, group="options")


@dataclass(frozen=True)
class FitArguments(_DataArguments):
    """Those of `fit`."""

    objective: str | None = _flag(
        NAME, None, "wer sweeps the weights and the search's settings for the fewest errors, and writes an ensemble "
        "file", choices=("likelihood", "wer"))
    output: Path = _required(PATH, None, "the state file; for several combiners, a folder")


@dataclass(frozen=True)
class TranscribeArguments(TranscriptArguments):
    """Those of `transcribe`."""

    inputs: Sequence[str] = _positional(
        STRINGS, None, "files, folders to search, or - for standard input", metavar="AUDIO", nargs="+")
    json: bool = _flag(SWITCH, False, "the same as --format json, with times and confidence")


@dataclass(frozen=True)
class AlignArguments(TranscriptArguments):
    """Those of `align`."""

    audio: str = _positional(NAME, None, "a file, a folder to search, or - for standard input", metavar="AUDIO")
    transcript: Path = _positional(
        PATH, None, "text, captions or any output of ours; or a folder of them", metavar="TRANSCRIPT")
    keep_heard: bool = _flag(
        SWITCH, False, "keep the heard words that the text lacks, as alternatives and in the page's sound")


@dataclass(frozen=True)
class TranslateArguments(Arguments):
    """Those of `translate`."""

    inputs: Sequence[str] = _positional(STRINGS, ("-",), "files, or - for standard input", metavar="FILE", nargs="*")
    output: Path | None = _flag(PATH, None, "write this file when all is done, and print nothing")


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
    reference: str | None = _flag(
        NAME, None, "the true text or its file, to mark choices right or wrong", metavar="TEXT")
    all: bool = _flag(SWITCH, False, "also show the steps on which the members agree")
    output: Path | None = _flag(PATH, None, "write every step as JSON")
    figure: Path | None = _flag(PATH, None, "draw the decision profile, as .pdf, .svg or .png")


@dataclass(frozen=True)
class DecodeArguments(_DataArguments):
    """Those of `decode`."""

    output: Path = _required(PATH, None, "JSON lines: id, reference and text")


@dataclass(frozen=True)
class LabelArguments(Arguments):
    """Those of `label`."""

    inputs: Sequence[str] = _positional(
        STRINGS, None, "audio files and folders, or files of sentences", metavar="INPUT", nargs="+")
    output: Path = _required(PATH, None, "a stopped run resumes here", metavar="DIR")
    min_agreement: float = _flag(
        NUMBER, 0.95, "keep a label if the members alone write this share of its words", metavar="SHARE",
        at_least=0, at_most=1)
    num_shards: int = _flag(WHOLE, 1, "split the work among N commands")
    shard_id: int = _flag(WHOLE, 0, "which of them this is, from 0", metavar="I")
    vocab_type: str = _flag(NAME, "unigram", "the student's tokens", choices=_VOCABULARY_TYPES)
    vocab_size: int = PrepareArguments.reuse("vocab_size", default=1000)


@dataclass(frozen=True)
class AverageArguments(Arguments):
    """Those of `average`."""

    inputs: Sequence[Path] = _positional(
        PATHS, None, "files, or with --last one folder", metavar="CHECKPOINT", nargs="+")
    last: int | None = _flag(WHOLE, None, "take the folder's last N numbered checkpoints", at_least=1)
    output: Path = _required(PATH, None, "the checkpoint to write")
    strip: bool = _flag(SWITCH, False, "half precision, with no optimiser state or local paths")
    joint_ctc_weight: float | None = _flag(NUMBER, None, "store this decoding share of the CTC head", metavar="W")


@dataclass(frozen=True)
class BoostArguments(_DataArguments):
    """Those of `boost`."""

    train_subset: str = _flag(NAME, "train", "the subset that the member was trained on")
    boosting_weights: Path | None = _flag(PATH, None, "the file that this member was trained with")
    output: Path = _required(PATH, None, "the file to train the next member with")
