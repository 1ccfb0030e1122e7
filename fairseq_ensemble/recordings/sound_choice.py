"""Which track of a recording to read, and which of its channels apart."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from ..data.recording import Recording
from ..errors import EnsembleError
from ..features import Audio
from .channels import ChannelSurvey, Voice, has_speech
from .silero import RATE

logger = logging.getLogger(__name__)

_CHANNEL_MODES = ("auto", "mix", "separate")


@dataclass(frozen=True)
class SoundChoice:
    """`--track` and `--channels`, whose numbers count from 1."""

    track: int | None = None
    channels: str | int = "auto"

    def __post_init__(self) -> None:
        if self.track is not None and not (isinstance(self.track, int) and self.track >= 1):
            raise EnsembleError(f"--track counts from 1, so it cannot be {self.track!r}.")
        if self.channels not in _CHANNEL_MODES and not (str(self.channels).isdecimal() and int(self.channels) >= 1):
            raise EnsembleError(f"--channels is {', '.join(_CHANNEL_MODES)} or a number from 1, not {self.channels!r}.")

    def read(self, recording: Recording, highest_rate: int) -> Iterator[tuple[int | None, Iterator[Audio]]]:
        """Yields what is to be transcribed apart: its channel, or None for a mix of all, and its blocks."""
        track = self._choose_track(recording)
        for voice in self._choose_voices(recording, track):
            yield voice.label, voice.without_crosstalk(recording.mono(track, voice.channels, highest_rate))

    def _choose_track(self, recording: Recording) -> int:
        titles, default = recording.track_titles, recording.default_track
        if self.track is not None:
            if self.track > len(titles):
                raise EnsembleError(f"{recording.name} has no track {self.track}: its last is {len(titles)}.")
            return self.track - 1
        if len(titles) == 1:
            return default
        candidates = dict.fromkeys([default, *range(len(titles))])
        track = next((track for track in candidates if _has_speech(recording, track)), default)
        named = [f"{number}{f' ({title})' if title != 'und' else ''}" for number, title in enumerate(titles, 1)]
        logger.warning(
            "%s: reading track %s, %s. Give --track for another: %s.",
            recording.name,
            named.pop(track),
            "the default" if track == default else "because the default has no speech",
            ", ".join(named),
        )
        return track

    def _choose_voices(self, recording: Recording, track: int) -> list[Voice]:
        count = recording.count_channels(track)
        if self.channels == "separate":
            return [Voice((channel,)) for channel in range(count)]
        if self.channels not in _CHANNEL_MODES:
            if int(self.channels) > count:
                raise EnsembleError(f"{recording.name} has no channel {self.channels}: its last is {count}.")
            return [Voice((int(self.channels) - 1,))]
        if self.channels == "mix" or count == 1:
            return [Voice()]
        voices = ChannelSurvey(recording.unmixed(track, RATE)).voices()
        if len(voices) > 1:
            logger.info("%s: its channels hold different speech, and are transcribed apart.", recording.name)
        return voices


def _has_speech(recording: Recording, track: int) -> bool:
    """A track that cannot be read has none, unless it is the default, whose fault is then named."""
    with suppress(*([] if track == recording.default_track else [EnsembleError])):
        return has_speech(recording.mono(track, None, RATE))
    return False
