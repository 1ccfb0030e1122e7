"""Where an ensemble runs: which process of a torchrun job this is, and which devices that process uses."""

import atexit
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
from torch import distributed

from ..errors import EnsembleError
from ..options import Options

logger = logging.getLogger(__name__)

Item = TypeVar("Item")

# Ranks meet only at the end of a pass, which one may reach long before another. A dead rank is noticed at once.
_PATIENCE = timedelta(days=1)


@dataclass(frozen=True)
class Ranks:
    """This process among those that share out the batches and merge their results."""

    rank: int = 0
    count: int = 1
    local: int = 0  # among this machine's

    @classmethod
    def join(cls) -> "Ranks":
        """Joins the job. Outside torchrun there is one rank."""
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return cls()
        if not distributed.is_initialized():
            distributed.init_process_group("gloo", timeout=_PATIENCE)  # only text is exchanged
            atexit.register(_leave)
        return cls(distributed.get_rank(), distributed.get_world_size(), int(os.environ.get("LOCAL_RANK", 0)))

    def gather(self, items: list[Item]) -> list[Item]:
        """Every rank's items, on every rank. It fails if a rank has died."""
        if self.count == 1:
            return items
        by_rank: list[list[Item]] = [[]] * self.count
        distributed.all_gather_object(by_rank, items)
        return [item for gathered in by_rank for item in gathered]


def _leave() -> None:
    """Stops gloo's threads, which can abort the process if they are still at work when Python shuts down."""
    if distributed.is_initialized():
        # torch 2.7 holds the GIL while it waits for those threads, which need it to free the last gather's tensors.
        time.sleep(0.5)
        distributed.destroy_process_group()


def choose_devices(options: Options, local_rank: int) -> list[torch.device]:
    """The devices that the options name, or else this rank's GPU if it can be used."""
    if (names := options.member_devices) is None:
        may_use_gpu = not options.cpu and options.precision != "int8"
        return [(may_use_gpu and _working_gpu(local_rank)) or torch.device("cpu")]
    devices = []
    for name in names.split(",") if isinstance(names, str) else names:
        if name.strip().partition(":")[0] not in ("cpu", "cuda", "mps"):
            raise EnsembleError(f"--member-devices: cannot use '{name}'. Members run on cpu, cuda, cuda:N or mps.")
        try:
            devices.append(_try_out(name.strip()))
        except (RuntimeError, AssertionError) as error:
            raise EnsembleError(f"--member-devices: cannot use '{name}'. {str(error).splitlines()[0]}") from None
    if not devices or (options.cpu and any(device.type != "cpu" for device in devices)):
        raise EnsembleError("--member-devices needs at least one device, and with --cpu only the CPU.")
    return devices


@contextmanager
def explaining_full_gpu() -> Iterator[None]:
    """Turns a GPU's running out of memory into an error with the remedies."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise EnsembleError(
            "The GPU ran out of memory. Give a smaller --max-tokens, spread the members with --member-devices, or "
            "give --cpu."
        ) from None


def _working_gpu(local_rank: int) -> torch.device | None:
    if not torch.cuda.is_available():
        return None
    try:
        return _try_out(f"cuda:{local_rank % torch.cuda.device_count()}")
    except RuntimeError as error:
        logger.warning("The GPU cannot be used, so the CPU is: %s", str(error).splitlines()[0])
        return None


def _try_out(name: str) -> torch.device:
    """Runs a kernel there. torch calls a GPU available even if it was built with no kernels for that one."""
    result = torch.ones(1, device=name) + 1
    result.item()  # which waits for the kernel, and so for its error
    return result.device
