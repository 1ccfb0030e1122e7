"""The processes of a torchrun job, which share out the batches and merge their results."""

import os
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch.distributed

# Ranks meet only at the end of a pass, which one may reach long before another. A dead rank is noticed at once.
_PATIENCE = timedelta(days=1)


@dataclass(frozen=True)
class Ranks:
    own: int = 0
    count: int = 1
    local: int = 0  # among this machine's

    @classmethod
    def join(cls) -> "Ranks":
        """Outside torchrun there is one rank."""
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return cls()
        if not torch.distributed.is_initialized():
            torch.distributed.init_process_group("gloo", timeout=_PATIENCE)  # only text is exchanged
        return cls(
            torch.distributed.get_rank(), torch.distributed.get_world_size(), int(os.environ.get("LOCAL_RANK", 0))
        )

    def gather(self, items: list[Any]) -> list[Any]:
        """Every rank's items, on every rank. It fails if a rank has died."""
        if self.count == 1:
            return items
        by_rank: list[Any] = [None] * self.count
        torch.distributed.all_gather_object(by_rank, items)
        return [item for own in by_rank for item in own]
