"""fairseq skips a `--user-dir` that is already imported. Ours may have been imported before fairseq, unregistered."""

import functools
import importlib
import sys
from typing import Any


def apply(utils: Any) -> None:
    stock_import = utils.import_user_module

    @functools.wraps(stock_import)
    def import_user_module(args: Any) -> None:
        stock_import(args)
        if getattr(args, "user_dir", None) and "fairseq_ensemble" in sys.modules:
            importlib.import_module("fairseq_ensemble.tasks")

    utils.import_user_module = import_user_module
