"""A folder with a transcript for each recording, perhaps in several formats, and perhaps corrected."""

from contextlib import suppress
from pathlib import Path

from ..recordings.transcript_folder import recorded_transcripts
from ..support.errors import EnsembleError
from ..support.files import OutputFolder, checksum_of, folders_with_a_record
from .entries import Entry
from .one_recording import read_one_recording
from .records import NoTextError

# Where a recording's files agree, the first of these tells the most.
SUFFIXES = (".json", ".ctm", ".srt", ".vtt", ".sbv", ".txt", ".docx", ".html")


class TranscriptFiles:
    """The transcripts below a folder. Each is named by its path there, less the suffix."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._recorded = folder, recorded_transcripts(folder)
        written = {
            command: {
                subfolder / name
                for subfolder in folders_with_a_record(folder)
                for name in OutputFolder(subfolder, command).unchanged_files()
            }
            for command in ("compare", "transcribe", "align")
        }
        self._as_written = written["transcribe"] | written["align"]
        self.files: dict[str, list[Path]] = {}
        found = [path for path in sorted(folder.rglob("*")) if path.is_file() and path not in written["compare"]]
        for suffix in SUFFIXES:
            for path in found:
                inside = path.relative_to(folder)
                is_hidden = any(part.startswith((".", "~$")) for part in inside.parts)  # the second is Word's lock
                if path.suffix.lower() == suffix and not is_hidden:
                    name = inside.with_suffix("").as_posix()
                    # A review page never holds its corrections, and any other page is no transcript.
                    if suffix != ".html" or (name not in self.files and path in self._as_written):
                        self.files.setdefault(name, []).append(path)

    def read(self, name: str) -> tuple[Path, Entry]:
        """A recording's transcript, and its file: the one that was corrected, if its files differ."""
        paths = self.files[name]
        corrected = [path for path in paths if path not in self._as_written]
        entries = {}
        for path in corrected or paths[:1]:
            # Beside a transcript, a JSON file may hold only facts about the recording.
            with suppress(*([NoTextError] if len(corrected) > 1 else [])):
                entries[path] = read_one_recording(path)
        (path, entry), *others = entries.items()
        for other_path, other in others:
            if "".join(other.text.split()) != "".join(entry.text.split()):
                raise EnsembleError(
                    f"{path} and {other_path} have different words, and it is unclear which was corrected. "
                    "Keep only that one."
                )
        entry.id = name
        entry.aliases = self._recorded[name].aliases if name in self._recorded else ()
        return path, entry

    def name_for(self, recording: Path, place: Path) -> str:
        """The name of a recording's transcript: by the folder's record, or else by its `place` among the recordings."""
        mirrored = place.with_suffix("").as_posix()
        checksum = checksum_of(recording) if self._recorded and recording.is_file() else None
        names = [name for name, one in self._recorded.items() if checksum and one.checksum == checksum]
        if names := [name for name in names if name in self.files]:
            return min(names, key=lambda name: (mirrored not in self._recorded[name].aliases, name != mirrored))
        if mirrored not in self.files:
            raise EnsembleError(f"{recording} has no transcript: there is no {self._folder / mirrored}.txt.")
        if checksum and mirrored in self._recorded and self._recorded[mirrored].checksum:
            path = self.files[mirrored][0]
            raise EnsembleError(f"{path} was not made from {recording}. To pair them anyway, name both files.")
        return mirrored
