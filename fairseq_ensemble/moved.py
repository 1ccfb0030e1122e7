"""Modules that a release had under another name. The old name gives the same module object."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_STACKED = ("decoder", "encoder", "graphs", "group", "heap", "kernels", "layers", "operations", "support", "weights")
_NEW_NAMES = {
    "compat.lm_dictionary": "members.checkpoints.language_model",
    "data.declared_size": "data.sound",
    "data.resampling": "training.resampling",
    "decoding.generic": "members.checkpoints.generic",
    "decoding.member": "members.member",
    "decoding.remote": "members.remote",
    "decoding.stacked": "members.stacked",
    **{f"decoding.stacked.{name}": f"members.stacked.{name}" for name in _STACKED},
    "ensemble.averaging": "training.averaging",
    "ensemble.comparing.scored_subset": "analysis.scoring",
    "tasks.combiner_choice": "ensemble.combiner_choice",
}
_PREFIX = f"{__package__}."


class _Redirect:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_moved = name.startswith(_PREFIX) and name.removeprefix(_PREFIX) in _NEW_NAMES
        return ModuleSpec(name, self) if is_moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """The default placeholder will do."""

    def exec_module(self, placeholder: ModuleType) -> None:
        # The import system returns whatever is in `sys.modules` afterwards.
        old = placeholder.__name__
        sys.modules[old] = importlib.import_module(_PREFIX + _NEW_NAMES[old.removeprefix(_PREFIX)])


def redirect_old_names() -> None:
    sys.meta_path.insert(0, _Redirect())
