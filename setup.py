"""Adds the start-up hook's `.pth` file to wheels, editable ones included. The rest is in pyproject.toml."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

# The name sorts after the `__editable__` files that put a checkout on the path.
HOOK_FILE = "fairseq_ensemble_startup.pth"
HOOK = "import fairseq_ensemble_startup; fairseq_ensemble_startup.install()\n"


class BuildWithHook(build_py):
    def run(self) -> None:
        super().run()
        # An editable wheel takes nothing from build_lib, but packs whatever is in install_lib.
        root = Path(self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib)
        root.mkdir(parents=True, exist_ok=True)
        (root / HOOK_FILE).write_text(HOOK)


setup(cmdclass={"build_py": BuildWithHook})
