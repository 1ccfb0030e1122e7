"""The two ways that combiners fit their parameters."""

from collections.abc import Callable

import torch
from torch import Tensor

_STEPS = 1200
_STEPS_PER_CHECK = 50
_BATCH_ROWS = 512
_CHECK_ROWS = 8192


@torch.enable_grad()
def minimize(loss: Callable[[Tensor], Tensor], start: Tensor) -> Tensor:
    """Find a minimum by L-BFGS, which suits a few parameters and a smooth loss."""
    point = start.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([point], max_iter=40, tolerance_change=1e-7, line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        optimizer.zero_grad()
        value = loss(point)
        value.backward()
        return value

    optimizer.step(evaluate)
    return point.detach()


@torch.enable_grad()
def train_with_early_stopping(
    loss: Callable[[dict[str, Tensor], Tensor], Tensor], start: dict[str, Tensor], is_held_out: Tensor
) -> dict[str, Tensor]:
    """Run Adam on `loss(parameters, rows)`. Returns what did best on the held-out rows, which may be `start` itself."""
    random = torch.Generator().manual_seed(0)
    held_out, training = is_held_out.nonzero()[:, 0], (~is_held_out).nonzero()[:, 0]
    held_out = held_out[torch.randperm(len(held_out), generator=random)[:_CHECK_ROWS]]
    parameters = {name: value.clone().requires_grad_() for name, value in start.items()}
    optimizer = torch.optim.Adam(parameters.values(), lr=0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _STEPS)
    best, best_loss = start, float(loss(start, held_out))
    # A small set needs no more than about a hundred passes.
    for step in range(1, min(_STEPS, 100 + len(training) // 4) + 1 if len(training) else 0):
        optimizer.zero_grad()
        loss(parameters, training[torch.randint(len(training), (_BATCH_ROWS,), generator=random)]).backward()
        optimizer.step()
        schedule.step()
        if step % _STEPS_PER_CHECK == 0:
            snapshot = {name: value.detach().clone() for name, value in parameters.items()}
            if (held_out_loss := float(loss(snapshot, held_out))) < best_loss:
                best, best_loss = snapshot, held_out_loss
    return best
