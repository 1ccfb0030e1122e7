"""`--engine`: which members run together."""

import logging
from collections.abc import Hashable, Sequence

from ..errors import EnsembleError
from ..hub import without_commit
from ..members import Group, Member
from ..members.stacked import StackedGroup, shape_of, why_unstackable
from ..members.stacked.support import LazyStackedModel
from ..members.wrappers import RemoteGroup, ReorderedGroup
from .encoded import Engine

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
            logger.info("not run: %s, because its weight is 0", without_commit(member.name))
        elif reason is None:
            by_shape.setdefault(shape_of(member), []).append(member)
        elif kind == "stacked":
            raise EnsembleError(f"The stacked engine cannot run {member.name}: {reason}. Use --engine auto.")
        else:
            logger.debug("generic engine: %s, because %s", member.name, reason)
            groups.append(build_group(member))
    for alike in by_shape.values():
        logger.debug("stacked engine: %s", ", ".join(member.name for member in alike))
        groups.append(_stack(alike, graphs))
    groups.sort(key=lambda group: [member is group.members[0] for member in members].index(True))
    home = members[0].device
    for index, group in enumerate(groups):
        if (own := group.members[0].device) != home:
            groups[index] = RemoteGroup(group, own)
    return Engine(members, groups, is_reference=kind == "generic")


def build_group(member: Member) -> Group:
    """What runs one member alone, in the ensemble's order of tokens."""
    if isinstance(member.model, LazyStackedModel):
        return _stack([member], graphs=False)
    return _in_order(member.spec.build_group(member))


def _stack(members: Sequence[Member], graphs: bool) -> Group:
    model = members[0].model
    return _in_order(
        model.stack(members, graphs) if isinstance(model, LazyStackedModel) else StackedGroup(members, graphs)
    )


def _in_order(group: Group) -> Group:
    order = group.members[0].target_order
    return group if order is None else ReorderedGroup(group, order)
