"""Writing files, so that none of a user's is lost and a reader sees the old file or the whole new one."""

import hashlib
import json
import os
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import regex
from filelock import FileLock, Timeout

from .errors import EnsembleError, require_format

FORMAT_VERSION = 1  # of the record of written files
_RECORD = ".fairseq-ensemble"

Content = str | bytes | Callable[[Path], object]  # or a function that writes it at a given path


class OutputFolder:
    """Where a command writes, under the rule that it replaces only what it wrote and nobody has changed since.

    A hidden record in the folder has the checksum of each file that was written. `force` lifts the rule, except for
    the run's own `inputs`. Files are named by their paths within the folder.
    """

    def __init__(self, path: Path, command: str, force: bool = False, inputs: Iterable[Path] = ()) -> None:
        self.path, self.force = path, force
        self._command = command
        self._inputs = set(map(os.path.realpath, inputs))
        # One for each user, since people who share a folder can seldom write to each other's files.
        self._record = path / f"{_RECORD}.{os.getuid()}.jsonl"
        self._lock = FileLock(self._record.with_suffix(".lock"))
        self._written: set[tuple[str, str]] = set()

    def check(self, *names: str) -> None:
        """Refuse files that may not be written. Call it before the work that a refusal would lose."""
        # Unlike pathlib's, this test does not raise in a folder that may not be entered.
        nearest = next(folder for folder in (self.path, *self.path.absolute().parents) if os.path.lexists(folder))
        try:
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError:
            raise EnsembleError(f"Cannot write in {self.path}: {nearest} is not a writable folder.") from None
        for name in names:
            self._require_replaceable(name)

    def write(self, contents: Mapping[str, Content]) -> None:
        """Write files that belong together: none is replaced until all have been written."""
        with self.locked(), ExitStack() as pending:
            checksums = {}
            for name, content in contents.items():
                # Under the lock one scratch name is enough, and the next run overwrites what a killed one left.
                scratch = pending.enter_context(replacing(Path(os.path.realpath(self.path / name)), "new"))
                if callable(content):
                    content(scratch)
                else:
                    raw = content.encode(errors="backslashreplace") if isinstance(content, str) else content
                    scratch.write_bytes(raw)
                checksums[name] = checksum_of(scratch)
                self._require_replaceable(name, checksums[name])
            append_note(self._record, {"format": FORMAT_VERSION, "command": self._command, "files": checksums})
            self._written.update(checksums.items())

    def is_unchanged(self, name: str) -> bool:
        """Whether the file is there, as this command wrote it."""
        if not (self.path / name).is_file():
            return False
        present = name, checksum_of(self.path / name)
        return present in self._written or present in self._read_record()

    def remove_all_but(self, names: Iterable[str]) -> list[Path]:
        """Delete what this command wrote here earlier, unless it was changed. Returns the deleted files."""
        earlier = sorted({name for name, _ in self._read_record()} - set(names))
        inside = [name for name in earlier if ".." not in Path(name).parts and not Path(name).anchor]
        unchanged = [self.path / name for name in inside if self.is_unchanged(name)]
        outdated = [path for path in unchanged if os.path.realpath(path) not in self._inputs]
        for path in outdated:
            path.unlink(missing_ok=True)
        return outdated

    @contextmanager
    def locked(self, wait: bool = True) -> Iterator[None]:
        """Keep other runs from writing here. If one is at it, wait for it or else refuse."""
        with _blaming(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire(blocking=wait)
            except Timeout:
                message = f"Another run is writing in {self.path}. Wait for it, or write elsewhere."
                raise EnsembleError(message) from None
        try:
            yield
        finally:
            self._lock.release()

    def _require_replaceable(self, name: str, new_checksum: str | None = None) -> None:
        path = self.path / name
        if os.path.realpath(path) in self._inputs:
            raise EnsembleError(f"The output {path} is also an input, and would be overwritten. Give another name.")
        with _blaming(path):
            try:
                status = path.stat()
            except FileNotFoundError:
                return
            if not stat.S_ISREG(status.st_mode):
                kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a device or a pipe"
                raise EnsembleError(f"Cannot write {path}: it is {kind}. Give a file name.")
            if self.force or not status.st_size or self.is_unchanged(name) or checksum_of(path) == new_checksum:
                return
        was_written = any(name == written for written, _ in self._written)
        cause = "was changed after it was written" if was_written else f"exists, and `{self._command}` did not write it"
        raise EnsembleError(f"{path} {cause}. Move it, write elsewhere, or give --force to replace it.")

    def _read_record(self) -> set[tuple[str, str]]:
        """The names and checksums of all that this command wrote here, also in runs that are still going."""
        for note in read_notes(self._record):
            require_format(note.get("format"), FORMAT_VERSION, str(self._record))
            if note["command"] == self._command:
                self._written.update(note["files"].items())
        return self._written


class OutputFile:
    """A single file under the rule of `OutputFolder`. It is checked when it is made, so make it before the work."""

    def __init__(self, path: Path, command: str, force: bool = False, inputs: Iterable[Path] = ()) -> None:
        self.path = path
        self._folder = OutputFolder(path.parent, command, force, inputs)
        self._folder.check(path.name)

    def write(self, content: Content) -> None:
        """Write the file, replacing it only once it is whole."""
        self._folder.write({self.path.name: content})


@contextmanager
def replacing(path: Path, writer: str | None = None) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds. `writer` names it apart."""
    scratch = path.with_name(f".{path.name}.{writer or os.getpid()}.tmp")
    with _blaming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            scratch.unlink(missing_ok=True)
            yield scratch
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EnsembleError(f"Cannot write {path}: {error.strerror or error}.") from error


def append_note(journal: Path, note: Mapping[str, object]) -> None:
    """Record finished work, so that a stopped run can resume."""
    try:
        journal.parent.mkdir(parents=True, exist_ok=True)
        with journal.open("a") as file:
            file.write("\n" + json.dumps(note))  # the newline comes first, to close a line that was cut short
    except OSError as error:
        raise EnsembleError(f"Cannot write {journal}: {error.strerror}. Run the command again to resume.") from error


def read_notes(journal: Path) -> Iterator[dict[str, Any]]:
    """Yield what `append_note` recorded in a journal, oldest first."""
    if journal.is_file():
        with journal.open("rb") as lines:
            for line in lines:
                with suppress(ValueError):  # cut short by a kill or a full disk; that work is done again
                    yield json.loads(line)


def checksum_of(path: Path) -> str:
    """The SHA-256 of a file's contents."""
    checksum = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum.update(block)
    return checksum.hexdigest()


def digest(*parts: object) -> str:
    """A short hash of the parts' `repr`, to name a cache or a journal by."""
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:16]


def file_stem(name: str) -> str:
    """A name made safe for use in a file name."""
    return regex.sub(r"[^\w.+=-]+", "_", name).strip("_.") or "unnamed"


def json_lines(records: Iterable[Mapping[str, object]]) -> str:
    """The records as JSON Lines, with text other than ASCII left readable."""
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
