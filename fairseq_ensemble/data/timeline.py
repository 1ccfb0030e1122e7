"""Where a track's decoded sound lies on its container's clock, and which of its sound was lost.

FFmpeg reads what it can of a file and raises no error, so the sound is checked against the headers and the bytes.
"""

import io
import math
import re
from typing import Any, BinaryIO

import av

from ..support.errors import EnsembleError

BROADCASTS = ("mpegts", "mpeg")  # a recording of these can start and end within a packet
_TAG = re.compile(rb"ID3|TAG|LYRICS")
_UNCOMPRESSED = ("wav", "w64", "aiff", "caf")
_MISCOUNTED_BYTES = 64  # some programs get their own header's size wrong
_UNKNOWN_SIZE = 0x7F000000  # and those that write to a pipe declare 2 or 4 GB
_LONGEST_OGG_PAGE = 65_307
_HEAD_BYTES, _TAIL_BYTES = 256, 2**16
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"

_SHORTEST_GAP_SECONDS = 0.1  # less is the jitter of timestamps, an encoder's delay, or part of a frame at either end
_LONGEST_BROADCAST_GAP_SECONDS, _LONGEST_GAP_SECONDS = 3600, 24 * 3600
_MAX_HEADER_BYTES = 1024  # between two packets. More was skipped by the demuxer
# A damaged file is refused if it lost more than both of these. One flipped bit costs an Ogg file a second.
_MAX_LOST_SHARE, _MAX_LOST_SECONDS = 0.1, 1.5
_MAX_GAPS_LISTED = 3
_FORMATS_WITH_DURATION = ("matroska", "avi", "flv")  # FFmpeg guesses that of most others


def has_outdated_header(file: BinaryIO) -> bool:
    """Whether a WAV file goes on past the size that it states, as when its recorder died between two updates."""
    head = _read(file, 0, 8)
    beyond = _read(file, 8 + int.from_bytes(head[4:], "little"), 1024) if head.startswith(b"RIFF") else b""
    file.seek(0)
    return len(beyond) == 1024 and any(beyond) and b"RIFF" not in beyond[:8] and not _TAG.search(beyond[:8])


def _is_cut_short(file: BinaryIO, first: av.Packet, last: av.Packet, duration: int) -> bool:
    """Judges a stream by its first and last packets. `duration` is the sum of all, in the stream's time base."""
    stream, size, head = last.stream, file.seek(0, io.SEEK_END), _read(file, 0, _HEAD_BYTES)
    demuxer, stated, time_base = stream.container.format.name, stream.duration or 0, stream.time_base or 0
    end = max(duration, (last.pts or 0) + (last.duration or 0))
    if (stated_size := _stated_size(file, demuxer, head, first.pos or 0)) is not None:
        return size < stated_size
    if demuxer in ("au", "flac", "nistsphere", "wav"):  # a WAV here is an RF64
        return end < stated
    if demuxer == "mp3":  # without a Xing frame its length is a guess from its size
        return duration < stated and 8 * size < 0.99 * stated * time_base * (stream.codec_context.bit_rate or 0)
    if demuxer == "ogg":  # a page that starts after the last packet must be whole, and flagged as the stream's last
        tail = _read(file, max((last.pos or 0) + 1, size - _LONGEST_OGG_PAGE), _LONGEST_OGG_PAGE)
        _, found, page = tail.rpartition(b"OggS\0")
        return bool(found) and not _is_whole_last_page(page)
    if demuxer.startswith("mov") and (stated - end) * time_base > 1:
        return True
    return last.is_corrupt and (duration < stated or demuxer == "flv") and demuxer not in BROADCASTS


def _holds_sound_after(file: BinaryIO, demuxer: str, position: int) -> bool:
    """Whether the bytes after the last packet are sound, and not tags, an index or padding."""
    head, tail = _read(file, 0, 12), _read(file, position, _TAIL_BYTES)
    if demuxer == "aac":
        return not _TAG.search(tail[:_HEAD_BYTES])
    if demuxer.startswith("mov"):
        return head[4:] in tail  # a second file was appended
    is_a_chunk = re.match(rb"\0{0,7}[\w ]{3}", tail)  # after any padding comes its name
    return demuxer in _UNCOMPRESSED and (head[:4] in tail or (any(tail) and not is_a_chunk))


