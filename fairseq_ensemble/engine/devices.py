"""Where an ensemble runs, and how: this process of a torchrun job, its devices and the members' precision."""

import atexit
import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
from torch import distributed, nn

from ..members import Member, MemberSpec
from ..members.stacked import LazyStackedModel
from ..options import Options
from ..runtime import int8
from ..runtime.int8_modules import Int8Module
from ..runtime.machine import has_bfloat16
from ..runtime.operations import NARROWEST_FOR_KERNELS
from ..support.errors import EnsembleError

logger = logging.getLogger(__name__)

Item = TypeVar("Item")

# Ranks meet only at the end of a pass, which one may reach long before another. A dead rank is noticed at once.
_GATHER_TIMEOUT = timedelta(days=1)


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
            distributed.init_process_group("gloo", timeout=_GATHER_TIMEOUT)  # only text is exchanged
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
    names = options.member_devices
    if names is None:
        may_use_gpu = not options.cpu and options.precision != "int8"
        gpu = _working_gpu(local_rank) if may_use_gpu else None
        return [gpu or torch.device("cpu")]
    devices = []
    for name in names.split(",") if isinstance(names, str) else names:
        if name.strip().partition(":")[0] not in ("cpu", "cuda", "mps"):
            raise EnsembleError(f"--member-devices: cannot use '{name}'. Members run on cpu, cuda, cuda:N or mps.")
        try:
            devices.append(_tested_device(name.strip()))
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
        return _tested_device(f"cuda:{local_rank % torch.cuda.device_count()}")
    except RuntimeError as error:
        logger.warning("The GPU cannot be used, so the CPU is: %s", str(error).splitlines()[0])
        return None


def _tested_device(name: str) -> torch.device:
    """Runs a kernel there. torch calls a GPU available even if it was built with no kernels for that one."""
    result = torch.ones(1, device=name) + 1
    result.item()  # which waits for the kernel, and so for its error
    return result.device


_DTYPES = {"float32": torch.float32, "int8": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_FIRST_WITH_BFLOAT16 = (8, 0)  # of CUDA's compute capabilities


def precision_on(device: torch.device, options: Options) -> str:
    """The name of the members' arithmetic on a device."""
    if options.precision != "auto":
        return "float16" if options.fp16 else options.precision or "float32"
    if device.type == "cpu":  # without our kernels, int8 is slower than float32
        return "int8" if not options.cuda_graphs and int8.method().kernels else "float32"
    # bfloat16 cannot overflow where float32 does not.
    has_wide_range = device.type == "cuda" and torch.cuda.get_device_capability(device) >= _FIRST_WITH_BFLOAT16
    return "bfloat16" if has_wide_range else "float16"


def load_model(member: MemberSpec, device: torch.device) -> nn.Module:
    """Loads a member. It is quantised at once, so that only one is ever in float32."""
    require_cpu_for_int8(device, member.options)
    precision = precision_on(device, member.options)
    model = member.load(device, _DTYPES[precision])
    if precision == "int8" and (member.options.precision == "int8" or _gains_from_int8(model)):
        member.quantize(model)
    return model


def _gains_from_int8(model: nn.Module) -> bool:
    widths = (min(layer.weight.shape) for layer in model.modules() if isinstance(layer, nn.Linear))
    return isinstance(model, LazyStackedModel) or max(widths, default=0) >= NARROWEST_FOR_KERNELS


def _is_int8(member: Member) -> bool:
    is_quantized = any(isinstance(layer, Int8Module) for layer in member.model.modules())
    return is_quantized or isinstance(member.model, LazyStackedModel)


def require_cpu_for_int8(device: torch.device, options: Options) -> None:
    """Refuses `--precision int8` on a GPU."""
    if options.precision == "int8" and device.type != "cpu":
        raise EnsembleError("--precision int8 is for the CPU. Add --cpu, or give --precision auto.")


def log_precision(members: Sequence[Member], options: Options) -> None:
    """Says where the members run and how, and warns if that is slow. Only `--precision auto` is logged at INFO."""
    for device in dict.fromkeys(member.device for member in members):
        precision = precision_on(device, options)
        if options.precision == "auto" and precision == "int8" and not any(map(_is_int8, members)):
            precision = "float32"
        name = f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device
        level = logging.INFO if options.precision == "auto" else logging.DEBUG
        logger.log(level, "Running on %s, in %s.", name, precision)
        if precision == "bfloat16" and device.type == "cpu" and not has_bfloat16():
            logger.info("This processor has no instructions for bfloat16, so it is slower than float32 or int8.")
        if precision == "int8":
            method = int8.method()
            logger.log(logging.DEBUG if method.kernels else logging.WARNING, "int8: %s", method.description)
