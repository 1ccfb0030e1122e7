"""Writing that survives a kill or a full disk: a reader sees the old file or the whole new one."""

import glob
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from .errors import EnsembleError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
    scratch = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise EnsembleError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_files(contents: Mapping[Path, str | bytes]) -> None:
    """Files that belong together: none is replaced until all have been written."""
    with ExitStack() as pending:
        for path, content in contents.items():
            remove_abandoned_scratch(path)
            pending.enter_context(replacing(path)).write_bytes(
                content.encode(errors="backslashreplace") if isinstance(content, str) else content
            )


def remove_abandoned_scratch(path: Path) -> None:
    """A killed run leaves its scratch file. Without /proc a live run's goes too, and that run then says so."""
    with suppress(OSError):
        for scratch in path.parent.glob(f".{glob.escape(path.name)}.[0-9]*.tmp"):
            if not Path("/proc", scratch.suffixes[-2][1:]).exists():
                scratch.unlink()


def write_file(path: Path, content: str | bytes) -> None:
    write_files({path: content})


def require_writable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse a bad output path before the work that it would lose."""
    if path.resolve() in [given.resolve() for given in inputs]:
        raise EnsembleError(f"The output {path} is also an input, and would be overwritten. Give another name.")
    if os.path.isdir(path):  # noqa: PTH112 (pathlib's raises in a folder that may not be entered)
        raise EnsembleError(f"Cannot write {path}: it is a folder. Give a file name.")
    folder = next(parent for parent in path.absolute().parents if os.path.exists(parent))  # noqa: PTH110
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        raise EnsembleError(f"Cannot write {path}: {folder} is not a writable folder.") from None


def append_note(journal: Path, note: dict[str, Any]) -> None:
    """Record finished work, so that a stopped run can resume."""
    try:
        journal.parent.mkdir(parents=True, exist_ok=True)
        with journal.open("a") as file:
            file.write("\n" + json.dumps(note))  # the newline comes first, to close a line that was cut short
    except OSError as error:
        raise EnsembleError(f"Cannot write {journal}: {error.strerror}. Run the command again to resume.") from error


def read_notes(journal: Path) -> Iterator[dict[str, Any]]:
    if journal.is_file():
        with journal.open() as lines:
            for line in lines:
                try:
                    yield json.loads(line)
                except ValueError:
                    continue  # cut short by a kill or a full disk; that work is done again


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:16]


def file_stem(name: str) -> str:
    return re.sub(r"[^\w.+=-]+", "_", name).strip("_.") or "unnamed"


def json_lines(records: Iterable[dict[str, Any]]) -> str:
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
