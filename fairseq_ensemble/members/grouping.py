"""`--engine`: which members run together."""

import logging
from collections.abc import Collection, Hashable, Sequence
from functools import partial

from ..errors import EnsembleError
from ..hub import without_commit
from ..options import Options
from ..runtime.processor import with_float64
from .member import Group, Member
from .stacked.fairseq_group import StackedGroup
from .stacked.support import LazyStackedModel, shape_of, why_unstackable
from .wrappers import DeferredGroup, RemoteGroup, ReorderedGroup

logger = logging.getLogger(__name__)


def build_groups(members: Sequence[Member], used: Collection[int], options: Options) -> list[Group]:
    """Groups the members at the positions `used`. `--engine stacked` refuses any that `auto` would not stack."""
    groups: list[Group] = []
    by_shape: dict[Hashable, list[Member]] = {}
    for position, member in enumerate(members):
        reason = "--engine generic was given" if options.engine == "generic" else why_unstackable(member)
        if position not in used:
            logger.info("not run: %s, because its weight is 0", without_commit(member.name))
        elif reason is None:
            by_shape.setdefault(shape_of(member), []).append(member)
        elif options.engine == "stacked":
            raise EnsembleError(f"The stacked engine cannot run {member.name}: {reason}. Use --engine auto.")
        else:
            logger.debug("generic engine: %s, because %s", member.name, reason)
            groups.append(build_group(member))
    for alike in by_shape.values():
        logger.debug("stacked engine: %s", ", ".join(member.name for member in alike))
        is_waiting = isinstance(alike[0].model, LazyStackedModel) and options.is_on_demand(alike[0].name)
        build = partial(_stack, alike, options.cuda_graphs)
        groups.append(DeferredGroup(alike, build) if is_waiting and len(alike) == 1 else build())
    groups.sort(key=lambda group: [member is group.members[0] for member in members].index(True))
    home = with_float64(members[0].device)
    return [group if (device := group.members[0].device) == home else RemoteGroup(group, device) for group in groups]


def build_group(member: Member) -> Group:
    """Builds what runs one member alone, in the ensemble's order of tokens."""
    if isinstance(member.model, LazyStackedModel):
        return _stack([member], graphs=False)
    return _in_order(member.spec.build_group(member))


def _stack(members: Sequence[Member], graphs: bool) -> Group:
    model = members[0].model
    is_lazy = isinstance(model, LazyStackedModel)
    return _in_order(model.stack(members, graphs) if is_lazy else StackedGroup(members, graphs))


def _in_order(group: Group) -> Group:
    order = group.members[0].target_order
    return group if order is None else ReorderedGroup(group, order)
