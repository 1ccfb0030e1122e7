"""Given a clone's top folder as `--user-dir`, fairseq registers nothing. Point it at the package inside."""

import argparse
import functools
from pathlib import Path
from typing import Any


def apply(utils: Any) -> None:
    stock_import = utils.import_user_module

    @functools.wraps(stock_import)
    def import_user_module(args: Any) -> None:
        given = getattr(args, "user_dir", None)
        if given and (package := Path(given) / "fairseq_ensemble").joinpath("tasks").is_dir():
            args = argparse.Namespace(user_dir=str(package))
        stock_import(args)

    utils.import_user_module = import_user_module
