"""The recordings that a command is given, as files or as folders to search."""

import sys
from pathlib import Path

from ..errors import EnsembleError

_AUDIO_SUFFIXES = {
    *(".wav", ".w64", ".rf64", ".flac", ".sph", ".aif", ".aiff", ".aifc", ".au", ".caf"),
    *(".mp3", ".mp2", ".ogg", ".oga", ".opus", ".m4a", ".m4b", ".aac", ".amr", ".wma", ".mka"),
    *(".webm", ".mp4", ".mov", ".mkv", ".3gp", ".avi"),
}


def audio_files(given: str) -> list[str]:
    if not Path(given).is_dir():
        return [given]
    # macOS leaves a hidden `._name.wav` beside each file that it copies.
    files = sorted(path for path in Path(given).rglob("[!.]*") if path.is_file())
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
