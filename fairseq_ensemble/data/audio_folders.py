"""The recordings that a command is given, as files or as folders to search."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import EnsembleError

_AUDIO_SUFFIXES = {
    *(".wav", ".w64", ".rf64", ".flac", ".sph", ".aif", ".aiff", ".aifc", ".au", ".caf"),
    *(".mp3", ".mp2", ".ogg", ".oga", ".opus", ".m4a", ".m4b", ".aac", ".ac3", ".amr", ".wma", ".mka"),
    *(".webm", ".mp4", ".m4v", ".mov", ".mkv", ".3gp", ".avi", ".flv", ".wmv", ".ogv"),
    *(".ts", ".mts", ".m2ts", ".mpg", ".mpeg"),
}
_TRASH = {"$recycle.bin", "#recycle", "__macosx"}  # the others' names start with a dot


def audio_files(given: str) -> list[str]:
    """The file itself, or the audio and video files below a folder."""
    if not os.path.isdir(given):  # noqa: PTH112 (pathlib's raises where a folder may not be entered)
        return [given]
    files = sorted(_visible_files(given))
    found = [path for path in files if path.suffix.lower() in _AUDIO_SUFFIXES]
    if not found:
        raise EnsembleError(f"The folder {given} has no audio files ({', '.join(sorted(_AUDIO_SUFFIXES))}).")
    if skipped := [path for path in files if path.suffix.lower() not in _AUDIO_SUFFIXES]:
        examples = {path.suffix.lower(): str(path) for path in reversed(skipped)}
        print(
            f"Skipped {len(skipped)} files that are not named as audio, such as "
            f"{', '.join(sorted(examples.values()))}. Name a file to have it read.",
            file=sys.stderr,
        )
    return sorted(map(str, found))


def audio_sources(inputs: Iterable[str]) -> dict[str, str]:
    """Each recording, with its path from the folder that was searched, or else its name. That much may be passed on."""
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
