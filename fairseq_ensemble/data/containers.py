"""What a media file holds, by its headers and its bytes. FFmpeg reads what it can of one, and raises no error."""

import io
import re
from typing import BinaryIO

import av

BROADCASTS = ("mpegts", "mpeg")  # which are recorded from any byte to any
TAG = re.compile(rb"ID3|TAG|LYRICS")
_UNCOMPRESSED = ("wav", "w64", "aiff", "caf")
_MISCOUNTED_BYTES = 64  # some programs get their own header's size wrong
_UNKNOWN_SIZE = 0x7F000000  # and those that write to a pipe declare 2 or 4 GB
_LONGEST_OGG_PAGE = 65_307
_HEAD_BYTES, _TAIL_BYTES = 256, 2**16
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"


def has_outdated_header(file: BinaryIO) -> bool:
    """Whether a WAV file goes on past the size that it states, as when its recorder died between two updates."""
    head = _read(file, 0, 8)
    beyond = _read(file, 8 + int.from_bytes(head[4:], "little"), 1024) if head.startswith(b"RIFF") else b""
    file.seek(0)
    return len(beyond) == 1024 and any(beyond) and b"RIFF" not in beyond[:8] and not TAG.search(beyond[:8])


def is_cut_short(file: BinaryIO, first: av.Packet, last: av.Packet, duration: int) -> bool:
    """Judges a stream by its first and last packets. `duration` is the sum of all, in the stream's time base."""
    stream, size, head = last.stream, file.seek(0, io.SEEK_END), _read(file, 0, _HEAD_BYTES)
    kind, stated, time_base = stream.container.format.name, stream.duration or 0, stream.time_base or 0
    end = max(duration, (last.pts or 0) + (last.duration or 0))
    if (stated_size := _stated_size(file, kind, head, first.pos or 0)) is not None:
        return size < stated_size
    if kind in ("au", "flac", "nistsphere", "wav"):  # a WAV here is an RF64
        return end < stated
    if kind == "mp3":  # without a Xing frame its length is a guess from its size
        return duration < stated and 8 * size < 0.99 * stated * time_base * (stream.codec_context.bit_rate or 0)
    if kind == "ogg":  # a page that starts after the last packet must be whole, and flagged as the stream's last
        tail = _read(file, max((last.pos or 0) + 1, size - _LONGEST_OGG_PAGE), _LONGEST_OGG_PAGE)
        _, found, page = tail.rpartition(b"OggS\0")
        return bool(found) and not _is_whole_last_page(page)
    if kind.startswith("mov") and (stated - end) * time_base > 1:
        return True
    return last.is_corrupt and (duration < stated or kind == "flv") and kind not in BROADCASTS


def holds_sound_after(file: BinaryIO, kind: str, position: int) -> bool:
    """Whether the bytes after the last packet are sound, and not tags, an index or padding."""
    head, tail = _read(file, 0, 12), _read(file, position, _TAIL_BYTES)
    if kind == "aac":
        return not TAG.search(tail[:_HEAD_BYTES])
    if kind.startswith("mov"):
        return head[4:] in tail  # a second file was appended
    is_a_chunk = re.match(rb"\0{0,7}[\w ]{3}", tail)  # after any padding comes its name
    return kind in _UNCOMPRESSED and (head[:4] in tail or (any(tail) and not is_a_chunk))


def _stated_size(file: BinaryIO, kind: str, head: bytes, sound_start: int) -> int | None:
    """The fewest bytes that a whole file has: 0 if it was written live, and None if its format states no size."""
    if kind.startswith("matroska"):
        return _end_of_segment(head)
    if kind == "w64":
        size = int.from_bytes(head[16:24], "little", signed=True)
    elif kind == "caf":
        size = sound_start + int.from_bytes(_read(file, sound_start - 12, 8), "big", signed=True)
    elif head.startswith(b"RIFF") and kind == "wav":  # only the size of its sound counts
        size = sound_start + int.from_bytes(_read(file, sound_start - 4, 4), "little")
    elif head.startswith((b"RIFF", b"FORM")):
        size = int.from_bytes(head[4:8], "little" if head.startswith(b"RIFF") else "big")
    else:
        return None
    is_unknown = size >= (2**62 if kind in ("w64", "caf") else _UNKNOWN_SIZE)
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
