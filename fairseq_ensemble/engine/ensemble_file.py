"""An ensemble as one YAML file. docs/decoding.md describes it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from ..combiners import Combiner
from ..data.tables import read_text
from ..members.location import BUILT_IN_PREFIX, Location
from ..options import Options
from ..options.declaration import FILE, FILE_LISTS, FOLDERS, MODEL, MODELS, NUMBERS, PAIRS, RULE, WHOLE, Kind
from ..selection import Selector
from ..support.arguments import as_flag, split_paths
from ..support.errors import EnsembleError, require_format
from ..support.naming import map_member_paths, names_function, split_view
from ..support.paths import path_from, path_that_moves_with
from ..support.registry import name_of, source_file_of

FORMAT_VERSION = 1
BUILT_IN = Path(__file__).parent.parent / "ensembles"
SUFFIXES = (".yaml", ".yml")
_MAX_BYTES = 2**20
_TUNED_FOR_CONSENSUS = (
    *("word_confidence", "combiner", "combiner_options", "combiner_state", "combiner_weights"),
    *("lm_path", "lm_weight", "word_bonus"),
)
_KINDS = {"format": WHOLE} | {name: declared.kind for name, declared in Options.declared().items() if declared.stored}


def resolve_options(values: Mapping[str, object]) -> Options:
    """The options from flags or keywords, over those of any ensemble file that `ensemble` or `members` names."""
    options = Options.of({name: values.get(name) for name in ("members", "ensemble")})
    given, file = {name: value for name, value in values.items() if value is not None}, options.ensemble
    if options.members == (file,) or _names_an_ensemble(options.members):
        if file not in (None, *options.members):
            raise EnsembleError(f"{options.members[0]} and {file} are both whole ensembles. Give one.")
        file = options.members[0]
        del given["members"]
    if file is None:
        return Options.of(values)
    stored, declared = read_ensemble_file(file), Options.declared()
    checked = {name: declared[name].checked(given[name]) for name in given.keys() & declared.keys()}
    changed = [name for name, value in checked.items() if not _is_same(name, value, stored.get(name, False))]
    displaced = {other for name in changed for other in declared[name].displaces}
    displaced |= _displaced_by_search(Options.of({name: given[name] for name in checked}), stored.get("search"))
    settings = {name: value for name, value in stored.items() if name not in displaced}
    for noun in {"combiner", "selector"} - given.keys():
        if ":" in (rule := settings.get(noun, "")) and not given.get("trust_checkpoints"):
            raise EnsembleError(
                f"{file} names the {noun} {rule}, whose code could do anything. If you trust it, give "
                f"{as_flag(noun)} {rule} too, or --trust-checkpoints."
            )
    for member in () if "members" in given or given.get("trust_checkpoints") else settings["members"]:
        if names_function(member):
            raise EnsembleError(
                f"{file} names the view {member}, whose code could do anything. If you trust it, give "
                "--trust-checkpoints."
            )
    return Options.of(settings | given | {"ensemble": file})


def _displaced_by_search(given: Options, stored_search: str | None) -> set[str]:
    """The file's settings that do not hold under the search that the flags ask for."""
    search = given.search or ("beam" if given.beam_flags else "consensus" if given.propose else None)
    if search == "beam":
        return {"search", "on_demand", "doubt", *(_TUNED_FOR_CONSENSUS if stored_search == "consensus" else ())}
    return {"word_confidence"} if search == "consensus" and stored_search != search else set()


def read_ensemble_file(name: str | os.PathLike[str]) -> dict[str, Any]:
    """The settings of a built-in ensemble or a file, by their options' names, with paths that work from here."""
    path = Path(name)
    if os.fspath(name) in _built_in_names() and not path.is_file():
        path = BUILT_IN / f"{name}.yaml"
    if not path.is_file():
        raise EnsembleError(f"There is no ensemble file {name}. The built-in ones: {', '.join(_built_in_names())}.")
    if path.stat().st_size > _MAX_BYTES:
        raise EnsembleError(f"{path} is larger than 1 MB, so it is not an ensemble file. Give members as --path.")
    settings = {name: value for name, value in _read_settings(path).items() if value is not None and name != "format"}
    if not settings.get("members"):
        raise EnsembleError(f"{path} names no members. List them, as in `members: [a.pt, b.pt]`.")

    def from_here(file: str) -> str:
        return str(path.parent / Path(file).expanduser())

    return {
        name: _KINDS[name].parse(_map_paths(name, value, from_here, path.parent)) for name, value in settings.items()
    }


