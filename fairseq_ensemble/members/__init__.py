"""What a member is, and the adapters that run each kind. docs/extending.md shows how to write one."""

from ..data.vocabulary import Tokenizer
from . import pretrained  # noqa: F401 (importing a kind registers it)
from .capabilities import BranchDecoder, EncodedGroup, GroupDecoder
from .location import Location
from .member import Group, Limits, Member, MemberSpec, Source
from .registry import open_member, register_member_kind
from .token_set import Letters
from .unpadded import CtcGroup

__all__ = [
    "BranchDecoder",
    "CtcGroup",
    "EncodedGroup",
    "Group",
    "GroupDecoder",
    "Letters",
    "Limits",
    "Location",
    "Member",
    "MemberSpec",
    "Source",
    "Tokenizer",
    "open_member",
    "register_member_kind",
]
