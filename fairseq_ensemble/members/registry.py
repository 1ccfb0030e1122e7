"""The kinds of member: ours, other packages' (through an entry point), and a program's own."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import entry_points
from typing import TypeVar

from ..data.checkpoints import trusting
from ..errors import EnsembleError
from .location import Location
from .spec import MemberOptions, MemberSpec

ENTRY_POINT_GROUP = "fairseq_ensemble.members"

Kind = TypeVar("Kind", bound=type[MemberSpec])
_KINDS: dict[str, type[MemberSpec]] = {}


def register_member_kind(name: str) -> Callable[[Kind], Kind]:
    """A later kind is asked before an earlier one, so yours comes before ours."""

    def register(kind: Kind) -> Kind:
        if not (isinstance(kind, type) and issubclass(kind, MemberSpec)):
            raise EnsembleError(f"'{name}' must name a subclass of MemberSpec, but it is {kind!r}.")
        if _KINDS.setdefault(name, kind) is not kind:
            raise EnsembleError(f"The kind '{name}' is taken by {_KINDS[name].__module__}. Choose another name.")
        return kind

    return register


@cache
def _register_installed_kinds() -> None:
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        register_member_kind(entry.name)(entry.load())


def open_member(name: str, options: MemberOptions) -> MemberSpec:
    """The member that one entry of `--path` or `--lm-path` names."""
    _register_installed_kinds()
    location = Location(name)
    with trusting(options.trust_checkpoints):
        for kind in reversed(_KINDS.values()):
            if kind.recognizes(location, options):
                return kind(location, options)
    if not location.config:
        raise EnsembleError(f"{name} is a folder with no config.json. Give a checkpoint in it, or a model's folder.")
    architectures = ", ".join(location.config.get("architectures") or [str(location.config.get("model_type"))])
    raise EnsembleError(
        f"{name} is a {architectures}, which cannot be a member. A Hugging Face member has a CTC head, or is a "
        "sequence-to-sequence model for speech or text, or a causal language model."
    )
