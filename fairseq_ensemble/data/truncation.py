"""Whether a media file was cut short. FFmpeg reads what there is of one, and raises no error."""

import io
from typing import BinaryIO

import av

_STATES_ITS_LENGTH = ("aiff", "au", "flac", "nistsphere")
_MISCOUNTED_BYTES = 64  # some programs get their own header's size wrong
_UNKNOWN_SIZE = 0x7F000000  # and those that write to a pipe declare 2 or 4 GB
_LONGEST_OGG_PAGE = 65_307
_HEAD_BYTES = 256
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"


def is_cut_short(file: BinaryIO, stream: av.AudioStream, last: av.Packet, duration: int) -> bool:
    """Judges a stream that was read to its `last` packet. `duration` is the sum of all, in the stream's time base."""
    kind, stated = stream.container.format.name, stream.duration or 0
    size = file.seek(0, io.SEEK_END)
    if kind in _STATES_ITS_LENGTH:
        return duration < stated
    if kind == "mp3":  # without a Xing frame its length is a guess from its size
        seconds = stated * (stream.time_base or 0)
        return duration < stated and 8 * size < 0.99 * seconds * (stream.bit_rate or 0)
    if kind == "ogg":  # a page that starts after the last packet must be whole, and flagged as the stream's last
        file.seek(max((last.pos or 0) + 1, size - _LONGEST_OGG_PAGE))
        _, found, page = file.read().rpartition(b"OggS\0")
        return bool(found) and not _is_whole_last_page(page)
    file.seek(0)
    head = file.read(_HEAD_BYTES)
    if kind.startswith("matroska"):
        return size < _end_of_segment(head)
    if head.startswith(b"RIFF"):
        return size + _MISCOUNTED_BYTES < int.from_bytes(head[4:8], "little") < _UNKNOWN_SIZE
    return last.is_corrupt and duration < stated and kind != "mpegts"  # a broadcast is recorded from any byte to any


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
