"""An ensemble as one YAML file. docs/ensemble-files.md describes it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml

from ..data.tables import read_text
from ..errors import EnsembleError, require_format
from ..flags import as_flag, parse_weights, split_options, split_paths
from ..members import Location
from ..registry import name_of

FORMAT_VERSION = 1
BUILT_IN = Path(__file__).parent.parent / "ensembles"
SUFFIXES = (".yaml", ".yml")
_LARGEST_BYTES = 2**20

_WHOLE_NUMBERS = (
    *("format", "beam", "candidates", "max_len_b", "min_len", "no_repeat_ngram_size", "prefix_size", "padding_stride"),
    *("max_source_positions", "max_target_positions"),
)
_NUMBERS = ("joint_ctc_weight", "lenpen", "unkpen", "temperature", "lm_weight", "word_bonus", "max_len_a")
_WORDS = (
    *("combiner", "selector", "normalizer", "bleu_tokenizer", "precision", "beam_stop", "language", "config_yaml"),
    *("source_lang", "target_lang", "source_prefix", "post_process"),
)
_LISTS_OF_NUMBERS = ("combiner_weights", "word_confidence")
_OPTIONS = ("combiner_options", "selector_options")
_PATHS, _LISTS_OF_PATHS = ("combiner_state", "selector_state", "lm_path"), ("members", "data", "member_tokenizers")
KEYS = (*_WHOLE_NUMBERS, *_NUMBERS, *_WORDS, *_LISTS_OF_NUMBERS, *_OPTIONS, *_PATHS, *_LISTS_OF_PATHS)

# A flag also sets aside those of the file's settings that it would contradict.
_DISPLACED = {
    "combiner": ("combiner_weights", "combiner_state", "combiner_options"),
    "combiner_state": ("combiner", "combiner_weights", "combiner_options"),
    "combiner_weights": ("combiner_state", "word_confidence"),
    "selector": ("selector_state", "selector_options"),
    "selector_state": ("selector", "selector_options"),
    "members": ("combiner_weights", "combiner_state", "selector_state", "member_tokenizers", "word_confidence"),
    "fp16": ("precision",),
}


@dataclass(frozen=True)
class EnsembleFile:
    path: Path
    settings: dict[str, Any]  # by the names of `Ensemble.load`'s flags, with paths that work from here

    @classmethod
    def open(cls, name: str | os.PathLike[str]) -> "EnsembleFile":
        """A built-in ensemble's name, or a file."""
        path = Path(name)
        if os.fspath(name) in built_in_names() and not path.is_file():
            path = BUILT_IN / f"{name}.yaml"
        if not path.is_file():
            raise EnsembleError(f"There is no ensemble file {name}. The built-in ones: {', '.join(built_in_names())}.")
        if path.stat().st_size > _LARGEST_BYTES:
            raise EnsembleError(f"{path} is larger than 1 MB, so it is not an ensemble file. Give members as --path.")
        return cls(path, _read_settings(path))

    def overridden(self, flags: Mapping[str, Any]) -> dict[str, Any]:
        """The settings, less those that `flags` replace. A flag that is None or False was not given."""
        given = {name: value for name, value in flags.items() if value is not None and value is not False}
        changed = [name for name in given if given[name] != self.settings.get(name)]
        dropped = {*given, *(name for flag in changed for name in _DISPLACED.get(flag, ()))}
        kept = {name: value for name, value in self.settings.items() if name not in dropped}
        for noun in ("combiner", "selector"):
            if ":" in kept.get(noun, "") and not flags.get("trust_checkpoints"):
                raise EnsembleError(
                    f"{self.path} names the {noun} {kept[noun]}, whose code could do anything. If you trust it, give "
                    f"{as_flag(noun)} {kept[noun]} too, or --trust-checkpoints."
                )
        return kept


def built_in_names() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.yaml"))


def names_an_ensemble(paths: Sequence[str]) -> bool:
    """Whether `--path` is an ensemble's name or file, and not its members."""
    is_ensemble = [
        own.lower().endswith(SUFFIXES) or (own in built_in_names() and not Path(own, "config.json").exists())
        for own in paths
    ]
    if any(is_ensemble) and len(paths) > 1:
        raise EnsembleError(
            f"{paths[is_ensemble.index(True)]} is a whole ensemble, and cannot be one member of another."
        )
    return any(is_ensemble)


def with_ensemble_file(
    paths: Any, data: Any, ensemble: Any, flags: Mapping[str, Any]
) -> tuple[Any, Any, dict[str, Any]]:
    """The members, the data and the flags, with what `ensemble` adds. `paths` may name that too."""
    if names_an_ensemble(entries := split_paths(paths)):
        if ensemble:
            raise EnsembleError(f"{entries[0]} and {ensemble} are both whole ensembles. Give one.")
        ensemble, entries = entries[0], []
    if not ensemble:
        return paths, data, dict(flags)
    kept = EnsembleFile.open(ensemble).overridden({**flags, "members": entries or None, "data": data})
    return kept.pop("members", entries), kept.pop("data", data), {**flags, **kept}


