"""Teachers' outputs on disk, in a SQLite file that several trainings can fill at once."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from ..errors import EnsembleError

FORMAT_VERSION = 1
_SECONDS_TO_WAIT_FOR_A_WRITER = 600
_KEYS_AT_ONCE = 999  # the most that any SQLite takes in one statement


class TeacherCache:
    """Keeps the teachers' outputs by row. `teachers` is a digest of all else that those depend on."""

    def __init__(self, folder: Path, teachers: str) -> None:
        self.path = folder / f"teachers-v{FORMAT_VERSION}-{teachers}.sqlite"
        with self._opened() as database:
            database.execute("CREATE TABLE IF NOT EXISTS lessons (row BLOB PRIMARY KEY, outputs BLOB NOT NULL)")

    def read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """The stored outputs for those of the keys that have some."""
        found: dict[bytes, bytes] = {}
        with self._opened() as database:
            for start in range(0, len(keys), _KEYS_AT_ONCE):
                some = keys[start : start + _KEYS_AT_ONCE]
                found |= database.execute(f"SELECT * FROM lessons WHERE row IN ({','.join('?' * len(some))})", some)
        return found

    def write(self, outputs: Mapping[bytes, bytes]) -> None:
        """Stores outputs by key, unless another training has done so."""
        with self._opened() as database:
            database.executemany("INSERT OR IGNORE INTO lessons VALUES (?, ?)", outputs.items())

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        """A connection for one transaction, since none may live on into the forks of a data loader."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, _SECONDS_TO_WAIT_FOR_A_WRITER)) as database, database:
                yield database
        except (OSError, sqlite3.Error) as error:
            raise EnsembleError(
                f"Cannot use the teacher cache {self.path}: {error}. Delete it, or give another --teacher-cache."
            ) from None
