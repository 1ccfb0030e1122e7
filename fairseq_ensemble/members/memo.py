"""Encoder outputs kept between passes over the same data."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from torch import Tensor, uint8

_BUDGET_BYTES = 3 * 2**30

EncodesEach = Callable[[Sequence[Tensor]], Iterable[Tensor]]  # from some inputs without padding to their outputs


class EncoderMemo:
    """Caches the first encoder outputs that fit. Passes repeat in one order, so replacing old ones would never hit."""

    def __init__(self) -> None:
        self._outputs: dict[tuple[str, bytes], Tensor] = {}
        self._free_bytes: int | None = None

    @contextmanager
    def remembering(self) -> Iterator[None]:
        """Turns the cache on for a block, and empties it when the outermost such block ends."""
        if self._free_bytes is not None:
            yield
            return
        self._free_bytes = _BUDGET_BYTES
        try:
            yield
        finally:
            self._outputs, self._free_bytes = {}, None

    def recall(self, member: str, source: Tensor, encode: Callable[[Tensor], Tensor]) -> Tensor:
        """Returns `encode(source)`, from the cache if this member has encoded the same source."""
        (output,) = self.recall_each(member, [source], partial(map, encode))
        return output

    def recall_each(self, member: str, sources: Sequence[Tensor], encode: EncodesEach) -> Iterator[Tensor]:
        """Yields each source's output. Those that the cache lacks are encoded together."""
        if self._free_bytes is None:
            yield from encode(sources)
            return
        keys = [(member, hashlib.sha256(one.cpu().contiguous().view(uint8).numpy().data).digest()) for one in sources]
        held = [self._outputs.get(key) for key in keys]
        new = iter(encode([source for source, output in zip(sources, held, strict=True) if output is None]))
        for key, source, kept in zip(keys, sources, held, strict=True):
            output = next(new) if kept is None else kept.to(source.device)
            if kept is None and output.nbytes <= self._free_bytes:
                self._outputs[key] = output.to("cpu", copy=True)  # it may be a view of a larger tensor
                self._free_bytes -= output.nbytes
            yield output
