"""Low-rank updates (LoRA; Hu et al., 2022) that are added beside a model's layers, and can be switched on and off.

They are never merged into the weights. So a model and its adapted forms share one copy of those, in int8 too.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor, nn


class Lora:
    """An adapter's matrices, by layer: `down` [rank, inputs] and `up` [outputs, rank]. `key` is a digest of them."""

    def __init__(self, key: str, matrices: Mapping[str, tuple[Tensor, Tensor]]) -> None:
        self.key, self.matrices = key, dict(matrices)

    def add_update(self, layer: str, x: Tensor, out: Tensor, factor: float = 1.0) -> None:
        """Adds any update of a layer to its output, [rows, outputs], for its input, [rows, inputs]."""
        if layer in self.matrices:
            down, up = (matrix.to(out) for matrix in self.matrices[layer])
            self.matrices[layer] = down, up  # so that they are moved only once
            out.addmm_(x.to(out) @ down.T, up.T, alpha=factor)


ACTIVE_LORA: ContextVar[Lora | None] = ContextVar("active_lora", default=None)


@contextmanager
def applying(lora: Lora | None) -> Iterator[None]:
    """A block in which adaptable layers add these updates."""
    token = ACTIVE_LORA.set(lora)
    try:
        yield
    finally:
        ACTIVE_LORA.reset(token)


def make_adaptable(model: nn.Module, layer: str) -> None:
    """Has one linear layer of a torch model add the active update."""

    def hook(_: nn.Module, inputs: tuple[Tensor], out: Tensor) -> None:
        if (lora := ACTIVE_LORA.get()) is not None:
            lora.add_update(layer, inputs[0].flatten(0, -2), out.view(-1, out.size(-1)))

    model.get_submodule(layer).register_forward_hook(hook)
