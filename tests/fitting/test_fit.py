import logging
import shlex

import pytest
import torch

from fairseq_ensemble import Ensemble, EnsembleError, System, build_combiner
from fairseq_ensemble.cli.main import main
from fairseq_ensemble.combiners.weighted import log_odds_weights

from helpers import CLIPS, MEMBERS, ROOT, SPEECH, TRANSLATION, clip_rows, generate, joined, ours

THREE = MEMBERS[:3]


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    path = tmp_path_factory.mktemp("fit") / "templates.safetensors"
    ours("fit", CLIPS, "--path", joined(THREE), "--combiner decision_template --output", path)
    return path


def test_generate_uses_what_fit_wrote(state):
    ensemble = Ensemble.load(THREE, CLIPS)
    ensemble.fit("dev", "decision_template")
    assert (
        generate(CLIPS, THREE, *SPEECH, "--combiner-state", state).best
        == ensemble.decode("test").hypotheses["ensemble"]
    )


def test_fitting_sees_the_distributions_that_decoding_will():
    ensemble = Ensemble.load(THREE, CLIPS)
    data, (name, audio, text) = ensemble.fit_data("dev"), clip_rows("dev")[3]
    samples = data.samples[data.samples.utterances == data.utterance_ids.index(name)]
    assert [ensemble.tokens[token].lstrip("▁") for token in samples.targets] == [*text.split(), "</s>"]
    torch.testing.assert_close(samples.log_probs, ensemble.profiles(audio, text)[0], atol=1e-4, rtol=0)
    assert (data.corrupted().accuracies().mean() < data.accuracies().mean()).item()


def test_weighted_uses_each_members_decoded_error_rate():
    ensemble = Ensemble.load(THREE, CLIPS)
    decoded = ensemble.decode("dev", {str(member): System(members=[member]) for member in range(3)})
    rates = torch.tensor([decoded.errors(str(member)).rate for member in range(3)])
    torch.testing.assert_close(ensemble.fit("dev", "weighted").weights, log_odds_weights(rates))


def test_several_combiners_fit_from_one_stated_sample(text_data, text_members, tmp_path, caplog):
    custom = f"{ROOT}/examples/my_combiner.py:BestPerToken"
    paths = [text_members["lstm"], text_members["fconv"]]
    with caplog.at_level(logging.INFO):
        ours(
            "fit",
            text_data,
            "--path",
            joined(paths),
            f"--combiner weighted,{custom} --max-fit-tokens 100 --output",
            tmp_path,
        )
    assert caplog.text.count("fitting on a random sample of valid") == 1
    assert build_combiner(state=tmp_path / "weighted.safetensors").weights.sum() == pytest.approx(1)
    flags = ("--combiner", custom, "--combiner-state", tmp_path / "BestPerToken.safetensors")
    assert len(generate(text_data, paths, *TRANSLATION, *flags).best) == 21


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (THREE[::-1], f"in another order. Use --path {joined(THREE)}"),
        (MEMBERS[:2], "fitted on 3 members"),
        ([*MEMBERS[:2], MEMBERS[4]], "other members .*group_delay.pt differs"),
    ],
)
def test_a_state_from_other_members_is_refused(state, paths, message):
    with pytest.raises(EnsembleError, match=message):
        generate(CLIPS, paths, *SPEECH, "--combiner-state", state)


def test_a_stripped_and_renamed_member_still_matches(text_data, text_members, tmp_path):
    paths = [text_members["post_norm"], text_members["lstm"]]
    Ensemble.load(paths, text_data).fit("valid", "log_linear", output=tmp_path / "state")
    ours("average --strip", paths[0], "--output", tmp_path / "small.pt")
    assert (tmp_path / "small.pt").stat().st_size < paths[0].stat().st_size / 3
    loaded = Ensemble.load([tmp_path / "small.pt", paths[1]], text_data, combiner_state=tmp_path / "state")
    assert loaded.combiner.name == "log_linear"


def test_testing_on_the_fitting_set_warns(state, caplog):
    generate(CLIPS, THREE, *SPEECH, "--combiner-state", state, "--gen-subset dev --max-len-b 2")
    assert "the subset being decoded" in caplog.text
    assert "18 outputs so far reached the length limit" in caplog.text


def test_a_missing_state_prints_the_command_that_makes_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(EnsembleError, match="must be fitted") as refusal:
        generate(CLIPS, THREE, *SPEECH, "--combiner naive_bayes")
    assert main(shlex.split(str(refusal.value).splitlines()[1])[1:]) == 0
    assert generate(CLIPS, THREE, *SPEECH, "--combiner-state state.safetensors").best


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--combiner max --output x", "nothing to fit"), ("--combiner bks --output .", "it is a folder")],
)
def test_mistakes_are_refused_before_the_members_load(flags, message, capsys):
    assert main(["fit", "absent", "--path", "absent.pt", *flags.split()]) == 1
    assert message in capsys.readouterr().err
