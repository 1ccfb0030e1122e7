"""Where work that can be done again is kept between runs. A cache only saves time, so its errors are ignored."""

import os
import shutil
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

_DAYS_KEPT = 30


def cache_entry(name: str, version: str) -> Path | None:
    """A folder to keep things in, or None if there can be none. Entries that were not used for a month are deleted."""
    with suppress(OSError, RuntimeError):  # the second means that there is no home folder
        given = Path(os.environ.get("XDG_CACHE_HOME", ""))  # by the XDG specification, a relative one is ignored
        root = (given if given.is_absolute() else Path.home() / ".cache") / "fairseq-ensemble"
        entry = root / f"{name}-{version}"
        root.mkdir(0o700, parents=True, exist_ok=True)  # it holds the weights of private models
        entry.mkdir(0o700, exist_ok=True)
        tempfile.TemporaryFile(dir=entry).close()
        os.utime(entry)
        _prune(root)
        return entry
    return None


def remove_other_versions(entry: Path) -> None:
    """Deletes the cache entries that have the same name as `entry` and another version."""
    for other in entry.parent.glob(f"{entry.name.rpartition('-')[0]}-*"):
        if other != entry:
            shutil.rmtree(other, ignore_errors=True)


@cache
def _prune(root: Path) -> None:
    for entry in root.iterdir():
        with suppress(OSError):
            if time.time() - entry.stat().st_mtime > _DAYS_KEPT * 24 * 3600:
                shutil.rmtree(entry)