def format_ensemble(settings: Mapping[str, Any], path: Path) -> str:
    """The text of a file at `path`. Of `settings`, those that describe the run and not the ensemble are left out."""
    stored: dict[str, Any] = {"format": FORMAT_VERSION}
    for name, value in settings.items():
        if name not in KEYS or value is None or value == "":
            continue
        if name in _OPTIONS:
            value = split_options(value)
        elif name in _LISTS_OF_NUMBERS:
            value = [float(f"{number:.4g}") for number in parse_weights(value)]
        elif name in _LISTS_OF_PATHS:
            value = split_paths(value)
        stored[name] = _moved(
            name, value, lambda own: os.path.relpath(Path(own).absolute(), path.parent.resolve()), Path()
        )
    return yaml.safe_dump(stored, sort_keys=False, allow_unicode=True, width=120)


def settings_of(rule: Any, noun: str) -> dict[str, Any]:
    """Those that name a combiner or a selector, with the options that are not its defaults."""
    options = {name: value for name, value in asdict(rule.config).items() if value != getattr(rule.Config, name, None)}
    return {noun: name_of(type(rule)), f"{noun}_options": options or None}


def pinned(location: Location) -> str:
    return f"{location.name.partition('@')[0]}@{location.revision}" if location.revision else location.name


def _moved(name: str, value: Any, move: Callable[[str], str], folder: Path) -> Any:
    """A setting with `move` applied to each path in it. They now start from `folder`."""
    if name in _LISTS_OF_PATHS and isinstance(value, list):
        return [_moved(name, own, move, folder) for own in value]
    if name in ("members", "lm_path"):
        is_on_hub = not (folder / value).exists() and Location.is_hub_name(os.fspath(value))
        return value if is_on_hub else move(value)
    if name == "member_tokenizers":
        return ",".join(own if own in ("", "characters") else move(own) for own in value.split(","))
    if name in ("combiner", "selector") and (file := value.rpartition(":")[0]).endswith(".py"):
        return move(file) + value[len(file) :]
    return move(value) if name in (*_PATHS, "data") else value


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        root = yaml.compose(read_text(path), yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        reason = " ".join(str(error).split()).replace('in "<unicode string>",', "at")
        raise EnsembleError(f"{path} is not valid YAML: {reason}") from None
    if not isinstance(root, yaml.MappingNode):
        raise EnsembleError(f"{path} must hold `key: value` settings, such as `members: [a.pt, b.pt]`.")
    settings: dict[str, Any] = {}
    # The version comes first, since a later one may have other keys.
    for key, node in sorted(root.value, key=lambda pair: pair[0].value != "format"):
        name = str(key.value).strip().replace("-", "_")
        where = f"{path}, line {key.start_mark.line + 1}"
        if name not in KEYS:
            (nearest,) = get_close_matches("members" if name == "path" else name.lower(), KEYS, n=1, cutoff=0)
            raise EnsembleError(f"{where}: there is no setting '{key.value}'. The nearest is '{nearest}'.")
        if name in settings:
            raise EnsembleError(f"{where}: '{name}' is set twice. Keep one.")
        settings[name] = None if node.tag.endswith(":null") else _convert(name, node, where)
        if name == "format":
            require_format(settings[name], FORMAT_VERSION, str(path))
    if not settings.get("members"):
        raise EnsembleError(f"{path} names no members. List them, as in `members: [a.pt, b.pt]`.")
    return {
        name: _moved(name, value, lambda own: str(path.parent / Path(own).expanduser()), path.parent)
        for name, value in settings.items()
        if value is not None and name != "format"
    }


def _convert(name: str, node: yaml.Node, where: str) -> Any:
    """From the text as typed, since YAML would read the language `no` as false."""
    try:
        if name in _OPTIONS and isinstance(node, yaml.MappingNode):
            return {_text(key): _text(value) for key, value in node.value}
        if name in (*_LISTS_OF_NUMBERS, *_LISTS_OF_PATHS):
            separator = "," if name in _LISTS_OF_NUMBERS else os.pathsep
            items = (
                list(map(_text, node.value)) if isinstance(node, yaml.SequenceNode) else _text(node).split(separator)
            )
            return list(map(float, items)) if name in _LISTS_OF_NUMBERS else items
        return (int if name in _WHOLE_NUMBERS else float if name in _NUMBERS else str)(_text(node))
    except ValueError:
        kinds: dict[str, Sequence[str]] = {
            "a whole number": _WHOLE_NUMBERS,
            "a number": _NUMBERS,
            "a list of numbers": _LISTS_OF_NUMBERS,
        }
        kinds |= {"a list of names": _LISTS_OF_PATHS, "`key: value` options": _OPTIONS}
        expected = next((kind for kind, names in kinds.items() if name in names), "one name")
        raise EnsembleError(f"{where}: '{name}' must be {expected}.") from None


def _text(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise ValueError
    return node.value
