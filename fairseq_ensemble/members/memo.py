"""Encoder outputs kept between passes over the same data."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import Tensor, uint8

_BUDGET_BYTES = 3 * 2**30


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
        if self._free_bytes is None:
            return encode(source)
        key = member, hashlib.sha256(source.cpu().contiguous().view(uint8).numpy().data).digest()
        if key in self._outputs:
            return self._outputs[key].to(source.device)
        output = encode(source)
        if output.nbytes <= self._free_bytes:
            self._outputs[key] = output.cpu()
            self._free_bytes -= output.nbytes
        return output
