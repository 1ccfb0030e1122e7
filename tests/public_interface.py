"""Describes what programs may rely on. Run at a release, it prints that release's file for tests/fixtures/released/."""

import argparse
import dataclasses
import importlib
import inspect
import json
from pathlib import Path

import fairseq_ensemble

# docs/python.md says the same.
PUBLIC_PACKAGES = ("", ".analysis", ".combiners", ".ensemble", ".ensemble.comparing", ".features", ".tasks")
PUBLIC_MODULES = (".errors", ".testing")


def parameters(function):
    """Each parameter as `name`, `*name` if keyword-only, `**` or `*`; with `=default` where it has a plain one."""
    described = []
    for name, parameter in inspect.signature(function).parameters.items():
        stars = {parameter.VAR_KEYWORD: "**", parameter.VAR_POSITIONAL: "*", parameter.KEYWORD_ONLY: f"*{name}"}
        default = parameter.default
        is_plain = isinstance(default, str | int | float | tuple | None)
        suffix = "" if default is parameter.empty else f"={default!r}" if is_plain else "="
        described.append(stars.get(parameter.kind, name) + suffix)
    return described


def is_ours(value):
    return getattr(value, "__module__", "").startswith("fairseq_ensemble")


def describe(name, value):
    """The value and, for a class, its methods and fields: each with its parameters, or None if it takes none."""
    if not inspect.isclass(value):
        return {name: parameters(value) if inspect.isfunction(value) else None}
    found = {name: None if issubclass(value, Exception) else parameters(value)}
    attributes = [key for base in value.__mro__ if is_ours(base) for key in vars(base) if not key.startswith("_")]
    for key in attributes:
        member = getattr(value, key, None)
        found[f"{name}.{key}"] = parameters(member) if inspect.isroutine(member) else None
    if dataclasses.is_dataclass(value):
        found |= {f"{name}.{field.name}": None for field in dataclasses.fields(value)}
    return found


def python_names():
    found = {}
    for suffix in (*PUBLIC_PACKAGES, *PUBLIC_MODULES):
        module = importlib.import_module(f"fairseq_ensemble{suffix}")
        own = [name for name, value in vars(module).items() if name.isupper() or is_ours(value)]
        for name in getattr(module, "__all__", [name for name in own if not name.startswith("_")]):
            found |= describe(f"{module.__name__}.{name}", getattr(module, name))
    return found


def flags_of(parser):
    return [flag for action in parser._actions for flag in action.option_strings or [action.dest]]


def command_flags():
    from fairseq.dataclass.utils import gen_parser_from_dataclass
    from fairseq.models import MODEL_DATACLASS_REGISTRY
    from fairseq.tasks import TASK_REGISTRY

    import fairseq_ensemble.tasks  # noqa: F401
    from fairseq_ensemble.cli.main import build_parser

    found = {name: flags_of(parser) for name, parser in build_parser()._actions[-1].choices.items()}
    for name in ("ensemble_speech_to_text", "ensemble_translation"):
        TASK_REGISTRY[name].add_args(parser := argparse.ArgumentParser())
        found[f"--task {name}"] = flags_of(parser)
    for name in ("asr_transformer", "asr_transformer_tiny"):
        gen_parser_from_dataclass(parser := argparse.ArgumentParser(), MODEL_DATACLASS_REGISTRY[name]())
        found[f"--arch {name}"] = flags_of(parser)
    return found


def combiner_options():
    from fairseq_ensemble.combiners.registry import combiner_names, find_combiner

    return {name: [f.name for f in dataclasses.fields(find_combiner(name).Config)] for name in combiner_names()}


def module_names():
    root = Path(fairseq_ensemble.__path__[0])
    paths = (path.relative_to(root.parent).with_suffix("") for path in sorted(root.rglob("*.py")))
    return [".".join(path.parts).removesuffix(".__init__") for path in paths if path.name != "__main__"]


if __name__ == "__main__":
    sections = {"python": python_names(), "flags": command_flags(), "combiners": combiner_options()}
    sections["modules"] = dict.fromkeys(module_names())
    lines = {
        title: ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in section.items())
        for title, section in sections.items()
    }
    print("{" + ",\n".join(f'"{title}": {{\n{text}\n}}' for title, text in lines.items()) + "}")
