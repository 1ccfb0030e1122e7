"""Which track of a recording to read, and which of its channels hold different speech, as on a call."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from ..data.recording import Recording
from ..features import Audio
from ..features.voice import FRAME, FRAME_SECONDS, RATE, speech_probabilities
from ..options.commands import CHANNEL_MODES
from ..support.errors import EnsembleError

logger = logging.getLogger(__name__)

_WINDOW_FRAMES = 96  # 3 s, over which two channels' spectra are compared
_BLOCK_SAMPLES = 10 * _WINDOW_FRAMES * FRAME
_SPEECH_BINS = slice(4, 112)  # 125 to 3,500 Hz, which a telephone keeps
_ECHO_FRAMES = 12  # the longest delay between two channels' copies of one sound
# The same speech scores above 0.4 in noise at 0 dB or in two places of a hall, and different speech below 0.25.
_ALIKE_ABOVE = 0.3
_SPEECH_THRESHOLD = 0.8
_DOMINANT_DECIBELS = 12  # a channel that is this much fainter has only crosstalk
_MIN_FRAMES = 6
_CROSSTALK_MARGIN_DECIBELS = 6


@dataclass(frozen=True)
class ChannelGroup:
    """Channels that are mixed and transcribed together."""

    channels: tuple[int, ...] | None = None  # from 0; by default all
    crosstalk: np.ndarray | None = None  # for each frame, whether it holds only a faint copy of another group

    @property
    def label(self) -> int | None:
        """The channel that its words carry, from 1."""
        return None if self.channels is None else self.channels[0] + 1

    def without_crosstalk(self, blocks: Iterable[Audio]) -> Iterator[Audio]:
        """Mutes the frames that hold only crosstalk."""
        offset = 0
        for block in blocks:
            if self.crosstalk is not None:
                frames = (offset + np.arange(len(block.samples))) / (block.sample_rate * FRAME_SECONDS)
                is_muted = self.crosstalk.take(frames.astype(int), mode="clip")
                block = Audio(block.samples.masked_fill(torch.from_numpy(is_muted), 0), block.sample_rate)
            offset += len(block.samples)
            yield block


class ChannelSurvey:
    """Each channel's speech and level in each frame, and how alike the channels are."""

    def __init__(self, blocks: Iterable[np.ndarray]) -> None:
        """`blocks` are [samples, channels], at the rate of the VAD."""
        speech, levels, alike = zip(*map(_measure, _in_whole_windows(blocks)), strict=True)
        self._has_speech = np.concatenate(speech, 1)  # [channels, frames]
        self._levels = np.concatenate(levels, 1)  # the same, in decibels
        self._are_alike = np.concatenate(alike, 2)  # [channels, channels, windows]
        self._nearby_levels = _running_max(self._levels, 2 * _ECHO_FRAMES + 1)

    def groups(self) -> list[ChannelGroup]:
        """Groups the channels that hold the same speech. With one such group or none, all channels are mixed."""
        groups: list[list[int]] = []
        channels = range(len(self._levels))
        speaking = [channel for channel in channels if self._has_speech[channel].sum() >= _MIN_FRAMES]
        for channel in speaking:
            if same := next((group for group in groups if not self._differ(channel, group[0])), None):
                same.append(channel)
            else:
                groups.append([channel])
        if len(groups) < 2:
            return [ChannelGroup()]
        firsts = [group[0] for group in groups]
        groups += [[channel] for channel in channels if channel not in speaking]
        return [ChannelGroup(tuple(group), self._crosstalk(group[0], firsts)) for group in sorted(groups)]

    def _differ(self, first: int, second: int) -> bool:
        """Whether each has speech of its own, and they have more of that than they share."""
        exclusive = [self._exclusive_speech(*pair).sum() for pair in ((first, second), (second, first))]
        are_as_loud = abs(self._nearby_levels[first] - self._nearby_levels[second]) < _DOMINANT_DECIBELS
        shared = self._has_speech[[first, second]].all(0) & self._alike_frames(first, second) & are_as_loud
        return min(exclusive) >= _MIN_FRAMES and sum(exclusive) > shared.sum()

    def _exclusive_speech(self, channel: int, other: int) -> np.ndarray:
        return self._has_speech[channel] & (~self._alike_frames(channel, other) | self._dominates(channel, other))

    def _dominates(self, channel: int, other: int) -> np.ndarray:
        return self._levels[channel] > self._nearby_levels[other] + _DOMINANT_DECIBELS

    def _alike_frames(self, first: int, second: int) -> np.ndarray:
        return self._are_alike[first, second].repeat(_WINDOW_FRAMES)

    def _crosstalk(self, channel: int, others: Iterable[int]) -> np.ndarray | None:
        """The frames in which a channel is no louder than what leaks into it, which would be transcribed twice."""
        is_crosstalk = np.zeros(self._levels.shape[1], bool)
        for other in set(others) - {channel}:
            leaks = self._has_speech[other] & self._alike_frames(channel, other) & self._dominates(other, channel)
            if leaks.sum() >= _MIN_FRAMES:
                gain = np.median((self._nearby_levels[channel] - self._nearby_levels[other])[leaks])
                is_louder = self._levels[channel] > self._nearby_levels[other] + gain + _CROSSTALK_MARGIN_DECIBELS
                is_near_speech = _running_max(self._has_speech[other], 2 * _ECHO_FRAMES + 1)
                is_crosstalk |= is_near_speech & ~_running_max(is_louder, _ECHO_FRAMES + 1)
        return is_crosstalk if is_crosstalk.any() else None


