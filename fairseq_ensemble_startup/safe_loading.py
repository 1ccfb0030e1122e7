"""Since torch 2.6 no fairseq checkpoint loads. Keep torch's safe unpickler, and allow the plain data they hold."""

import argparse
import collections
import os
import pickle
import re
import zipfile
from typing import Any, BinaryIO

TRUST_VARIABLE = "FAIRSEQ_ENSEMBLE_TRUST_CHECKPOINTS"
TRUST_ADVICE = f"If you trust its source, pass --trust-checkpoints or set {TRUST_VARIABLE}=1."


class CheckpointError(pickle.UnpicklingError):
    """A checkpoint is damaged, or unsafe to open."""


def is_trusting() -> bool:
    """Whether the user has allowed checkpoints to run code."""
    return os.environ.get(TRUST_VARIABLE) == "1"


def _clear_plugin_names(settings: object, seen: set[int]) -> None:
    """Clear stored settings that name a combiner or a selector to import, as our tasks would when fairseq sets up."""
    settings = vars(settings) if isinstance(settings, argparse.Namespace) else settings
    if id(settings) in seen or not isinstance(settings, dict | list | tuple):
        return
    seen.add(id(settings))
    if isinstance(settings, dict):
        for name in ("combiner", "selector"):
            if re.search("[:$]", str(settings.get(name))):
                settings[name] = None
    for value in settings.values() if isinstance(settings, dict) else settings:
        _clear_plugin_names(value, seen)


def _plain_data_types() -> list:
    import numpy as np
    from fairseq.data import Dictionary
    from fairseq.logging import meters

    allowed: list = [argparse.Namespace, collections.defaultdict, dict, Dictionary, np.ndarray, np.dtype]
    allowed += {type(np.dtype(code)) for code in "?bhilqBHILQefd"}
    # Files name these by the module that held them when they were written.
    for function in (np.empty(0).__reduce__()[0], np.float64(0).__reduce__()[0]):
        allowed += [(function, f"numpy.{core}.multiarray.{function.__name__}") for core in ("core", "_core")]  # type: ignore[union-attr]
    for meter in (meters.AverageMeter, meters.TimeMeter, meters.StopwatchMeter):
        allowed += [meter, (meter, f"fairseq.meters.{meter.__name__}")]
    return allowed


def load(file: str | os.PathLike[str] | BinaryIO, map_location: Any = "cpu", **options: Any) -> object:
    """Load a file as `torch.load` does. It runs pickled code only if the user has allowed that, to us or to torch."""
    import torch

    is_path = isinstance(file, str | os.PathLike)
    name = file if is_path else getattr(file, "name", "the checkpoint")
    if is_trusting():
        options["weights_only"] = False
    if is_path and zipfile.is_zipfile(file):
        options.setdefault("mmap", True)
    # Leaving the block removes what it names, so it must not name what the program had allowed itself.
    already_allowed = torch.serialization.get_safe_globals()
    newly_allowed = [kind for kind in _plain_data_types() if kind not in already_allowed]
    try:
        with torch.serialization.safe_globals(newly_allowed):
            state = torch.load(file, map_location=map_location, **options)
        if isinstance(state, dict) and not is_trusting():
            _clear_plugin_names([state.get("args"), state.get("cfg")], set())
        return state
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise CheckpointError(f"Cannot open checkpoint {name}: {error.strerror}.") from None
    except MemoryError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        needed = re.search(r"GLOBAL (\S+)|but got <class '(\S+)'>", str(error))
        if isinstance(error, pickle.UnpicklingError) and needed:
            raise CheckpointError(
                f"Checkpoint {name} needs pickled code ({needed[1] or needed[2]}), which could run anything on this "
                f"machine. {TRUST_ADVICE}"
            ) from None
        raise CheckpointError(
            f"{name} is empty, cut short or not a checkpoint. Check the path and the copy."
        ) from error


def read_checkpoint(file: str | os.PathLike[str] | BinaryIO, map_location: object = "cpu", **_: object) -> dict:
    """Load a file safely, and check that it is a fairseq checkpoint."""
    state = load(file, map_location)
    if not isinstance(state, dict) or "model" not in state:
        raise CheckpointError(f"{file} is a torch file, but not a fairseq checkpoint: it has no 'model' entry.")
    return state
