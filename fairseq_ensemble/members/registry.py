"""The kinds of member: ours, other packages' (through an entry point), and a program's own."""

import os
from collections.abc import Iterator, Sequence

from ..data.checkpoints import trusting
from ..options import Options
from ..support.errors import EnsembleError
from ..support.naming import split_view
from ..support.registry import Registry
from .location import Location
from .member import MemberSpec

_KINDS = Registry(MemberSpec, "kind of member", "fairseq_ensemble.members")  # type: ignore[type-abstract]
register_member_kind = _KINDS.register


def open_members(names: Sequence[str], options: Options) -> list[MemberSpec]:
    """Opens the entries of `--path`. A model and its views have one `location`, by which they share weights."""
    members: list[MemberSpec] = []
    models: dict[str, MemberSpec] = {}
    for position, (name, brackets) in enumerate(map(split_view, names)):
        key = os.path.realpath(name)  # so that a.pt and ./a.pt are one model
        is_repeated = key in models and not brackets and any(member is models[key] for member in members)
        if key not in models or is_repeated:  # a plain name that comes twice is two models, as in fairseq
            models[key] = open_member(name, options.for_member(position))
        members.append(models[key].as_view(brackets) if brackets else models[key])
    return members


def open_member(name: str, options: Options) -> MemberSpec:
    """Opens one model. Later kinds are asked first."""
    location = Location(name)
    with trusting(options.trust_checkpoints):
        for kind in _kinds_to_ask(location):
            if kind.recognizes(location, options):
                return kind(location, options)
    if not location.config:
        raise EnsembleError(f"{name} is a folder with no config.json. Give a checkpoint in it, or a model's folder.")
    architectures = ", ".join(location.config.get("architectures") or [str(location.config.get("model_type"))])
    raise EnsembleError(
        f"{name} is a {architectures}, which cannot be a member. A Hugging Face member has a CTC head, or is a "
        "transducer, a sequence-to-sequence model for speech or text, or a causal language model."
    )


def _kinds_to_ask(location: Location) -> Iterator[type[MemberSpec]]:
    """The registered kinds, and then fairseq's. The location is read as a checkpoint only if no other kind took it."""
    yield from map(_KINDS.find, reversed(_KINDS.names()))
    if location.checkpoint is not None:
        from .checkpoints.kinds import KINDS

        yield from KINDS