def _in_whole_windows(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """The same samples in blocks of whole windows, [channels, samples]. The last is padded."""
    buffer = None
    for block in blocks:
        buffer = block if buffer is None else np.concatenate([buffer, block])
        while len(buffer) > _BLOCK_SAMPLES:
            yield buffer[:_BLOCK_SAMPLES].T
            buffer = buffer[_BLOCK_SAMPLES:]
    buffer = np.zeros((1, 1), np.float32) if buffer is None else buffer
    yield np.pad(buffer, ((0, -len(buffer) % (_WINDOW_FRAMES * FRAME)), (0, 0))).T


def _measure(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One block's part of a `ChannelSurvey`: where there is speech, the levels, and which channels are alike."""
    speech = np.stack([speech_probabilities(Audio(torch.tensor(channel), RATE)) for channel in samples])
    frames = torch.tensor(samples).reshape(len(samples), -1, FRAME)
    spectra = torch.fft.rfft(frames * torch.hann_window(FRAME)).abs()[..., _SPEECH_BINS]
    levels = 10 * (spectra.square().sum(2) + 1e-10).log10()
    # Without its mean over time and over frequency, a spectrogram keeps the harmonics and formants of what is said.
    patterns = spectra.sqrt().unflatten(1, (-1, _WINDOW_FRAMES))
    patterns = patterns - patterns.mean(2, keepdim=True)
    patterns = patterns - patterns.mean(3, keepdim=True)
    patterns = patterns / patterns.norm(dim=(2, 3), keepdim=True).clamp_min(1e-10)
    lags = range(-_ECHO_FRAMES, _ECHO_FRAMES + 1)
    correlations = torch.stack([torch.einsum("awtf,bwtf->abw", patterns, patterns.roll(lag, 2)) for lag in lags])
    return speech > _SPEECH_THRESHOLD, levels.numpy(), (correlations.amax(0) > _ALIKE_ABOVE).numpy()


@dataclass(frozen=True)
class SoundChoice:
    """Which sound of a file to read: `--track` and `--channels`, whose numbers count from 1."""

    track: int | None = None
    channels: str = "auto"

    def read(self, recording: Recording, highest_rate: int) -> Iterator[tuple[int | None, Iterator[Audio]]]:
        """Yields what is to be transcribed apart: its channel, or None for a mix of all, and its blocks."""
        track = self._choose_track(recording)
        for group in self._choose_groups(recording, track):
            yield group.label, group.without_crosstalk(recording.mono(track, group.channels, highest_rate))

    def settled_for(self, recording: Recording) -> "SoundChoice":
        """The same, with the track that it takes from this recording."""
        return replace(self, track=self._choose_track(recording) + 1)

    def to_play(self, recording: Recording, rate: int) -> Iterator[np.ndarray]:
        """Blocks of all that is transcribed, as one sound at exactly this rate."""
        mixed = replace(self, channels="mix") if self.channels in CHANNEL_MODES else self
        for _, blocks in mixed.read(recording, rate):
            yield from (block.at_rate(rate).numpy() for block in blocks)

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
        chosen, why = named.pop(track), "the default" if track == default else "because the default has no speech"
        message = "%s: reading track %s, %s. Give --track for another: %s."
        logger.warning(message, recording.name, chosen, why, ", ".join(named))
        return track

    def _choose_groups(self, recording: Recording, track: int) -> list[ChannelGroup]:
        count = recording.count_channels(track)
        if self.channels == "separate":
            return [ChannelGroup((channel,)) for channel in range(count)]
        if self.channels not in CHANNEL_MODES:
            if int(self.channels) > count:
                raise EnsembleError(f"{recording.name} has no channel {self.channels}: its last is {count}.")
            return [ChannelGroup((int(self.channels) - 1,))]
        if self.channels == "mix" or count == 1:
            return [ChannelGroup()]
        groups = ChannelSurvey(recording.unmixed(track, RATE)).groups()
        if len(groups) > 1:
            logger.info("%s: its channels hold different speech, and are transcribed apart.", recording.name)
        return groups


def _has_speech(recording: Recording, track: int) -> bool:
    """Whether a track has speech. An unreadable one has none, but the default track's error is raised."""
    try:
        blocks = recording.mono(track, None, RATE)  # read only as far as the first speech
        return any((speech_probabilities(block) > _SPEECH_THRESHOLD).sum() >= _MIN_FRAMES for block in blocks)
    except EnsembleError:
        if track == recording.default_track:
            raise
        return False


def _running_max(values: np.ndarray, frames: int) -> np.ndarray:
    from scipy.ndimage import maximum_filter1d  # slow to import, and most files have one channel

    return maximum_filter1d(values, frames)
