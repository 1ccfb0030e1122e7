"""A folder with a transcript for each recording, perhaps in several formats, and perhaps corrected."""

from pathlib import Path

from ..recordings.transcript_folder import recorded_transcripts
from ..support.errors import EnsembleError
from ..support.files import OutputFolder, checksum_of, folders_with_a_record
from .entries import Entry
from .one_recording import read_one_recording
from .records import NoTextError

# Where a recording's files agree, the first of these is read, since it has the most detail.
SUFFIXES = (".json", ".ctm", ".srt", ".vtt", ".sbv", ".txt", ".docx", ".html")


class TranscriptFiles:
    """The transcripts below a folder. Each is named by its path there, less the suffix."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._recorded = folder, recorded_transcripts(folder)
        subfolders = folders_with_a_record(folder)

        def written_by(command: str) -> set[Path]:
            return {path / name for path in subfolders for name in OutputFolder(path, command).unchanged_files()}

        self.uncorrected, reports = written_by("transcribe"), written_by("compare") | written_by("adapt")
        self._unedited = self.uncorrected | written_by("align")
        self.files: dict[str, list[Path]] = {}
        paths = [path for path in sorted(folder.rglob("*")) if path.suffix.lower() in SUFFIXES and path not in reports]
        for path in sorted(filter(Path.is_file, paths), key=lambda path: SUFFIXES.index(path.suffix.lower())):
            relative = path.relative_to(folder)
            name = relative.with_suffix("").as_posix()
            is_hidden = any(part.startswith((".", "~$")) for part in relative.parts)  # the second is Word's lock
            # A review page never holds its corrections, and any other page is no transcript.
            is_useless_page = path.suffix.lower() == ".html" and (name in self.files or path not in self._unedited)
            if not (is_hidden or is_useless_page):
                self.files.setdefault(name, []).append(path)

    def read(self, name: str) -> tuple[Path, Entry]:
        """A recording's transcript, and its file: the one that was corrected, if its files differ."""
        paths = self.files[name]
        corrected = [path for path in paths if path not in self._unedited]
        entries = {}
        for path in corrected or paths[:1]:
            try:
                entries[path] = read_one_recording(path)
            except NoTextError:  # beside a transcript, a JSON file may hold only facts about the recording
                if not entries and path not in corrected[:-1]:
                    raise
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

    def name_for(self, recording: Path, relative_path: Path) -> str:
        """The name of a recording's transcript, which must be there."""
        if (name := self.find(recording, relative_path)) is None:
            expected = self._folder / relative_path.with_suffix(".txt")
            raise EnsembleError(f"{recording} has no transcript: there is no {expected}.")
        return name

    def find(self, recording: Path, relative_path: Path) -> str | None:
        """The name of any transcript of a recording: by the folder's journal, or else by the recording's own path."""
        mirrored = relative_path.with_suffix("").as_posix()
        checksum = checksum_of(recording) if self._recorded and recording.is_file() else None
        names = [name for name, record in self._recorded.items() if checksum and record.checksum == checksum]
        if names := [name for name in names if name in self.files]:
            return min(names, key=lambda name: (mirrored not in self._recorded[name].aliases, name != mirrored))
        if mirrored not in self.files:
            return None
        if checksum and mirrored in self._recorded and self._recorded[mirrored].checksum:
            path = self.files[mirrored][0]
            raise EnsembleError(
                f"{path} was not made from {recording}. To pair them anyway, copy it to another folder."
            )
        return mirrored
