"""A fitted combiner as one safetensors file. docs/formats.md describes it."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from ..support.arguments import checks_arguments
from ..support.errors import EnsembleError, require_format
from ..support.files import OutputFile
from ..support.registry import name_of
from .base import Combiner

FORMAT_VERSION = 2
_METADATA_KEY = "fairseq_ensemble"


@dataclass(frozen=True)
class Provenance:
    """What a combiner was fitted on. It is empty for classifiers that are not fairseq's."""

    members: list[str] = field(default_factory=list)  # fingerprints, in order
    member_names: list[str] = field(default_factory=list)
    dictionary: str = ""  # a fingerprint
    joint_ctc_weights: list[float] = field(default_factory=list)
    subset: str = ""
    revisions: list[str] = field(default_factory=list)  # each member's commit on the hub, if any came from there

    def as_stored(self) -> dict[str, object]:
        """The fields for a file, less absolute paths: the names serve only in messages, and it may be shared."""
        names = [Path(name).name if Path(name).is_absolute() else name for name in self.member_names]
        return asdict(self) | {"member_names": names}

    def require_same(self, present: "Provenance", path: Path) -> None:
        """Refuse other members than these, for the state in `path`."""
        if not self.members:
            return
        names = ":".join(map(str, self.member_names))
        if self.members != present.members and sorted(self.members) == sorted(present.members):
            order = ":".join(present.member_names[present.members.index(member)] for member in self.members)
            raise EnsembleError(f"{path} was fitted on these members in another order. Use --path {order}")
        if len(self.members) != len(present.members):
            raise EnsembleError(
                f"{path} was fitted on {len(self.members)} members ({names}), not {len(present.members)}. Refit it."
            )
        for position, name in enumerate(present.member_names):
            if present.members[position] != self.members[position]:
                revision = self.revisions[position] if self.revisions else ""
                pinned = f"{self.member_names[position].partition('@')[0]}@{revision}"
                remedy = f"Refit it, or give {pinned}." if revision else "Refit it."
                raise EnsembleError(f"{path} was fitted on other members ({names}): {name} differs. {remedy}")
        if self.dictionary != present.dictionary:
            raise EnsembleError(f"{path} was fitted with another dictionary. Refit it.")


@checks_arguments
def save_combiner(
    combiner: Combiner, path: str | PathLike[str], provenance: Provenance | None = None, *, force: bool = False
) -> None:
    """Write a fitted combiner. Only with `force` does it replace a file that is not an earlier state, as written."""
    OutputFile(Path(path), "fit", force).write(serialize(combiner, provenance))


def serialize(combiner: Combiner, provenance: Provenance | None = None) -> bytes:
    """The bytes of a combiner's state file."""
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in combiner.state_dict().items()}
    if combiner.needs_fitting() and not tensors:
        raise EnsembleError(f"{name_of(type(combiner))} has nothing to save. Its fit must call self.remember(...).")
    header = {
        "format": FORMAT_VERSION,
        "combiner": name_of(type(combiner)),
        "options": asdict(combiner.config),
        "shape": combiner.fitted_shape,
        "provenance": (provenance or Provenance()).as_stored(),
        "checksum": _checksum(tensors),
    }
    return safetensors.torch.save(tensors, {_METADATA_KEY: json.dumps(header)})


@dataclass(frozen=True)
class StateFile:
    """The contents of a file that `fairseq-ensemble fit` wrote."""

    path: Path
    combiner: str
    options: dict[str, object]
    shape: tuple[int, int] | None
    provenance: Provenance
    tensors: dict[str, Tensor]

    @classmethod
    def read(cls, path: Path) -> "StateFile":
        """Open a state file of any release, and check it against its checksum."""
        if not path.is_file():
            raise EnsembleError(f"There is no state file {path}. `fairseq-ensemble fit --output FILE` writes one.")
        try:
            with safetensors.safe_open(path, "pt") as file:
                header = json.loads(file.metadata()[_METADATA_KEY])
                require_format(header["format"], FORMAT_VERSION, str(path))
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if header["checksum"] != _checksum(tensors):
                raise EnsembleError(f"{path} is damaged: its contents do not match its checksum. Copy or fit it again.")
            shape = (int(header["shape"][0]), int(header["shape"][1])) if header["shape"] else None
            provenance = Provenance(**header["provenance"])
            return cls(path, str(header["combiner"]), dict(header["options"]), shape, provenance, tensors)
        except EnsembleError:
            raise
        except (safetensors.SafetensorError, OSError, LookupError, TypeError, ValueError) as error:
            raise EnsembleError(f"{path} is cut short, or is not a file from `fairseq-ensemble fit`.") from error

    def load_into(self, combiner: Combiner) -> None:
        """Give a new combiner the fitted state."""
        combiner.fitted_shape = self.shape
        # A buffer's shape is known only after fitting, so the file's own tensors become the buffers.
        parameters = dict(combiner.named_parameters())
        combiner.remember(**{k: v for k, v in self.tensors.items() if "." not in k and k not in parameters})
        try:
            combiner.load_state_dict(self.tensors)
        except RuntimeError as error:
            raise EnsembleError(f"{self.path} does not fit the class {type(combiner).__name__}: {error}") from None


def _checksum(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update((tensor.float() if tensor.is_floating_point() else tensor).numpy().tobytes())
    return digest.hexdigest()
