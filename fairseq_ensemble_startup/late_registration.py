"""fairseq skips a `--user-dir` that is already imported. Ours may have been imported before fairseq, unregistered."""

import functools
import importlib
import sys
from types import ModuleType


def apply(utils: ModuleType) -> None:
    """Make `import_user_module` register our tasks, if our package is imported."""
    stock_import = utils.import_user_module

    @functools.wraps(stock_import)
    def import_user_module(args: object) -> None:
        stock_import(args)
        if getattr(args, "user_dir", None) and "fairseq_ensemble" in sys.modules:
            importlib.import_module("fairseq_ensemble.tasks")

    vars(utils).update(import_user_module=import_user_module)
