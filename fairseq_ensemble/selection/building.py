"""Selectors by name, and their fitted state as one JSON file. docs/formats.md describes it."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from os import PathLike
from pathlib import Path

from ..combiners.state import Provenance
from ..support.arguments import checks_arguments, split_options
from ..support.errors import EnsembleError, require_format
from ..support.files import OutputFile
from ..support.registry import Registry, build_config, name_of
from .base import Selector

FORMAT_VERSION = 1

_SELECTORS = Registry(Selector, "selector", "fairseq_ensemble.selectors")
register_selector, selector_names = _SELECTORS.register, _SELECTORS.names


@dataclass(frozen=True)
class SelectorFile:
    """The contents of a file that `fairseq-ensemble fit --selector` wrote."""

    path: Path
    selector: str
    options: dict[str, object]
    state: dict[str, object]
    provenance: Provenance

    @classmethod
    def read(cls, path: Path) -> "SelectorFile":
        """Open a selector's state file of any release."""
        if not path.is_file():
            raise EnsembleError(f"There is no state file {path}. `fairseq-ensemble fit --selector` writes one.")
        try:
            stored = json.loads(path.read_bytes())
            require_format(stored["format"], FORMAT_VERSION, str(path))
            provenance = Provenance(**stored["provenance"])
            return cls(path, str(stored["selector"]), dict(stored["options"]), dict(stored["state"]), provenance)
        except EnsembleError:
            raise
        except (OSError, LookupError, TypeError, ValueError):
            raise EnsembleError(f"{path} is cut short, or is not from `fairseq-ensemble fit --selector`.") from None


def build_selector(
    name: str | None = None,
    *,
    options: str | Mapping[str, object] | None = None,
    state: str | PathLike[str] | SelectorFile | None = None,
) -> Selector:
    """Build a selector from the values of `--selector`, `--selector-options` and `--selector-state`."""
    if state is None:
        if name is None:
            raise EnsembleError("--selector-options would have no effect without --selector.")
        cls = _SELECTORS.find(name)
        config = build_config(cls, options, "selector")
        return cls(config) if fields(config) else cls()
    file = state if isinstance(state, SelectorFile) else SelectorFile.read(Path(state))
    if name is None and file.selector not in selector_names():  # importing a module runs it, so a file may not ask to
        raise EnsembleError(f"{file.path} holds the selector '{file.selector}'. Name its class with --selector.")
    if name_of(_SELECTORS.find(name or file.selector)) != file.selector or split_options(options):
        remedy = "Leave out the other --selector flags, or refit."
        raise EnsembleError(f"{file.path} was fitted for {file.selector}. {remedy}")
    selector = build_selector(name or file.selector, options=file.options)
    selector.state = file.state
    return selector


def serialize_selector(selector: Selector, provenance: Provenance | None = None) -> str:
    """The text of a selector's state file."""
    stored = {
        "format": FORMAT_VERSION,
        "selector": name_of(type(selector)),
        "options": asdict(selector.config),
        "state": selector.state,
        "provenance": (provenance or Provenance()).as_stored(),
    }
    try:
        return json.dumps(stored, indent=2) + "\n"
    except TypeError as error:
        name = type(selector).__name__
        raise EnsembleError(f"The state of {name} must be plain lists and numbers: {error}") from None


@checks_arguments
def save_selector(
    selector: Selector, path: str | PathLike[str], provenance: Provenance | None = None, *, force: bool = False
) -> None:
    """Write a fitted selector. Only with `force` does it replace a file that is not an earlier state, as written."""
    OutputFile(Path(path), "fit", force).write(serialize_selector(selector, provenance))
