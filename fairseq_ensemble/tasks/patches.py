"""Changes to fairseq's commands: our tasks load `--path` themselves, and a user's error needs no traceback."""

import logging
import sys
import weakref
from pathlib import Path
from types import TracebackType

from fairseq import checkpoint_utils

from fairseq_ensemble_startup.safe_loading import CheckpointError

from ..runtime.heap import keep_temporaries
from ..support.errors import FULL_DISK, EnsembleError, drop_unread_output, report, report_system_error

_stock_load = checkpoint_utils.load_model_ensemble
_current_loader: "weakref.ref[ModelLoader] | None" = None


class ModelLoader:
    """A task that loads its models in fairseq's place."""

    def load_named_models(self, names: list[str], overrides: dict[str, object], is_for_this_task: bool) -> object:
        """Load the models and a config, as fairseq returns them, or return None to leave the work to fairseq.

        `fairseq-generate` passes no task when it loads the language model, so such calls come here too.
        """
        raise NotImplementedError

    def take_over_loading(self) -> None:
        """Send fairseq's calls of `load_model_ensemble` to this task."""
        global _current_loader
        _current_loader, checkpoint_utils.load_model_ensemble = weakref.ref(self), _load


def _load(
    filenames: list[str], arg_overrides: dict | None = None, task: object = None, *rest: object, **options: object
) -> object:
    loader = _current_loader() if task is None and _current_loader is not None else task
    if isinstance(loader, ModelLoader):
        loaded = loader.load_named_models(list(filenames), dict(arg_overrides or {}), task is loader)
        if loaded is not None:
            return loaded
    return _stock_load(filenames, arg_overrides, task, *rest, **options)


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