def _stated_size(file: BinaryIO, demuxer: str, head: bytes, sound_start: int) -> int | None:
    """The fewest bytes that a whole file has: 0 if it was written live, and None if its format states no size."""
    if demuxer.startswith("matroska"):
        return _end_of_segment(head)
    if demuxer == "w64":
        size = int.from_bytes(head[16:24], "little", signed=True)
    elif demuxer == "caf":
        size = sound_start + int.from_bytes(_read(file, sound_start - 12, 8), "big", signed=True)
    elif head.startswith(b"RIFF") and demuxer == "wav":  # only the size of its sound counts
        size = sound_start + int.from_bytes(_read(file, sound_start - 4, 4), "little")
    elif head.startswith((b"RIFF", b"FORM")):
        size = int.from_bytes(head[4:8], "little" if head.startswith(b"RIFF") else "big")
    else:
        return None
    is_unknown = size >= (2**62 if demuxer in ("w64", "caf") else _UNKNOWN_SIZE)
    return 0 if is_unknown else size - _MISCOUNTED_BYTES


def _is_whole_last_page(page: bytes) -> bool:
    """From the byte after its signature: flags, then at 21 the number of segments, then their sizes."""
    return len(page) > 21 and bool(page[0] & 4) and len(page) >= 22 + page[21] + sum(page[22 : 22 + page[21]])


def _end_of_segment(head: bytes) -> int:
    """The size that an MKV or WebM file states, or 0 if it was written live and states none."""
    before, found, after = head.partition(_MATROSKA_SEGMENT)
    if not after:
        return 0
    width = 9 - after[0].bit_length()  # the first set bit tells how many bytes the number has
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(after[:width], "big") & unknown
    return 0 if size == unknown else len(before) + len(found) + width + size


def _read(file: BinaryIO, position: int, count: int) -> bytes:
    file.seek(max(0, position))
    return file.read(count)


