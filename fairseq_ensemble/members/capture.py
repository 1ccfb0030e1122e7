"""Capturing work as a CUDA graph. Without a GPU the work simply runs again."""

from collections.abc import Callable

import torch
from torch import Tensor

_WARM_UP_RUNS = 2


def bucket_size(count: int) -> int:
    return 1 << (count - 1).bit_length()


def capture(work: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """`work` must read and write tensors of fixed shapes at fixed addresses."""
    if device.type != "cuda":
        return work
    with torch.cuda.device(device):
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_RUNS):
                work()
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            output = work()

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay
