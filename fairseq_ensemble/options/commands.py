"""The options of what is done with an ensemble: transcribing, fitting and comparing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from ..support.errors import EnsembleError
from .declaration import ANYTHING, FILE, NAME, NAMES, NUMBER, NUMBER_LIST, STRINGS, SWITCH, WHOLE, OptionSet, option

if TYPE_CHECKING:
    from ..combiners import Combiner

CHANNEL_MODES = ("auto", "mix", "separate")

_recording = partial(option, commands={"transcribe", "label", "explain", "align"}, group="recordings")
_subtitles = partial(option, commands={"transcribe", "align"}, group="subtitles")
_fitting = partial(option, group="fitting")
_comparing = partial(option, commands={"compare"}, group="comparing")
_files = partial(option, commands={"compare"}, group="files in place of DATA and members")


# fmt: off
@dataclass(frozen=True)
class TranscribeOptions(OptionSet):
    """The keywords of `Ensemble.transcribe` and `Ensemble.stream`."""

    track: int | None = _recording(
        WHOLE, None, "the sound track, from 1 (default: the file's own, if it has speech)", at_least=1)
    channels: str = _recording(
        NAME._replace(parse=str), "auto",
        "auto (apart if their speech differs), mix, separate or a number")
    max_seconds: float | None = _recording(
        NUMBER, None, "the longest chunk (default: as suits the members)", at_least=1)
    vad: bool = _recording(
        SWITCH, True, "take everything for speech, and cut where it is quietest", flags=("--no-vad",))
    aligner: str = _recording(
        NAME, "auto", "for word times; auto takes a CTC head if there is one", commands={"transcribe", "align"},
        choices=("auto", "attention"))
    style: str = _recording(
        NAME, "verbatim", "clean leaves out fillers, stutters and false starts", commands={"transcribe"},
        choices=("verbatim", "clean"))
    words: bool = _recording(SWITCH, True, "rate and time each word", commands=())
    agreement: bool = _recording(SWITCH, False, "fill in each segment's `agreement`", commands=())
    playback: bool = _recording(SWITCH, False, "fill in the result's `playback`, for the review page", commands=())
    explain: bool = _recording(SWITCH, False, "fill in the result's `passages`, as `explain` does", commands=())

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.channels not in CHANNEL_MODES and not (self.channels.isdecimal() and int(self.channels) >= 1):
            raise EnsembleError(f"--channels is {', '.join(CHANNEL_MODES)} or a number from 1, not {self.channels!r}.")

    @property
    def chosen_sound(self) -> str:
        """The track and channel that were chosen, as in track2-channel1. It is empty for all of the usual track."""
        channel = None if self.channels in CHANNEL_MODES else int(self.channels)
        return "-".join(f"{noun}{number}" for noun, number in (("track", self.track), ("channel", channel)) if number)


@dataclass(frozen=True)
class SubtitleOptions(OptionSet):
    """How much one subtitle may hold."""

    subtitle_width: int = _subtitles(WHOLE, 42, "the most columns in each of its two lines", at_least=16)
    subtitle_seconds: float = _subtitles(NUMBER, 7.0, "the longest that it is shown", at_least=1)


@dataclass(frozen=True)
class FitOptions(OptionSet):
    """The keywords of `Ensemble.fit` and its like."""

    max_fit_tokens: int = _fitting(
        WHOLE, 100_000, "fit on a random sample of at most this many tokens", {"fit", "compare"}, at_least=1)
    damage: str | None = _fitting(
        NAME, None, "add a damaged copy of each recording: all, or some of noise,reverberation,telephone,codec",
        {"fit"})


@dataclass(frozen=True)
class CompareOptions(OptionSet):
    """The keywords of `Ensemble.compare`."""

    max_fit_tokens: int = FitOptions.reuse("max_fit_tokens")
    combiners: "str | Sequence[str | Combiner] | None" = _comparing(
        ANYTHING, None, "only these, each as name or name[key=value] (default: all)")
    selectors: str | Sequence[str] | None = _comparing(
        NAMES, None, "the same, or none (default: all, unless --combiners is given)")
    metric: str | None = _comparing(
        NAME, None, "what decides, by default wer or for text members bleu", choices=("wer", "cer", "bleu", "chrf"))
    select_members: bool = _comparing(
        SWITCH, True, "skip leave-one-out and forward selection", flags=("--no-member-selection",))
    noise: str | Sequence[float] | None = _comparing(
        ANYTHING, None, "also test in white noise at these decibels, as in 20,10,5,0")
    names: str | Sequence[str] | None = _comparing(
        NAMES, None, "a name for each member or file, and for any other row SYSTEM=NAME", commands=(),
        metavar="NAME", nargs="+")
    note: str | None = _comparing(NAME, None, "shown in the report", commands=())


@dataclass(frozen=True)
class FileInputOptions(OptionSet):
    """What `compare` and `compare_files` read, to compare any systems by files of their output."""

    references: Sequence[str] = _files(
        STRINGS, (), "tables, id and text, plain lines, JSON, TRN, STM, CTM, subtitles, or folders with a file for "
        "each recording; FILE:COLUMN names a column", metavar="FILE", nargs="+")
    hypotheses: Sequence[str] = _files(STRINGS, (), "the same, or fairseq-generate's log", metavar="FILE", nargs="+")
    speakers: str | None = _files(FILE, None, "each id's speaker, as in Kaldi's utt2spk")
    sources: str | None = _files(FILE, None, "what was translated, to show in the report")
    audio: str | None = _files(FILE, None, "the recordings, named by their ids, to play in the report", metavar="DIR")
    seconds: Sequence[float] | None = _files(
        NUMBER_LIST, None, "the time that each system took", metavar="S", nargs="+")
    count_as: str | None = _files(
        NAME, None, "how errors are counted, by default as sclite does for STM and TRN references", metavar="TOOL",
        choices=("jiwer", "sclite"))
    unmatched: str = _files(
        NAME, "refuse", "for ids that a file lacks", metavar="RULE", choices=("refuse", "empty", "skip"))
