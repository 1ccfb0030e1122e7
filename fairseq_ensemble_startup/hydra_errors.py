"""hydra 1.0's error printer crashes on Python 3.10 and later, which hides the error. Have Python print it."""

import os
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version


def apply() -> None:
    with suppress(PackageNotFoundError):
        if version("hydra-core").startswith("1.0."):
            os.environ.setdefault("HYDRA_FULL_ERROR", "1")
