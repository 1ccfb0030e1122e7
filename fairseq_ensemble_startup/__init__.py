"""Start-up hook that lets stock fairseq 0.12 run on today's Python and torch.

The `fairseq-*` commands import fairseq before they read `--user-dir`, so these patches cannot live in the plugin.
A `.pth` file calls `install`, which does nothing more until fairseq or hydra is imported, and nothing at all where
fairseq is not installed. This package is never the first to import `fairseq_ensemble`: fairseq refuses a `--user-dir`
that is already imported from another path.
"""

import os
import sys
from collections.abc import Sequence
from types import ModuleType

SKIP_VARIABLE = "FAIRSEQ_ENSEMBLE_SKIP_PATCHES"

# The functions of patches.py. These run before fairseq or hydra starts to load...
_BEFORE_IMPORT = ("dataclass_defaults", "removed_stdlib")
# ...and these right after the module that they patch has loaded.
_AFTER_IMPORT = {
    "hydra._internal.utils": ["hydra_errors"],
    "fairseq.checkpoint_utils": ["safe_loading", "checkpoint_copies"],
    "fairseq.modules.transformer_layer": ["encoder_fast_path", "encoder_copies"],
    "fairseq.data.audio.audio_utils": ["sox_effects"],
    "fairseq.data.data_utils": ["numpy_aliases"],
    "fairseq.data.token_block_dataset": ["numpy_aliases"],
    "fairseq.data.language_pair_dataset": ["numpy_aliases"],
    "fairseq.models.distributed_fairseq_model": ["unused_parameters"],
    "fairseq.utils": ["clone_root", "late_registration"],
    "fairseq.distributed.utils": ["object_broadcast", "removed_jit"],
}
_applied: set[tuple[object, ...]] = set()


def _apply(names: Sequence[str], *arguments: object) -> None:
    # They are noted first, because importing `patches` passes through the finder again.
    pending = [name for name in names if (name, *arguments) not in _applied]
    _applied.update((name, *arguments) for name in pending)
    skipped = os.environ.get(SKIP_VARIABLE, "").split(",")
    for name in pending:
        if name not in skipped and "all" not in skipped:
            from . import patches

            getattr(patches, name)(*arguments)


def _has_fairseq() -> bool:
    """Asked at each import and not at start-up, when a clone of fairseq may not be on the path yet."""
    finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec") and not isinstance(finder, _Finder))
    return "fairseq" in sys.modules or any(finder.find_spec("fairseq", None) for finder in finders)


def _patches_for(name: str) -> list[str]:
    """The patches to run after a module loads. Each of fairseq's gets `safe_eval`, since it may call `eval`."""
    patches = [*_AFTER_IMPORT.get(name, ()), *(["safe_eval"] if name.startswith("fairseq.") else [])]
    return patches if patches and _has_fairseq() else []


def _patch_module(module: ModuleType) -> None:
    _apply(_patches_for(module.__name__), module)


class _Finder:
    """Watches imports, and leaves the finding to the other finders."""

    def find_spec(self, name: str, path: list[str] | None = None, target: object = None) -> object:
        # Another finder may load hydra itself, as pytest's does for its plugins. Then the next import triggers these.
        if (name in ("fairseq", "hydra") or "hydra" in sys.modules) and _has_fairseq():
            _apply(_BEFORE_IMPORT)
        if not _patches_for(name):
            return None
        from .patches import spec_with_callback

        return spec_with_callback(name, path, _patch_module)


def install() -> None:
    """Patch fairseq when it is imported, or now if it already is. Calling this twice is harmless."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())  # type: ignore[arg-type]
    for name, module in list(sys.modules.items()):
        if _patches_for(name) and isinstance(module, ModuleType):
            _patch_module(module)
