"""hydra's error printer crashes on Python 3.10 and later, which hides the error. Have Python print it."""

import os


def apply() -> None:
    os.environ.setdefault("HYDRA_FULL_ERROR", "1")
