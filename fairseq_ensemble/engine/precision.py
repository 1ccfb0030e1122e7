"""Loading a member at the precision that the options ask for, or under `auto` at the fastest for its device."""

import logging
from collections.abc import Sequence

import torch
from torch import nn

from ..errors import EnsembleError
from ..members import Member, MemberSpec
from ..members.stacked.support import LazyStackedModel
from ..options import Options
from ..runtime import int8
from ..runtime.int8_modules import Int8Module
from ..runtime.operations import NARROWEST_FOR_KERNELS
from ..runtime.processor import has_bfloat16

logger = logging.getLogger(__name__)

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
    """Says where the members run and how, and warns if that is slow. Only a choice that was ours is always shown."""
    for device in dict.fromkeys(member.device for member in members):
        precision = precision_on(device, options)
        if options.precision == "auto" and precision == "int8" and not any(map(_is_int8, members)):
            precision = "float32"
        name = f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device
        logger.log(
            logging.INFO if options.precision == "auto" else logging.DEBUG, "Running on %s, in %s.", name, precision
        )
        if precision == "bfloat16" and device.type == "cpu" and not has_bfloat16():
            logger.info("This processor has no instructions for bfloat16, so it is slower than float32 or int8.")
        if precision == "int8":
            logger.log(
                logging.DEBUG if int8.method().kernels else logging.WARNING, "int8: %s", int8.method().description
            )
