"""A model that exists only on the stacked engine."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence

import torch
from torch import nn

from ..member import Group, Member


class Unbuilt(nn.Module, ABC):
    """Its weights stay on disk until it is known which members share its stack."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self.placement = nn.Parameter(torch.empty(1, device=device, dtype=dtype), requires_grad=False)

    @abstractmethod
    def shape(self) -> Hashable:
        """Equal for models that can share a stack."""

    @abstractmethod
    def stack(self, members: Sequence[Member], use_graphs: bool) -> Group:
        """The first of `members` holds this model."""
