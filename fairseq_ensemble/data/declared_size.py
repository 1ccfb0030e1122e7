"""How many bytes an audio file says that it has. libsndfile reads what there is of a cut file, and says nothing."""

import io
import re
from typing import BinaryIO

_LONGEST_OGG_PAGE = 65_307
# Programs that write to a pipe declare a length near 2 or 4 GB.
_UNKNOWN_LENGTH = 0x7F000000


def declared_size(file: BinaryIO) -> int:
    """The least size of the whole file, or 0 if it does not say."""
    file.seek(0)
    header = file.read(1024)
    if header.startswith(b"OggS"):
        return _end_of_last_ogg_page(file)
    if header.startswith(b"NIST_1A"):
        return _sphere_size(header)
    if header.startswith((b"ID3", b"\xff")):
        return _mp3_size(file, header)
    if header.startswith(b"RF64"):
        return max(0, int.from_bytes(header[20:28], "little", signed=True))  # -1 from a pipe
    fields = {b"RIFF": header[7:3:-1], b"FORM": header[4:8], b".snd": header[8:12]}  # WAV, AIFF and AU
    size = int.from_bytes(fields.get(header[:4], b""), "big")
    return size if size < _UNKNOWN_LENGTH else 0


def _end_of_last_ogg_page(file: BinaryIO) -> int:
    start = file.seek(max(0, file.seek(0, io.SEEK_END) - _LONGEST_OGG_PAGE))
    tail = file.read()
    table = tail.rfind(b"OggS\0") + 27  # the lengths of the page's segments, after their number
    if not 27 <= table <= len(tail):
        return 0
    segments = tail[table - 1]
    return start + table + segments + sum(tail[table : table + segments])


def _sphere_size(header: bytes) -> int:
    fields = {name: int(value) for name, value in re.findall(rb"(\w+) -(?:i|s1) (\d+)\n", header)}
    if b"embedded-" in header:  # compressed
        return 0
    return 1024 + fields.get(b"sample_count", 0) * fields.get(b"channel_count", 1) * fields.get(b"sample_n_bytes", 1)


def _mp3_size(file: BinaryIO, header: bytes) -> int:
    """Only an MP3 that starts with a Xing or Info frame states its size."""
    tag = 10 + sum(byte << 7 * place for place, byte in enumerate(header[9:5:-1])) if header.startswith(b"ID3") else 0
    file.seek(tag)
    # Its flags say that a count of frames and a count of bytes follow.
    found = re.search(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f].{4}(.{4})", file.read(64), re.DOTALL)
    return int.from_bytes(found[1], "big") if found else 0
