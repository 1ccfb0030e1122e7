"""On a distributed resume, rank 0 sends the checkpoint's config through `torch.load`, which now refuses it."""

from typing import Any


def _broadcast_object(obj: Any, src_rank: int, group: Any, dist_device: Any) -> Any:
    import torch.distributed

    box = [obj]
    torch.distributed.broadcast_object_list(box, src=src_rank, group=group, device=dist_device)
    return box[0]


def apply(distributed_utils: Any) -> None:
    distributed_utils._broadcast_object_slow = _broadcast_object
