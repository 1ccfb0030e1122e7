"""What the hardware can do, which decides the precision that is fastest on it."""

from functools import cache

import torch

_TELLING = ("avx2", "avx512_bw", "avx_vnni", "avx512_vnni", "amx_int8", "avx512_bf16", "amx_bf16", "neon", "bf16")
# torch's older versions answer only these questions.
_QUESTIONS = {"avx512_vnni": "vnni", "amx_int8": "amx_tile", "avx512_bf16": "avx512_bf16", "avx2": "avx2"}


@cache
def features() -> tuple[str, ...]:
    """The names of those instruction sets that this CPU has."""
    if hasattr(torch.cpu, "get_capabilities"):
        return tuple(name for name in _TELLING if torch.cpu.get_capabilities().get(name))
    return tuple(name for name, asked in _QUESTIONS.items() if getattr(torch.cpu, f"_is_{asked}_supported")())


def with_float64(device: torch.device) -> torch.device:
    """The device itself, or the CPU for Apple's GPU, which has no float64."""
    return torch.device("cpu") if device.type == "mps" else device


def has_bfloat16() -> bool:
    """Whether this CPU has instructions for bfloat16."""
    return any(name.endswith("bf16") for name in features())
