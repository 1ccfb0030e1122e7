"""Ensemble files, and the tuning that writes them."""

import json
import shutil

import pytest
import yaml

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.engine.ensemble_file import read_ensemble_file
from fairseq_ensemble.support.naming import split_view

from helpers import CLIPS, MEMBERS, SPEECH, clip_rows, generate, joined, ours

AUDIO = clip_rows()[0][1]
SETTINGS = {"combiner": "power_mean", "combiner_weights": [3, 1], "combiner_options": {"exponent": 2}, "beam": 2}


@pytest.fixture
def pair(tmp_path):
    """Its members are beside it."""
    names = [shutil.copy(member, tmp_path / member.name).name for member in MEMBERS[:2]]
    (tmp_path / "pair.yaml").write_text(yaml.safe_dump({"format": 1, "members": names, **SETTINGS}))
    return tmp_path / "pair.yaml"


def test_a_file_gives_what_its_flags_give_in_python_and_in_each_command(pair, few_clips):
    (expected,) = Ensemble.load(MEMBERS[:2], **SETTINGS).transcribe(AUDIO)
    assert Ensemble.load(pair).transcribe(AUDIO) == Ensemble.load(ensemble=pair).transcribe(AUDIO) == [expected]
    assert json.loads(ours("transcribe --json --ensemble", pair, AUDIO))["score"] == expected.score
    assert generate(few_clips, [pair], *SPEECH).scores[0][0] == pytest.approx(expected.score, abs=1e-3)


def test_a_flag_overrides_the_file_and_sets_aside_what_it_contradicts(pair):
    overridden = Ensemble.load(pair, combiner="max").transcribe(AUDIO)
    assert overridden == Ensemble.load(MEMBERS[:2], combiner="max", beam=2).transcribe(AUDIO)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("members: [a.pt]\ncombinr: max", "line 2: there is no setting 'combinr'. The nearest is 'combiner'"),
        ("members: [a.pt]\nbeam: wide", "line 2: 'beam' must be a whole number"),
        ("members: [a.pt]\nbeam: 1\nbeam: 2", "line 3: 'beam' is set twice"),
        ("novelty: 1\nformat: 2", "format"),
        ("beam: 1", "names no members"),
        ("members: [a.pt", "not valid YAML"),
        ("members: [a.pt]\ncombiner: mine.py:Mine", "whose code could do anything"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(EnsembleError, match=cause):
        Ensemble.load(tmp_path / "bad.yaml")


def test_norwegian_is_not_false(tmp_path):
    (tmp_path / "own.yaml").write_text("members: [openai/whisper-tiny]\nlanguage: no\n")
    assert read_ensemble_file(tmp_path / "own.yaml") == {"members": ("openai/whisper-tiny",), "language": "no"}


@pytest.mark.parametrize("name", ["english", "english-best", "multilingual"])
def test_a_built_in_ensemble_pins_its_members(name):
    settings = read_ensemble_file(name)
    models = [*settings["members"], *filter(None, [settings.get("lm_path")])]
    assert all(len(split_view(model)[0].partition("@")[2]) == 40 for model in models)


def test_compare_writes_the_system_that_it_recommends(few_clips, tmp_path):
    flags = "--combiners log_linear --no-member-selection --beam 1 --output"
    printed = ours("compare", few_clips, "--path", [joined(MEMBERS[:2])], flags, tmp_path / "report")
    recommended = printed.partition("Recommended: ")[2].partition(".")[0]
    rows = map(json.loads, (tmp_path / "report/hypotheses/test.jsonl").read_text().splitlines())
    decoded = Ensemble.load(tmp_path / "report/ensemble.yaml", few_clips).decode("test")
    assert decoded.hypotheses["ensemble"] == [row["hypotheses"][recommended] for row in rows]


def test_tuning_turns_away_from_a_weak_member_and_rates_words(tmp_path):
    ensemble = Ensemble.load([MEMBERS[1], MEMBERS[4]], CLIPS, combiner="geometric", combiner_weights=[1, 9], beam=3)
    tuning = ensemble.tune("dev", tmp_path / "tuned.yaml", damage="all")
    assert tuning.after < tuning.before and tuning.settings["combiner_weights"][0] > 0.1
    assert len(tuning.settings["word_confidence"]) == 6
    (result,) = Ensemble.load(tmp_path / "tuned.yaml").transcribe(AUDIO)
    assert result.words and all(0 < word.confidence < 1 for word in result.words)
