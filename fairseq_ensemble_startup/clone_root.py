"""Given a clone's top folder as `--user-dir`, fairseq registers nothing. Point it at the package inside."""

import argparse
import functools
from pathlib import Path
from types import ModuleType


def apply(utils: ModuleType) -> None:
    """Make `import_user_module` find the package in a clone."""
    stock_import = utils.import_user_module

    @functools.wraps(stock_import)
    def import_user_module(args: object) -> None:
        given = getattr(args, "user_dir", None)
        package = Path(given or "") / "fairseq_ensemble"
        # A plugin of the user's own may hold a copy of ours.
        if given and (package / "tasks").is_dir() and not Path(given, "__init__.py").exists():
            args = argparse.Namespace(user_dir=str(package))
        stock_import(args)

    vars(utils).update(import_user_module=import_user_module)
