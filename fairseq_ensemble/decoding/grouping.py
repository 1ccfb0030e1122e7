"""`--engine`: which members run together."""

import logging
from collections.abc import Hashable, Sequence

from ..errors import EnsembleError
from ..members import Group, Member
from ..members.remote import RemoteGroup
from ..members.reordered import ReorderedGroup
from ..members.stacked import StackedGroup, shape_of, why_unstackable
from .engine import Engine

logger = logging.getLogger(__name__)

ENGINES = ("auto", "stacked", "generic")


def build_engine(members: Sequence[Member], used: Sequence[int], kind: str, graphs: bool = False) -> Engine:
    """An engine for the members at the positions `used`. `stacked` refuses any that `auto` would not stack."""
    if kind not in ENGINES:
        raise EnsembleError(f"Unknown engine '{kind}'. Choose from: {', '.join(ENGINES)}.")
    if graphs and kind == "generic":
        raise EnsembleError("--cuda-graphs belongs to the stacked engine. Leave out --engine generic.")
    groups: list[Group] = []
    by_shape: dict[Hashable, list[Member]] = {}
    for position, member in enumerate(members):
        reason = "--engine generic was given" if kind == "generic" else why_unstackable(member)
        if position not in used:
            logger.info("not run: %s, because its weight is 0", member.name)
        elif reason is None:
            by_shape.setdefault(shape_of(member), []).append(member)
        elif kind == "stacked":
            raise EnsembleError(f"The stacked engine cannot run {member.name}: {reason}. Use --engine auto.")
        else:
            logger.info("generic engine: %s, because %s", member.name, reason)
            groups.append(build_group(member))
    for alike in by_shape.values():
        logger.info("stacked engine: %s", ", ".join(member.name for member in alike))
        groups.append(StackedGroup(alike, graphs))
    groups.sort(key=lambda group: [member is group.members[0] for member in members].index(True))
    home = members[0].device
    for index, group in enumerate(groups):
        if (own := group.members[0].device) != home:
            groups[index] = RemoteGroup(group, own)
    return Engine(members, groups, is_reference=kind == "generic")


def build_group(member: Member) -> Group:
    """What runs one member alone, in the ensemble's order of tokens."""
    group = member.spec.build_group(member)
    return group if member.target_order is None else ReorderedGroup(group, member.target_order)
