"""The file and the channel that a command in Kaldi's wav.scp would read. The command is never run."""

import re

from ...support.errors import EnsembleError

_FILE = r""" +(?P<file>"[^"]+"|'[^']+'|[^ '"-][^ ]*|-)"""
# Only options that leave the speech as it is. Another sample rate does, since each member resamples to its own.
_FLAC = r"(?: +(?:-[cdsf]+|--(?:decode|stdout|silent|totally-silent|force)))*"
_SPH2PIPE = r"(?: +(?:-[pua]|-f *\w+|-c *[12]))*"
_SOX_FORMAT = r"-[qGDRs2]|-V\d?|(?:-e|--encoding) +(?:signed|float)[\w-]*|(?:-b *|--bits )(?:16|24|32)|-c *1"
_SOX_INPUT = rf"{_SOX_FORMAT}|(?:-t *|--type )\w+"  # a rate here would change the speed
_SOX_OUTPUT = rf"{_SOX_FORMAT}|(?:-t *|--type )(?:wav|wavpcm|flac)|(?:-r *|--rate )[\d.]+k?"
_SOX_EFFECT = r"remix +[1-9]\d*|channels +1|rate(?: +-[qlmhv])?(?: +[\d.]+k?)?|dither"
_PROGRAMS = (
    rf"flac{_FLAC}{_FILE}{_FLAC}",
    rf"sph2pipe{_SPH2PIPE}{_FILE}{_SPH2PIPE}",
    rf"sox(?: +(?:{_SOX_INPUT}))*{_FILE}(?: +(?:{_SOX_OUTPUT}))* +-(?: +(?:{_SOX_EFFECT}))*",
)
_CHANNEL = re.compile(r"sph2pipe[^|]* -c *([12])\b| remix +(\d+)")


def file_and_channel(command: str) -> tuple[str, int | None]:
    """The channel counts from 1. In a pipeline, the first program must read a file and the rest standard input."""
    command = command.replace("\t", " ").strip(" |")
    files = [_input_of(stage.strip()) for stage in command.split("|")]
    if files[0] in ("", "-") or set(files[1:]) - {"-"}:
        raise EnsembleError(
            f"commands are never run, and `{command}` is not a flac, sox or sph2pipe line that only decodes a file "
            "or picks its channel. Save its output as a file, and name that."
        )
    channel = _CHANNEL.search(command)
    return files[0], int(channel[1] or channel[2]) if channel else None


def _input_of(stage: str) -> str:
    matches = (re.fullmatch(rf"(?:[^ ]*/)?{program}", stage) for program in _PROGRAMS)
    return next((match["file"].strip("'\"") for match in matches if match), "")
