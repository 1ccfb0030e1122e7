"""The kinds of member: ours, other packages' (through an entry point), and a program's own."""

from collections.abc import Iterator

from ..data.checkpoints import trusting
from ..options import Options
from ..support.errors import EnsembleError
from ..support.registry import Registry
from .location import Location
from .member import MemberSpec

_KINDS = Registry(MemberSpec, "kind of member", "fairseq_ensemble.members")  # type: ignore[type-abstract]
register_member_kind = _KINDS.register


def open_member(name: str, options: Options) -> MemberSpec:
    """Opens the member that one entry of `--path` or `--lm-path` names. Later kinds are asked first."""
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
