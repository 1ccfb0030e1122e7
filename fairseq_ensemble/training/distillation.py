"""The loss that draws a student towards its teachers' distribution."""

from typing import NamedTuple

from torch import Tensor


class Lesson(NamedTuple):
    """The teachers' likeliest tokens at each position of some texts. Both are [positions, top k]."""

    tokens: Tensor
    log_probs: Tensor


def distillation_loss(log_probs: Tensor, lesson: Lesson, temperature: float) -> Tensor:
    """The cross-entropy at each position, with both sides softened. `log_probs` are the student's.

    The square keeps the size of the gradient the same at any temperature (Hinton, Vinyals and Dean, 2015).
    """
    softened = log_probs if temperature == 1 else (log_probs / temperature).log_softmax(-1)
    wanted = (lesson.log_probs / temperature).softmax(-1)
    return -(temperature**2) * (wanted * softened.gather(-1, lesson.tokens)).sum(-1)
