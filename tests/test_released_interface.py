"""A program written against a release keeps working. Never edit a release's file: add the next one's."""

import json
from pathlib import Path

import pytest

import public_interface

RELEASES = sorted((Path(__file__).parent / "fixtures" / "released").glob("*.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text())


def accepts_old_calls(old, new):
    """Positional parameters keep their places, all keep their defaults, and any new one is optional."""
    new = [name if (name := own.partition("=")[0]) in old else own for own in new]  # gaining a default is no break
    positional = [own for own in old if not own.startswith("*")]
    added = [own for own in new if own not in old]
    return (
        new[: len(positional)] == positional
        and set(old) <= set(new)
        and all("=" in own or own in ("*", "**") for own in added)
    )


@pytest.mark.parametrize(
    ("new", "accepted"),
    [
        (["a", "b=1", "d=2", "*c=0"], True),
        (["a=0", "b=1", "*c=0"], True),
        (["b=1", "a", "*c=0"], False),
        (["a", "b=2", "*c=0"], False),
        (["a", "b=1"], False),
        (["a", "b=1", "*c=0", "*d"], False),
    ],
)
def test_the_check_notices_a_break(new, accepted):
    assert accepts_old_calls(["a", "b=1", "*c=0"], new) == accepted


def test_names_and_parameters(released):
    present = public_interface.python_names()
    assert [name for name in released["python"] if name not in present] == []
    assert [name for name, old in released["python"].items() if old and not accepts_old_calls(old, present[name])] == []


@pytest.mark.parametrize(
    ("section", "describe"),
    [("flags", public_interface.command_flags), ("combiners", public_interface.combiner_options)],
)
def test_commands_and_combiners_keep_their_options(released, section, describe):
    present = describe()
    assert [(name, own) for name, old in released[section].items() for own in old if own not in present[name]] == []
    assert released[section].keys() <= present.keys()
