"""Atomic writes: a reader sees the old file or the whole new one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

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


def write_file(path: Path, content: str | bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def require_writable(path: Path) -> None:
    """Refuse a bad output path before the work that it would lose."""
    if path.is_dir():
        raise EnsembleError(f"Cannot write {path}: it is a folder. Give a file name.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise EnsembleError(f"Cannot write {path}: {folder} is not a writable folder.")
