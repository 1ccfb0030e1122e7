"""hydra 1.0's error printer crashes on Python 3.10 and later, which hides the error. Have Python print it."""

from importlib.metadata import version
from types import ModuleType


def apply(utils: ModuleType) -> None:
    """Let errors pass through hydra 1.0."""
    if version("hydra-core").startswith("1.0."):
        vars(utils).update(run_and_report=lambda function: function())
