"""fairseq's commands load `--path` and `--lm-path` themselves, and know only checkpoints. Our tasks take that over."""

import weakref

from fairseq import checkpoint_utils

_stock_load = checkpoint_utils.load_model_ensemble
_latest: "weakref.ref[LoadsItsMembers] | None" = None


class LoadsItsMembers:
    """A task that loads its models in fairseq's place."""

    def load_named_models(self, names: list[str], overrides: dict[str, object], names_this_task: bool) -> object:
        """Load the models and a config, as fairseq returns them, or return None to leave the work to fairseq.

        `fairseq-generate` passes no task when it loads the language model, so such calls come here too.
        """
        raise NotImplementedError

    def take_over_loading(self) -> None:
        """Send fairseq's calls of `load_model_ensemble` to this task."""
        global _latest
        _latest, checkpoint_utils.load_model_ensemble = weakref.ref(self), _load


def _load(
    filenames: list[str], arg_overrides: dict | None = None, task: object = None, *rest: object, **options: object
) -> object:
    loader = _latest() if task is None and _latest is not None else task
    if isinstance(loader, LoadsItsMembers):
        loaded = loader.load_named_models(list(filenames), dict(arg_overrides or {}), task is loader)
        if loaded is not None:
            return loaded
    return _stock_load(filenames, arg_overrides, task, *rest, **options)
