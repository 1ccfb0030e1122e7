"""Where recordings are: in files, in folders to search, or at `archive.zip:offset:length`.

A location can end in a media fragment, which names a span and a channel: `talk.wav#t=1.5,3.25&channel=2`.
"""

import io
import math
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from unicodedata import normalize

from ..support.errors import EnsembleError

_ZIP_SLICE = re.compile(r"(.+\.zip):(\d+):(\d+)", re.IGNORECASE)
_SECONDS = r"(\d+\.?\d*)"
_FRAGMENT = re.compile(rf"(.+)#(?=.)(?:t={_SECONDS}(?:,{_SECONDS})?)?(?:(?:(?<=#)|&)channel=(\d+))?")
_AUDIO_SUFFIXES = {
    *(".wav", ".w64", ".rf64", ".flac", ".sph", ".aif", ".aiff", ".aifc", ".au", ".caf"),
    *(".mp3", ".mp2", ".ogg", ".oga", ".opus", ".m4a", ".m4b", ".aac", ".ac3", ".amr", ".wma", ".mka"),
    *(".webm", ".mp4", ".m4v", ".mov", ".mkv", ".3gp", ".avi", ".flv", ".wmv", ".ogv"),
    *(".ts", ".mts", ".m2ts", ".mpg", ".mpeg"),
}
_TRASH = {"$recycle.bin", "#recycle", "__macosx"}  # the others' names start with a dot

Span = tuple[float, float]  # a start and an end in seconds. The end is infinite if it is the recording's


def split_location(location: str) -> tuple[str, Span | None, int | None]:
    """A location's file or archive slice, its span, and its channel counted from 1. A file's real name stays whole."""
    match = "#" in location and _FRAGMENT.fullmatch(location)
    if not match or os.path.isfile(location):  # noqa: PTH113 (pathlib's raises where a folder may not be entered)
        return location, None, None
    name, start, end, channel = match.groups()
    return name, (float(start), float(end or math.inf)) if start else None, int(channel) if channel else None


def join_location(name: str, span: Span | None = None, channel: int | None = None) -> str:
    """The inverse of `split_location`. Times are kept to a microsecond, which is less than a sample."""
    fields = []
    if span is not None and span != (0, math.inf):
        require_valid_span(span, name)
        fields.append("t=" + ",".join(f"{abs(time):.6f}".rstrip("0").rstrip(".") for time in span if time < math.inf))
    if channel is not None:
        fields.append(f"channel={channel}")
    return f"{name}#{'&'.join(fields)}" if fields else name


def require_valid_span(span: Span, name: str) -> None:
    """Refuses a span that is empty, or starts before its recording."""
    if not 0 <= span[0] < span[1]:
        raise EnsembleError(f"{name} has no span from {span[0]:g} to {span[1]:g} s. Give 0 <= start < end.")


def _file_name_of(location: str) -> str:
    """As `file_of`, without the cost of making a `Path`."""
    name = split_location(location)[0]
    match = ":" in name and _ZIP_SLICE.fullmatch(name)
    return match[1] if match else name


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
    # A list may come from Windows, or from macOS, which stores an accent apart from its letter.
    spellings = dict.fromkeys(
        [location, location.replace("\\", "/"), normalize("NFC", location), normalize("NFD", location)]
    )
    for root in roots:
        for spelling in spellings:
            candidate = os.path.join(root, spelling)  # noqa: PTH118 (pathlib would triple the time to read a manifest)
            if os.path.isfile(_file_name_of(candidate)):  # noqa: PTH113
                return candidate
    raise EnsembleError(f"there is no file {roots[0] / location}. Check the path, and audio_root if there is one.")


@contextmanager
def open_location(location: str) -> Iterator[BinaryIO]:
    """Opens a file, or a slice of an archive, for reading. It gives all of the bytes, whatever the span."""
    try:
        # Opened by its descriptor, so that its contents decide its format, and not its name.
        with file_of(location).open("rb") as named, open(named.fileno(), "rb", closefd=False) as file:
            yield _slice_of(file, split_location(location)[0])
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


def audio_files(given: str, other_suffixes: Collection[str] = ()) -> list[str]:
    """The file itself, or the audio and video files below a folder. Any others are named, unless they are expected."""
    if not os.path.isdir(given):  # noqa: PTH112 (pathlib's raises where a folder may not be entered)
        return [given]
    files = sorted(_visible_files(given))
    found = [path for path in files if path.suffix.lower() in _AUDIO_SUFFIXES]
    if not found:
        raise EnsembleError(f"The folder {given} has no audio files ({', '.join(sorted(_AUDIO_SUFFIXES))}).")
    expected = {*_AUDIO_SUFFIXES, *other_suffixes}
    if skipped := [path for path in files if path.suffix.lower() not in expected]:
        examples = {path.suffix.lower(): str(path) for path in reversed(skipped)}
        print(
            f"Skipped {len(skipped)} files that are not named as audio, such as "
            f"{', '.join(sorted(examples.values()))}. Name a file to have it read.",
            file=sys.stderr,
        )
    return sorted(map(str, found))


def audio_sources(inputs: Iterable[str]) -> dict[str, str]:
    """Maps each recording to a name that hides private folders: its path from the searched folder, or its name."""
    return {
        file: Path(Path(given).absolute().name, Path(file).relative_to(given)).as_posix()
        for given in inputs
        for file in audio_files(given)
    }


def _visible_files(top: str) -> Iterator[Path]:
    """Yields the files below `top`. A link to a folder is followed once, unless it leads back above `top`."""
    real_top = Path(os.path.realpath(top))
    seen = {*real_top.parents}

    def warn(error: OSError) -> None:
        print(f"Skipped the folder {error.filename}: {error.strerror}.", file=sys.stderr)

    for folder, subfolders, names in os.walk(top, onerror=warn, followlinks=True):
        if (real := Path(os.path.realpath(folder))) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(".") and name.lower() not in _TRASH)
        yield from (Path(folder, name) for name in names if not name.startswith("."))
