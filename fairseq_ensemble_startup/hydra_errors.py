"""hydra 1.0's error printer crashes on Python 3.10 and later, which hides the error. Have Python print it."""

from importlib.metadata import version
from typing import Any


def apply(utils: Any) -> None:
    if version("hydra-core").startswith("1.0."):
        utils.run_and_report = lambda function: function()