class Timeline:
    """Finds a track's gaps as its packets and frames are added. Times count from the start of the first stream."""

    def __init__(self, container: Any, name: str) -> None:  # PyAV's stubs have the wrong type for a flag's value
        self._container, self._name, self._demuxer = container, name, container.format.name
        self._origin = (container.start_time or 0) / av.time_base
        self._can_restart = bool(container.format.flags & av.format.Flags.ts_discont.value)
        self._decoded = self.missing_seconds = 0.0  # the seconds so far with sound, and without
        self._gaps: list[tuple[float, float]] = []
        # A gap may be a pause in the recording. It is lost sound if bytes were skipped or undecodable just before.
        self._damaged_at, self._lost = -math.inf, 0.0
        self._first: av.Packet | None = None
        self._last: av.Packet | None = None
        self.duration = 0  # of the track's packets, in its time base
        self._sound_bytes = 0  # of those that could be decoded
        self._all_bytes = self._overhead_bytes = self._end_position = 0  # of every stream's
        self._end_seconds = 0.0
        self.starts_midway = False  # after a seek

    def add_packet(self, packet: av.Packet, is_in_track: bool) -> None:
        """Notes a packet of any stream. `is_in_track` if it is of the track that is read."""
        if packet.pos is not None:
            overhead_bytes = packet.pos - self._all_bytes
            has_skipped = overhead_bytes > self._overhead_bytes + _MAX_HEADER_BYTES
            if has_skipped and self._all_bytes and not self._demuxer.startswith("mov"):  # MP4's come in any order
                self._damaged_at = self._decoded
            self._overhead_bytes = max(self._overhead_bytes, overhead_bytes)
            self._end_position = max(self._end_position, packet.pos + packet.size)
        self._all_bytes += packet.size
        if packet.pts is not None:
            end = (packet.pts + (packet.duration or 0)) * float(packet.time_base)
            self._end_seconds = max(self._end_seconds, end)
        if is_in_track:
            self._first, self._last = packet if self._first is None else self._first, packet
            self.duration += packet.duration or 0
            self._sound_bytes += packet.size

    def add_frame(self, frame: av.AudioFrame) -> None:
        """Notes decoded sound, and any gap before it."""
        gap = 0 if frame.time is None else frame.time - self._origin - self._decoded - self.missing_seconds
        if self.starts_midway and not self._decoded:
            self.missing_seconds += gap
        elif self._can_restart and not -1 < gap < _LONGEST_BROADCAST_GAP_SECONDS:  # two streams were joined
            self._origin += gap
        elif gap > _LONGEST_GAP_SECONDS:
            raise EnsembleError(f"{self._name} has a gap of {gap / 3600:.0f} hours, so its timestamps are damaged.")
        elif gap >= _SHORTEST_GAP_SECONDS and not self._decoded:  # the sound starts after the picture
            self.missing_seconds += gap
        elif gap >= _SHORTEST_GAP_SECONDS:
            follows_damage = self._decoded - self._damaged_at < _SHORTEST_GAP_SECONDS
            is_lost = self._demuxer == "flac" or (follows_damage and self._demuxer not in BROADCASTS)
            self._add_gap(gap, is_lost)  # FLAC has no pauses
        self._decoded += frame.samples / frame.rate

    def add_undecodable(self, packet: av.Packet) -> None:
        """Notes a packet that gave no sound. In a bare stream such as MP3, one packet holds a whole damaged stretch."""
        self._sound_bytes -= packet.size
        if not _TAG.search(bytes(packet)[:_MAX_HEADER_BYTES]):  # as lies between two MP3s that were joined
            seconds, by_size = float((packet.duration or 0) * packet.time_base), self._seconds_of(packet.size)
            self._damaged_at = self._decoded
            self._add_gap(by_size if by_size > 4 * seconds and packet.size > _MAX_HEADER_BYTES else seconds)

    def finish(self, file: BinaryIO) -> str:
        """Refuses a file that is cut short or has lost much. Returns a warning that names any other gaps."""
        if self._first is None or self._last is None or self.starts_midway:  # the checks need every packet
            return ""
        if _is_cut_short(file, self._first, self._last, self.duration):
            seconds = float(self.duration * self._last.time_base)
            raise EnsembleError(f"{self._name} is cut short: it has only its first {seconds:.1f} s. Copy it again.")
        if (unread := self._unread_seconds(file)) >= _SHORTEST_GAP_SECONDS:
            self._add_gap(unread)
        return self.check_gaps()

    def check_gaps(self) -> str:
        """Refuses a track that has lost much so far. Returns a warning that names any other gaps."""
        total = self._decoded + self.missing_seconds
        gaps = [
            (start, end)
            for start, end in self._gaps
            if end - start >= _SHORTEST_GAP_SECONDS or _SHORTEST_GAP_SECONDS < start < end < total
        ]
        if not gaps:
            return ""
        named = ", ".join(f"{start:.2f} to {end:.2f} s" for start, end in gaps[:_MAX_GAPS_LISTED])
        if len(gaps) > _MAX_GAPS_LISTED:
            named += f" and in {len(gaps) - _MAX_GAPS_LISTED} more places"
        if not self._lost:
            return f"{self._name} has no sound at {named}."
        message = f"{self._name} is damaged, or is several files joined: its sound cannot be read at {named}."
        if self._lost > max(_MAX_LOST_SHARE * total, _MAX_LOST_SECONDS):
            raise EnsembleError(f"{message} Copy it again, or convert it to WAV to keep what can be read.")
        return message

    def _unread_seconds(self, file: BinaryIO) -> float:
        """An estimate of the sound that the file holds beyond its last packet."""
        unread_bytes = file.seek(0, io.SEEK_END) - self._end_position
        if _holds_sound_after(file, self._demuxer, self._end_position):
            return self._seconds_of(unread_bytes)
        # A stated duration can be wrong, so there must also be bytes that could hold the sound.
        shortfall = (self._container.duration or 0) / av.time_base - self._end_seconds
        by_size = (unread_bytes + self._overhead_bytes) * self._end_seconds / max(1, self._all_bytes)
        return shortfall if self._demuxer.startswith(_FORMATS_WITH_DURATION) and 1 < shortfall < 2 * by_size else 0

    def _seconds_of(self, count: int) -> float:
        """How long that many bytes last, at the track's mean bit rate so far."""
        return count * self._decoded / max(1, self._sound_bytes)

    def _add_gap(self, seconds: float, is_lost: bool = True) -> None:
        start = self._decoded + self.missing_seconds
        self._lost += seconds if is_lost else 0
        self.missing_seconds += seconds
        if self._gaps and start - self._gaps[-1][1] < _SHORTEST_GAP_SECONDS:
            start = self._gaps.pop()[0]
        self._gaps.append((start, self._decoded + self.missing_seconds))