def format_ensemble(settings: Mapping[str, object], path: Path, is_movable: bool = False) -> str:
    """The text of a file at `path`. Of `settings`, those that describe the run and not the ensemble are left out.

    If it `is_movable`, its folder can be moved alone. Otherwise it moves with the files that it names.
    """
    stored: dict[str, object] = {"format": FORMAT_VERSION}
    for name, kind in _KINDS.items():
        if settings.get(name) is not None and (value := kind.parse(settings[name])) not in ((), {}, None):
            if kind is NUMBERS:
                value = [float(f"{number:.4g}") for number in value]
            stored[name] = _map_paths(
                name, value, partial(path_that_moves_with if is_movable else path_from, path.parent)
            )
    return yaml.safe_dump(stored, sort_keys=False, allow_unicode=True, width=120)


def settings_of(method: Combiner | Selector, noun: str) -> dict[str, object]:
    """The settings that name a combiner or a selector, with the options that are not its defaults."""
    options = {
        name: value for name, value in asdict(method.config).items() if value != getattr(method.Config, name, None)
    }
    return {noun: name_of(type(method)), f"{noun}_options": options or None}


def _is_same(name: str, given: object, stored: object) -> bool:
    """Whether a flag only repeats a file's setting, though it may reach the same files by another path."""
    if name not in _KINDS or not isinstance(given, str | tuple) or not stored:
        return given == stored
    if _KINDS[name] is RULE:
        file = source_file_of(str(given))
        is_same_class = str(given).rpartition(":")[2] == str(stored).rpartition(":")[2]
        return given == stored or (file is not None and file == source_file_of(str(stored)) and is_same_class)
    return _map_paths(name, given, os.path.realpath) == _map_paths(name, stored, os.path.realpath)


def _built_in_names() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.yaml"))


def _names_an_ensemble(entries: Sequence[str]) -> bool:
    """Whether `--path` is an ensemble's name or file, and not its members."""
    ensembles = [
        entry
        for entry, _ in map(split_view, entries)
        if entry.lower().endswith(SUFFIXES) or (entry in _built_in_names() and not Path(entry, "config.json").exists())
    ]
    if ensembles and list(entries) != ensembles[:1]:
        raise EnsembleError(f"{ensembles[0]} is a whole ensemble, and cannot be one member of another, or have views.")
    return bool(ensembles)


def _map_paths(name: str, value: Any, move: Callable[[str], str], folder: Path = Path()) -> object:
    """A setting with `move` applied to each path in it. They now start from `folder`."""
    kind = _KINDS[name]

    def move_entry(entry: str) -> str:
        if kind is FILE_LISTS:
            return ",".join(file if file in ("", "characters") else move(file) for file in entry.split(","))
        is_a_name = Location.is_hub_name(entry) or entry.startswith(BUILT_IN_PREFIX)
        return entry if kind in (MODEL, MODELS) and is_a_name and not (folder / entry).exists() else move(entry)

    if kind is MODELS:
        return [map_member_paths(entry, move_entry, move) for entry in split_paths(value)]
    if _is_list_of_paths(kind):
        return list(map(move_entry, split_paths(value)))
    if kind is RULE and (file := value.rpartition(":")[0]).endswith(".py"):
        return move(file) + value[len(file) :]
    return move_entry(value) if kind is FILE or kind is MODEL else value


def _is_list_of_paths(kind: Kind) -> bool:
    return kind is MODELS or kind is FILE_LISTS or kind is FOLDERS


def _read_settings(path: Path) -> dict[str, object]:
    """A file's settings, with values taken as typed, since YAML would read the language `no` as false."""
    try:
        text = read_text(path)
        root, typed = yaml.compose(text, yaml.SafeLoader), yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        reason = " ".join(str(error).split()).replace('in "<unicode string>",', "at")
        raise EnsembleError(f"{path} is not valid YAML: {reason}") from None
    if root is None or not isinstance(typed, dict):
        raise EnsembleError(f"{path} must hold `key: value` settings, such as `members: [a.pt, b.pt]`.")
    settings: dict[str, object] = {}
    # The version comes first, since a later one may have other keys.
    for key, node in sorted(root.value, key=lambda pair: pair[0].value != "format"):
        name, where = key.value.strip().replace("-", "_"), f"{path}, line {key.start_mark.line + 1}"
        if name not in _KINDS:
            (nearest,) = get_close_matches("members" if name == "path" else name.lower(), _KINDS, n=1, cutoff=0)
            raise EnsembleError(f"{where}: there is no setting '{key.value}'. The nearest is '{nearest}'.")
        if name in settings:
            raise EnsembleError(f"{where}: '{name}' is set twice. Keep one.")
        settings[name] = None if node.tag.endswith(":null") else _parsed(name, typed[key.value], where)
        if name == "format":
            require_format(settings[name], FORMAT_VERSION, str(path))
    return settings


def _parsed(name: str, value: object, where: str) -> object:
    kind = _KINDS[name]
    shape = dict if kind is PAIRS else list if kind is NUMBERS or _is_list_of_paths(kind) else str
    try:
        if isinstance(value, str | shape):
            return kind.parse(value)
    except (TypeError, ValueError):
        pass
    raise EnsembleError(f"{where}: '{name}' must be {kind.description}.")
