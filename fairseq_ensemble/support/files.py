"""Writing files, so that none of a user's is lost and a reader sees the old file or the whole new one."""

import errno
import hashlib
import json
import os
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import regex
from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from .errors import EnsembleError, require_format
from .paths import file_identity

FORMAT_VERSION = 1  # of the record of written files
_RECORD_PREFIX = ".fairseq-ensemble"
_LONGEST_SCRATCH_STEM_BYTES = 200  # most file systems allow a name 255

Content = str | bytes | Callable[[Path], object]  # or a function that writes it at a given path


class OutputFolder:
    """Where a command writes, under the rule that it replaces only what it wrote and nobody has changed since.

    A hidden record in the folder has the checksum of each file that was written. `force` lifts the rule, except for
    the run's own `inputs`. Files are named by their paths within the folder.
    """

    def __init__(self, path: Path, command: str, force: bool = False, inputs: Iterable[Path] = ()) -> None:
        self.path, self.force = path, force
        self._command = command
        self._inputs = set(map(file_identity, inputs))
        # One for each user, since people who share a folder can seldom write to each other's files.
        user = 0
        if sys.platform != "win32":
            user = os.getuid()
        self._record = path / f"{_RECORD_PREFIX}.{user}.jsonl"
        self._lock: BaseFileLock = FileLock(path / f"{_RECORD_PREFIX}.lock", mode=0o666)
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

    def write(self, contents: Mapping[str, Content], sound_from: Mapping[str, Iterable[Path]] | None = None) -> None:
        """Write files that belong together: none is replaced until all have been written.

        `sound_from` gives the recordings whose sound a file holds. Only those who may read them may read that file.
        """
        with self.locked(), ExitStack() as pending:
            checksums = {}
            for name, content in contents.items():
                target = Path(os.path.realpath(self.path / name))
                # Under the lock one scratch name is enough, and the next run overwrites what a killed one left.
                scratch = pending.enter_context(replacing(target, "new"))
                with _permissions_for(scratch, target, (sound_from or {}).get(name, ())):
                    _write_to_disk(scratch, content)
                    checksums[name] = checksum_of(scratch)
                self._require_replaceable(name, checksums[name])
            append_to_journal(self._record, {"format": FORMAT_VERSION, "command": self._command, "files": checksums})
            self._written.update(checksums.items())

    def is_unchanged(self, name: str) -> bool:
        """Whether the file is there, as this command wrote it."""
        if not (self.path / name).is_file():
            return False
        present = name, checksum_of(self.path / name)
        return present in self._written or present in self._read_record()

    def was_edited(self, name: str) -> bool:
        """Whether this command wrote the file, and someone has changed it since."""
        if not os.path.isfile(self.path / name) or self.is_unchanged(name):  # noqa: PTH113
            return False
        return bool((self.path / name).stat().st_size) and any(name == written for written, _ in self._written)

    def unchanged_files(self) -> list[str]:
        """The names of the files that are as this command wrote them, except the run's own inputs."""
        names = sorted({name for name, _ in self._read_record()})
        inside = [name for name in names if ".." not in Path(name).parts and not Path(name).anchor]
        unchanged = filter(self.is_unchanged, inside)
        return [name for name in unchanged if file_identity(self.path / name) not in self._inputs]

    @contextmanager
    def locked(self, wait: bool = True) -> Iterator[None]:
        """Keep other runs from writing here. If one is writing, wait for it or else refuse."""
        with _explaining_write_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                self._acquire_lock(wait)
            except Timeout:
                message = f"Another run is writing in {self.path}. Wait for it, or write elsewhere."
                raise EnsembleError(message) from None
        try:
            yield
        finally:
            self._lock.release()

    def _acquire_lock(self, wait: bool) -> None:
        try:
            self._lock.acquire(blocking=wait)
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            # Some network mounts have no locks. There, a file's existence is the lock.
            self._lock = SoftFileLock(self.path / f"{_RECORD_PREFIX}.busy")
            self._lock.acquire(blocking=wait)

    def _require_replaceable(self, name: str, new_checksum: str | None = None) -> None:
        path = self.path / name
        if file_identity(path) in self._inputs:
            raise EnsembleError(f"The output {path} is also an input, and would be overwritten. Give another name.")
        with _explaining_write_errors(path):
            try:
                status = path.stat()
            except FileNotFoundError:
                return
            if not stat.S_ISREG(status.st_mode):
                kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a device or a pipe"
                raise EnsembleError(f"Cannot write {path}: it is {kind}. Give a file name.")
            if self.force or not status.st_size or self.is_unchanged(name) or checksum_of(path) == new_checksum:
                return
        cause = f"exists, and `{self._command}` did not write it"
        if self.was_edited(name):
            cause = "was changed after it was written"
        raise EnsembleError(f"{path} {cause}. Move it, write elsewhere, or give --force to replace it.")

    def _read_record(self) -> set[tuple[str, str]]:
        """The names and checksums of all that this command wrote here, for any user, also in runs still going."""
        for record in self.path.glob(f"{_RECORD_PREFIX}.*.jsonl"):
            with suppress(PermissionError):  # another user's
                for note in read_journal(record):
                    require_format(note.get("format"), FORMAT_VERSION, str(record))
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


