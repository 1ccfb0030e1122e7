"""What the layouts share: finding a record's audio, and reading its fields."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ...support.errors import EnsembleError
from ..locations import locate_audio
from ..manifest import Utterance, prefix_errors
from ..tables import COLUMNS

_NOT_COLUMNS = {*COLUMNS["audio"], *COLUMNS["text"], *COLUMNS["speaker"], "id", "offset", "start", "duration"}


def find_audio(name: str, listed_in: Path) -> str:
    """A relative path starts where its recipe ran: in the list's folder, one above it, or the working folder."""
    return locate_audio(os.path.expanduser(name), [*listed_in.parents, Path.cwd()])  # noqa: PTH111 (pathlib's raises)


@contextmanager
def reading_record(origin: str) -> Iterator[None]:
    """Names the line of a record that lacks a field, or has one of the wrong type."""
    with prefix_errors(origin):
        try:
            yield
        except EnsembleError:  # which is a ValueError too
            raise
        except KeyError as error:
            raise EnsembleError(f"the field {error} is missing.") from None
        except (TypeError, ValueError, AttributeError) as error:
            raise EnsembleError(f"a field has the wrong type ({error}).") from None


def as_utterance(name: str, location: str, cells: Mapping[str, str], origin: str) -> Utterance:
    """Takes the text and the speaker from a record's cells. The others become columns, as a table's do."""
    text, speaker = (next((cells[key] for key in COLUMNS[role] if key in cells), None) for role in ("text", "speaker"))
    columns = {key: cell for key, cell in cells.items() if key not in _NOT_COLUMNS}
    return Utterance(cells.get("id") or name, location, 0, text, speaker or "", origin=origin, columns=columns or None)
