"""fairseq's commands show every error as a traceback. Show a user's mistake as its message alone."""

import logging
import sys
from pathlib import Path
from types import TracebackType

from fairseq_ensemble_startup.safe_loading import CheckpointError

from ..errors import FULL_DISK, EnsembleError, drop_unread_output, report, report_system_error
from ..runtime.heap import keep_temporaries


def adapt_fairseqs_command() -> None:
    """Under a `fairseq-*` command, set up plain errors and the allocator. A program that imports us keeps its own."""
    command = Path(sys.argv[0] if sys.argv else "")
    if not (command.name.startswith("fairseq-") or command.parent.name == "fairseq_cli"):
        return
    keep_temporaries()
    logging.raiseExceptions = False  # fairseq logs to standard output, and each line after a closed pipe would fail
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if isinstance(error, EnsembleError | CheckpointError):
            report(error)
        elif isinstance(error, BrokenPipeError):
            drop_unread_output()
        elif isinstance(error, OSError) and error.errno in FULL_DISK:
            report_system_error(error)
        else:
            previous(kind, error, traceback)

    sys.excepthook = hook
