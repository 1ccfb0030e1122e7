"""Where a recording is: a file, or `archive.zip:offset:length`."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ..errors import EnsembleError

_ZIP_SLICE = re.compile(r"(.+\.zip):(\d+):(\d+)", re.IGNORECASE)


def _file_name_of(location: str) -> str:
    """As `file_of`, without the cost of making a `Path`."""
    match = ":" in location and _ZIP_SLICE.fullmatch(location)
    return match[1] if match else location


def file_of(location: str) -> Path:
    """The file on disk that holds a location."""
    return Path(_file_name_of(location))


def audio_roots(manifest: Path, audio_root: str) -> list[Path]:
    """The folders in which a manifest's relative audio paths are looked for, in order."""
    return list(dict.fromkeys([manifest.parent / audio_root, manifest.parent, Path(audio_root)]))


def locate_audio(location: str, roots: Sequence[Path]) -> str:
    """The location under the first root that has it."""
    if not location:
        raise EnsembleError("the audio field is empty.")
    for root in roots:
        for spelling in (location, location.replace("\\", "/")):
            candidate = os.path.join(root, spelling)  # noqa: PTH118 (pathlib would triple the time to read a manifest)
            if os.path.isfile(_file_name_of(candidate)):  # noqa: PTH113
                return candidate
    raise EnsembleError(f"there is no file {roots[0] / location}. Check the path, and audio_root if there is one.")


@contextmanager
def open_location(location: str) -> Iterator[BinaryIO]:
    """Opens a file, or a slice of an archive, for reading."""
    try:
        # Opened by its descriptor, so that its contents decide its format, and not its name.
        with file_of(location).open("rb") as named, open(named.fileno(), "rb", closefd=False) as file:
            yield _slice_of(file, location)
    except OSError as error:
        raise EnsembleError(f"Cannot open {location}: {error.strerror or 'it is a pipe or a terminal'}.") from None


def _slice_of(file: BinaryIO, location: str) -> BinaryIO:
    match = _ZIP_SLICE.fullmatch(location)
    if match is None:
        return file
    offset, length = int(match[2]), int(match[3])
    if offset + length > (size := file.seek(0, io.SEEK_END)):
        raise EnsembleError(f"{location} lies beyond the end of the archive ({size} bytes). Check the offset.")
    file.seek(offset)
    return io.BytesIO(file.read(length))