def folders_with_a_record(top: Path) -> set[Path]:
    """The folders at or below `top` in which one of our commands has written."""
    return {record.parent for record in top.rglob(f"{_RECORD_PREFIX}.*.jsonl")}


@contextmanager
def replacing(path: Path, writer: str | None = None) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds. `writer` is part of its name."""
    stem = path.name if len(os.fsencode(path.name)) <= _LONGEST_SCRATCH_STEM_BYTES else digest(path.name)
    scratch = path.with_name(f".{stem}.{writer or os.getpid()}.tmp")
    with _explaining_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            scratch.unlink(missing_ok=True)
            yield scratch
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def _write_to_disk(path: Path, content: Content) -> None:
    """Without the flush, a power cut after the rename could keep the name and lose the contents."""
    if callable(content):
        content(path)
    else:
        path.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def _permissions_for(scratch: Path, target: Path, recordings: Iterable[Path]) -> Iterator[None]:
    """Keeps the scratch file private while it is written. It then gets the permissions of the file that it replaces."""
    scratch.touch()  # to learn what a new file gets here
    template = (target if target.exists() else scratch).stat()
    scratch.unlink()
    scratch.touch(0o600)
    yield
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(scratch, -1, template.st_gid)
            os.chown(scratch, template.st_uid, -1)  # only root may
    mode, group = stat.S_IMODE(template.st_mode), scratch.stat().st_gid
    for status in (template, *(recording.stat() for recording in recordings if recording.is_file())):
        # Under another group, the group's members are among the others.
        others = status.st_mode & stat.S_IRWXO
        for_group = status.st_mode & stat.S_IRWXG if status.st_gid == group else others << 3
        mode &= stat.S_IRWXU | for_group | others
    with suppress(OSError):  # FAT and some network mounts have no permissions
        scratch.chmod(mode)


@contextmanager
def _explaining_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EnsembleError(f"Cannot write {path}: {error.strerror or error}.") from error


def append_to_journal(journal: Path, *notes: Mapping[str, object]) -> None:
    """Record finished work, so that a stopped run can resume."""
    if not notes:
        return
    try:
        journal.parent.mkdir(parents=True, exist_ok=True)
        with journal.open("a") as file:
            # The newline comes first, to close a line that was cut short.
            file.write("".join(f"\n{json.dumps(note)}" for note in notes))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise EnsembleError(f"Cannot write {journal}: {error.strerror}. Run the command again to resume.") from error


def read_journal(journal: Path) -> Iterator[dict[str, Any]]:
    """Yield what `append_to_journal` recorded in a journal, oldest first."""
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
