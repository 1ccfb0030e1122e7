"""Tools that the patches share."""

from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


def spec_with_callback(name: str, path: list[str] | None, callback: Callable[[ModuleType], None]) -> ModuleSpec | None:
    """Find a submodule as usual, and arrange for `callback` to run once it has loaded."""
    spec = PathFinder.find_spec(name, path)
    if spec is None or spec.loader is None:
        return None
    execute = spec.loader.exec_module

    def execute_then_call(module: ModuleType) -> None:
        execute(module)
        callback(module)

    spec.loader.exec_module = execute_then_call  # type: ignore[method-assign]
    return spec


class ModuleView:
    """A library with a few names replaced, for one importer. Every other importer keeps the real library."""

    def __init__(self, module: ModuleType, **replacements: object) -> None:
        self._module = module
        vars(self).update(replacements)

    def __getattr__(self, name: str) -> object:
        return getattr(self._module, name)
