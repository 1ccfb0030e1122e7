"""The one error that bad input raises."""

import errno
import os
import sys

FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class EnsembleError(ValueError):
    """The user's files or flags are wrong. The message names the cause and the remedy, and needs no traceback."""


def require_format(found: object, supported: int, what: str) -> None:
    """Refuse stored data that a later release wrote."""
    if not isinstance(found, int):
        raise EnsembleError(f"{what} has format version {found!r}, which must be a plain whole number, such as 1.")
    if found > supported:
        raise EnsembleError(
            f"{what} has format version {found}, and this release reads up to {supported}. Upgrade fairseq-ensemble."
        )


def report(error: BaseException) -> None:
    """Print a user's error. One from a loader's worker arrives wrapped in that worker's traceback."""
    print(f"error: {str(error).rpartition('EnsembleError: ')[2].strip()}", file=sys.stderr)


def report_system_error(error: OSError) -> None:
    """Print what the system refused. A full disk with no file's name is standard output's."""
    is_output = error.filename is None and error.errno in FULL_DISK
    subject = "Cannot write the output: " if is_output else f"{error.filename}: " if error.filename else ""
    print(f"error: {subject}{error.strerror or error}.", file=sys.stderr)
    try:
        sys.stdout.flush()
    except OSError:
        drop_unread_output()


def drop_unread_output() -> None:
    """Discard standard output once a reader such as `head` has left, or Python would fail again flushing it at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
