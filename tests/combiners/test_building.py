"""Names, options, weights and state files, right and wrong."""

import contextlib
import json
import sys

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from fairseq_ensemble import Combiner, EnsembleError, build_combiner, register_combiner, save_combiner
from fairseq_ensemble.combiners import base, combiner_names
from fairseq_ensemble.testing import ready_combiner, simulate_members

from helpers import ROOT, ours

PROFILE = simulate_members(5)[0]


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    path = tmp_path_factory.mktemp("state") / "templates.safetensors"
    save_combiner(ready_combiner("decision_template", "similarity=euclidean"), path)
    return path


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("avrage", {}, "Unknown combiner 'avrage'. Choose from: average, geometric"),
        ("power_mean", {"options": "power=2"}, "no option 'power'. Its options: exponent=0.5"),
        ("max", {"options": "k=1"}, "It takes none"),
        ("power_mean", {"options": "exponent=two"}, "must be a number"),
        ("power_mean", {"options": "exponent=nan"}, "must be a number"),
        ("power_mean", {"options": "exponent"}, "key=value"),
        ("stacking", {"options": "model=svm"}, "Choose from: logistic, network"),
        ("stacking", {"options": "top_k=0"}, "at least 1"),
        ("vote", {"options": "sharpness=0"}, "above 0"),
        ("corrected_product", {"options": "q=0.5:2:0"}, "from 0 to 1"),
        ("corrected_product", {"options": "q=0.5:0"}, "2 values for 3 members"),
        ("average", {"weights": "0,0,0"}, "not all 0"),
        ("average", {"weights": "1,-1,1"}, "0 or more"),
        ("average", {"weights": "1;2;3"}, "numbers with commas"),
        ("average", {"weights": "1,2"}, "2 weights for 3 members"),
        ("max", {"weights": "1,2,3"}, "would ignore weights"),
        ("bks", {}, "has not been fitted"),
        ("no_such_module:DecodingSetup", {}, "Cannot import"),
        ("os:system", {}, "must name a subclass"),
        (None, {"state": "absent.safetensors"}, "no state file"),
    ],
)
def test_bad_flags_are_named(name, flags, message):
    with pytest.raises(EnsembleError, match=message):
        build_combiner(name, **flags)(PROFILE)


def test_a_state_file_is_written_in_the_latest_format(state):
    with safetensors.safe_open(state, "pt") as file:
        header = json.loads(file.metadata()["fairseq_ensemble"])
    assert header["format"] == 2 and header["provenance"]["revisions"] == []


def test_a_state_file_names_its_combiner_and_options(state):
    assert build_combiner(state=state).config.similarity == "euclidean"
    for flags, message in [
        ({"name": "average"}, "fitted for decision_template"),
        ({"weights": "1,1,1"}, "one or the other"),
        ({"options": "similarity=mahalanobis"}, "Leave out --combiner-options"),
    ]:
        with pytest.raises(EnsembleError, match=message):
            build_combiner(state=state, **flags)


@pytest.mark.parametrize(
    ("change", "message"), [({"format": 3}, "format version 3"), ({"combiner": "this:Module"}, "not registered")]
)
def test_a_state_file_from_elsewhere_is_refused(state, tmp_path, change, message):
    with safetensors.safe_open(state, "pt") as file:
        header = json.loads(file.metadata()["fairseq_ensemble"]) | change
    safetensors.torch.save_file(
        safetensors.torch.load_file(state), tmp_path / "x", {"fairseq_ensemble": json.dumps(header)}
    )
    with pytest.raises(EnsembleError, match=message):
        build_combiner(state=tmp_path / "x")
    assert "this" not in sys.modules


@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255), st.booleans())
def test_a_damaged_state_file_is_refused_or_unharmed(state, fraction, flip, cut):
    content = bytearray(state.read_bytes())
    index = int(fraction * len(content))
    content[index] ^= flip
    damaged = state.with_name("damaged")
    damaged.write_bytes(content[:index] if cut else content)
    with contextlib.suppress(EnsembleError):
        assert torch.equal(build_combiner(state=damaged)(PROFILE), build_combiner(state=state)(PROFILE))


PIECES = ["exponent", "sharpness", "top_k", "k", "q", "=", ",", ":", " ", "-", "1", "0", ".5", "1e999", "nan", "é"]


@given(st.sampled_from(combiner_names()), st.lists(st.sampled_from(PIECES), max_size=7).map("".join), st.booleans())
def test_any_flag_text_works_or_is_refused(name, text, as_weights):
    with contextlib.suppress(EnsembleError):
        assert not build_combiner(name, **{"weights" if as_weights else "options": text})(PROFILE).isnan().any()


def test_a_name_cannot_be_registered_twice():
    with pytest.raises(EnsembleError, match="'average' is taken"):
        register_combiner("average")(type("Mine", (Combiner,), {}))


def test_another_package_registers_through_an_entry_point(tmp_path, monkeypatch):
    info = tmp_path / "plugin-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[fairseq_ensemble.combiners]\ntrimmed = plugin_rules:TrimmedMean\n")
    (tmp_path / "plugin_rules.py").write_text((ROOT / "examples/my_combiner.py").read_text())
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(base.COMBINERS, "classes", dict(base.COMBINERS.classes))
    assert "trimmed (no fitting)" in ours("combiners")
    torch.testing.assert_close(build_combiner("trimmed", options="drop=2")(PROFILE), build_combiner("max")(PROFILE))
