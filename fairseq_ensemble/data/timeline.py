"""Where a track's decoded sound lies on its container's clock, and which of its sound was lost."""

import io
import math
from typing import Any, BinaryIO

import av

from ..errors import EnsembleError
from .containers import BROADCASTS, TAG, holds_sound_after, is_cut_short

_SHORTEST_GAP_SECONDS = 0.1  # less is the jitter of timestamps, an encoder's delay, or part of a frame at either end
_LONGEST_BROADCAST_GAP_SECONDS, _LONGEST_GAP_SECONDS = 3600, 24 * 3600
_LONGEST_STRUCTURE_BYTES = 1024  # of the headers between two packets. More was skipped by the demuxer
# A damaged file is refused if it lost more than both of these. One flipped bit costs an Ogg file a second.
_MOST_LOST_SHARE, _MOST_LOST_SECONDS = 0.1, 1.5
_GAPS_NAMED = 3
_STATE_A_DURATION = ("matroska", "avi", "flv")  # FFmpeg guesses that of most others


class Timeline:
    """It is told of each packet and frame in turn. Its seconds count from the start of the file's first stream."""

    def __init__(self, container: Any, name: str) -> None:  # PyAV's stubs have the wrong type for a flag's value
        self._container, self._name, self._kind = container, name, container.format.name
        self._origin = (container.start_time or 0) / av.time_base
        self._can_restart = bool(container.format.flags & av.format.Flags.ts_discont.value)
        self._decoded = self.missing = 0.0  # the seconds so far with sound, and without
        self._gaps: list[tuple[float, float]] = []
        # A gap may be a pause in the recording. It is lost sound if bytes were skipped or undecodable just before.
        self._damaged_at, self._lost = -math.inf, 0.0
        self._first: av.Packet | None = None
        self._last: av.Packet | None = None
        self.duration = self._sound_bytes = 0  # of the track's packets; the first is in its time base
        self._all_bytes = self._structure_bytes = self._end_position = 0  # of every stream's
        self._end_seconds = 0.0

    def add_packet(self, packet: av.Packet, is_ours: bool) -> None:
        """Notes a packet of any stream. `is_ours` if it is of the track that is read."""
        if packet.pos is not None:
            structure_bytes = packet.pos - self._all_bytes
            has_skipped = structure_bytes > self._structure_bytes + _LONGEST_STRUCTURE_BYTES
            if has_skipped and self._all_bytes and not self._kind.startswith("mov"):  # whose packets are in any order
                self._damaged_at = self._decoded
            self._structure_bytes = max(self._structure_bytes, structure_bytes)
            self._end_position = max(self._end_position, packet.pos + packet.size)
        self._all_bytes += packet.size
        if packet.pts is not None:
            end = (packet.pts + (packet.duration or 0)) * float(packet.time_base)
            self._end_seconds = max(self._end_seconds, end)
        if is_ours:
            self._first, self._last = packet if self._first is None else self._first, packet
            self.duration += packet.duration or 0
            self._sound_bytes += packet.size

    def add_frame(self, frame: av.AudioFrame) -> None:
        """Notes decoded sound, and any gap before it."""
        gap = 0 if frame.time is None else frame.time - self._origin - self._decoded - self.missing
        if self._can_restart and not -1 < gap < _LONGEST_BROADCAST_GAP_SECONDS:  # two were joined
            self._origin += gap
        elif gap > _LONGEST_GAP_SECONDS:
            raise EnsembleError(f"{self._name} has a gap of {gap / 3600:.0f} hours, so its timestamps are damaged.")
        elif gap >= _SHORTEST_GAP_SECONDS and not self._decoded:  # the sound starts after the picture
            self.missing += gap
        elif gap >= _SHORTEST_GAP_SECONDS:
            follows_damage = self._decoded - self._damaged_at < _SHORTEST_GAP_SECONDS and self._kind not in BROADCASTS
            self._add_gap(gap, is_lost=follows_damage or self._kind == "flac")  # which has no pauses
        self._decoded += frame.samples / frame.rate

    def add_undecodable(self, packet: av.Packet) -> None:
        """Notes a packet that gave no sound. In a bare stream such as MP3, one packet holds a whole damaged stretch."""
        self._sound_bytes -= packet.size
        if not TAG.search(bytes(packet)[:_LONGEST_STRUCTURE_BYTES]):  # as lies between two MP3s that were joined
            seconds, by_size = float((packet.duration or 0) * packet.time_base), self._seconds_of(packet.size)
            self._damaged_at = self._decoded
            self._add_gap(by_size if by_size > 4 * seconds and packet.size > _LONGEST_STRUCTURE_BYTES else seconds)

    def finish(self, file: BinaryIO) -> str:
        """Refuses a file that is cut short or has lost much. Returns a warning that names any other gaps."""
        if self._first is None or self._last is None:
            return ""
        if is_cut_short(file, self._first, self._last, self.duration):
            seconds = float(self.duration * self._last.time_base)
            raise EnsembleError(f"{self._name} is cut short: it has only its first {seconds:.1f} s. Copy it again.")
        if (unread := self._unread_seconds(file)) >= _SHORTEST_GAP_SECONDS:
            self._add_gap(unread)
        total = self._decoded + self.missing
        gaps = [
            (start, end)
            for start, end in self._gaps
            if end - start >= _SHORTEST_GAP_SECONDS or _SHORTEST_GAP_SECONDS < start < end < total
        ]
        if not gaps:
            return ""
        named = ", ".join(f"{start:.2f} to {end:.2f} s" for start, end in gaps[:_GAPS_NAMED])
        named += f" and in {len(gaps) - _GAPS_NAMED} more places" if len(gaps) > _GAPS_NAMED else ""
        if not self._lost:
            return f"{self._name} has no sound at {named}."
        message = f"{self._name} is damaged, or is several files joined: its sound cannot be read at {named}."
        if self._lost > max(_MOST_LOST_SHARE * total, _MOST_LOST_SECONDS):
            raise EnsembleError(f"{message} Copy it again, or convert it to WAV to keep what can be read.")
        return message

    def _unread_seconds(self, file: BinaryIO) -> float:
        """An estimate of the sound that the file holds beyond its last packet."""
        unread_bytes = file.seek(0, io.SEEK_END) - self._end_position
        if holds_sound_after(file, self._kind, self._end_position):
            return self._seconds_of(unread_bytes)
        # A stated duration can be wrong, so there must also be bytes that could hold the sound.
        shortfall = (self._container.duration or 0) / av.time_base - self._end_seconds
        by_size = (unread_bytes + self._structure_bytes) * self._end_seconds / max(1, self._all_bytes)
        return shortfall if self._kind.startswith(_STATE_A_DURATION) and 1 < shortfall < 2 * by_size else 0

    def _seconds_of(self, count: int) -> float:
        """How long that many bytes last, at the track's mean bit rate so far."""
        return count * self._decoded / max(1, self._sound_bytes)

    def _add_gap(self, seconds: float, is_lost: bool = True) -> None:
        start = self._decoded + self.missing
        self._lost += seconds if is_lost else 0
        self.missing += seconds
        if self._gaps and start - self._gaps[-1][1] < _SHORTEST_GAP_SECONDS:
            start = self._gaps.pop()[0]
        self._gaps.append((start, self._decoded + self.missing))
