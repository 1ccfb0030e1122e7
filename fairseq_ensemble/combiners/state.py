"""State files, which hold a fitted combiner or selector. docs/formats.md describes them."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import safetensors
import safetensors.torch
from torch import Tensor

from ..support.arguments import checks_arguments, split_options
from ..support.errors import EnsembleError, require_format
from ..support.files import OutputFile
from ..support.naming import map_member_paths, split_view
from ..support.registry import Registry, name_of
from .base import COMBINERS, Combiner

AnyStateFile = TypeVar("AnyStateFile", bound="BaseStateFile")

_METADATA_KEY = "fairseq_ensemble"


def _without_root(path: str) -> str:
    return Path(path).name if Path(path).is_absolute() else path


@dataclass(frozen=True)
class Provenance:
    """What a combiner or a selector was fitted on. It is empty if that was not an ensemble's members."""

    members: list[str] = field(default_factory=list)  # fingerprints, in order
    member_names: list[str] = field(default_factory=list)
    dictionary: str = ""  # a fingerprint
    joint_ctc_weights: list[float] = field(default_factory=list)
    subset: str = ""
    revisions: list[str] = field(default_factory=list)  # each member's commit on the hub, if any came from there

    def as_stored(self) -> dict[str, object]:
        """The fields for a file, less absolute paths: the names serve only in messages, and it may be shared."""
        names = [map_member_paths(name, _without_root, _without_root) for name in self.member_names]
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
                model, view = split_view(self.member_names[position])
                pinned = f"{model.partition('@')[0]}@{revision}{view}"
                remedy = f"Refit it, or give {pinned}." if revision else "Refit it."
                raise EnsembleError(f"{path} was fitted on other members ({names}): {name} differs. {remedy}")
        if self.dictionary != present.dictionary:
            raise EnsembleError(f"{path} was fitted with another dictionary. Refit it.")


@dataclass(frozen=True)
class BaseStateFile:
    """A JSON header that names a class, its options and its provenance, and the state that the class learned."""

    registry: ClassVar[Registry]  # its noun is also the header's key for `name`
    format_version: ClassVar[int]

    path: Path
    name: str  # of the fitted class
    options: dict[str, object]
    provenance: Provenance
    state: dict[str, Any]

    @classmethod
    def header_for(cls, fitted: Any, provenance: Provenance | None, **more: object) -> dict[str, object]:
        """The header to store for a combiner or a selector."""
        return {
            "format": cls.format_version,
            cls.registry.noun: name_of(type(fitted)),
            "options": asdict(fitted.config),
            **more,
            "provenance": (provenance or Provenance()).as_stored(),
        }

    @classmethod
    def read(cls: type[AnyStateFile], path: Path) -> AnyStateFile:
        """Opens a state file of any release."""
        noun = cls.registry.noun
        writer = f"`fairseq-ensemble fit --{noun} NAME --output FILE`"
        if not path.is_file():
            raise EnsembleError(f"There is no state file {path}. {writer} writes one.")
        try:
            header = cls._read(path)
            require_format(header["format"], cls.format_version, str(path))
            provenance = Provenance(**header["provenance"])
            return cls(path, str(header[noun]), dict(header["options"]), provenance, dict(header["state"]))
        except EnsembleError:
            raise
        except (safetensors.SafetensorError, OSError, LookupError, TypeError, ValueError) as error:
            raise EnsembleError(f"{path} is cut short, or is not a file from {writer}.") from error

    def restore(self, name: str | None, options: str | Mapping[str, object] | None) -> Any:
        """Builds what was fitted. A name or options that were given as well must agree with the file."""
        registry, noun, path = self.registry, self.registry.noun, self.path
        # Importing a module runs it, so a file alone may not choose one.
        if name is None and self.name not in registry.names():
            raise EnsembleError(
                f"{path} holds the {noun} '{self.name}', which is not registered. "
                f"Name its class with --{noun} module:Class."
            )
        name = name or self.name
        if name_of(registry.find(name)) != self.name:
            raise EnsembleError(f"{path} was fitted for {self.name}, not {name}. Leave out --{noun}, or refit.")
        fitted = registry.build(name, self.options)
        if options and registry.build(name, self.options | split_options(options)).config != fitted.config:
            fitted_with = asdict(fitted.config)
            raise EnsembleError(f"{path} was fitted with {fitted_with}. Leave out --{noun}-options, or refit.")
        self.load_into(fitted)
        return fitted

    def load_into(self, fitted: Any) -> None:
        """Gives a new combiner or selector the state. Unless a subclass says otherwise, it is part of the header."""
        fitted.state = self.state

    @classmethod
    def _read(cls, path: Path) -> dict[str, Any]:
        return json.loads(path.read_bytes())


class CombinerStateFile(BaseStateFile):
    """A fitted combiner: a safetensors file, with the header in its metadata."""

    registry, format_version = COMBINERS, 2

    def load_into(self, combiner: Combiner) -> None:
        combiner.fitted_shape, tensors = self.state["shape"], self.state["tensors"]
        # A buffer's shape is known only after fitting, so the file's own tensors become the buffers.
        parameters = dict(combiner.named_parameters())
        combiner.remember(**{name: tensors[name] for name in tensors if "." not in name and name not in parameters})
        try:
            combiner.load_state_dict(tensors)
        except RuntimeError as error:
            raise EnsembleError(f"{self.path} does not fit the class {type(combiner).__name__}: {error}") from None

    @classmethod
    def _read(cls, path: Path) -> dict[str, Any]:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads(file.metadata()[_METADATA_KEY])
            require_format(header["format"], cls.format_version, str(path))  # a later one may have another checksum
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header["checksum"] != _checksum(tensors):
            raise EnsembleError(f"{path} is damaged: its contents do not match its checksum. Copy or fit it again.")
        shape = (int(header["shape"][0]), int(header["shape"][1])) if header["shape"] else None
        return header | {"state": {"shape": shape, "tensors": tensors}}


@checks_arguments
def save_combiner(
    combiner: Combiner, path: str | PathLike[str], provenance: Provenance | None = None, *, force: bool = False
) -> None:
    """Write a fitted combiner. Only with `force` does it replace a file that is not an earlier state, as written."""
    OutputFile(Path(path), "fit", force).write(serialize_combiner(combiner, provenance))


def serialize_combiner(combiner: Combiner, provenance: Provenance | None = None) -> bytes:
    """The bytes of a combiner's state file."""
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in combiner.state_dict().items()}
    if combiner.needs_fitting() and not tensors:
        raise EnsembleError(f"{name_of(type(combiner))} has nothing to save. Its fit must call self.remember(...).")
    header = CombinerStateFile.header_for(combiner, provenance, shape=combiner.fitted_shape) | {
        "checksum": _checksum(tensors)
    }
    return safetensors.torch.save(tensors, {_METADATA_KEY: json.dumps(header)})


def _checksum(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update((tensor.float() if tensor.is_floating_point() else tensor).numpy().tobytes())
    return digest.hexdigest()
