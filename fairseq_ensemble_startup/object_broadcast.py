"""On a distributed resume, rank 0 sends the checkpoint's config through `torch.load`, which now refuses it."""

from types import ModuleType

import torch.distributed


def _broadcast_object(
    obj: object, src_rank: int, group: "torch.distributed.ProcessGroup", dist_device: torch.device
) -> object:
    box = [obj]
    torch.distributed.broadcast_object_list(box, src=src_rank, group=group, device=dist_device)
    return box[0]


def apply(distributed_utils: ModuleType) -> None:
    """Send objects with torch's `broadcast_object_list`."""
    vars(distributed_utils).update(_broadcast_object_slow=_broadcast_object)
