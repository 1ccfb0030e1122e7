"""Building a selector from its flags, and the state file of a fitted one."""

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

from ..combiners.state import BaseStateFile, Provenance
from ..support.errors import EnsembleError
from .base import SELECTORS, Selector


class SelectorStateFile(BaseStateFile):
    """A fitted selector: a JSON file. docs/formats.md describes it."""

    registry, format_version = SELECTORS, 1


def build_selector(
    name: str | None = None,
    *,
    options: str | Mapping[str, object] | None = None,
    state: str | PathLike[str] | SelectorStateFile | None = None,
) -> Selector:
    """Build a selector from the values of `--selector`, `--selector-options` and `--selector-state`."""
    if state is not None:
        file = state if isinstance(state, SelectorStateFile) else SelectorStateFile.read(Path(state))
        return file.restore(name, options)
    if name is None:
        raise EnsembleError("--selector-options would have no effect without --selector.")
    return SELECTORS.build(name, options)


def serialize_selector(selector: Selector, provenance: Provenance | None = None) -> str:
    """The text of a selector's state file."""
    try:
        return json.dumps(SelectorStateFile.header_for(selector, provenance, state=selector.state), indent=2) + "\n"
    except TypeError as error:
        name = type(selector).__name__
        raise EnsembleError(f"The state of {name} must be plain lists and numbers: {error}") from None
