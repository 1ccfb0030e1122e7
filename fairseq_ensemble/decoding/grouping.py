"""`--engine`: which members run together."""

from collections.abc import Sequence

from ..errors import EnsembleError
from .engine import Engine
from .generic import GenericGroup
from .member import Member

ENGINES = ("auto", "generic")


def build_engine(members: Sequence[Member], used: Sequence[int], kind: str, eos: int) -> Engine:
    """An engine that runs the members at the positions `used`."""
    if kind not in ENGINES:
        raise EnsembleError(f"Unknown engine '{kind}'. Choose from: {', '.join(ENGINES)}.")
    return Engine(members, [GenericGroup(members[position]) for position in used], eos)
