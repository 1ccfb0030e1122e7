"""Consensus search by each way in, with the demo's members and with small members of every speech kind."""

import json

import pytest

from fairseq_ensemble import Combiner, Ensemble, EnsembleError, System, build_combiner
from fairseq_ensemble.analysis.error_rates import count_errors
from fairseq_ensemble.data.audio_files import read_audio
from fairseq_ensemble.engine.ensemble_file import read_ensemble_file, resolve_options
from fairseq_ensemble.engine.spec import EnsembleSpec
from fairseq_ensemble.search import encoded, pipeline

import tiny_transducers
from helpers import CLIPS, MEMBERS, SPEECH, clip_rows, generate, joined, ours

THREE = MEMBERS[:3]
_, AUDIO, _ = zip(*clip_rows(), strict=True)


@pytest.fixture(scope="module")
def ensemble():
    return Ensemble.load(THREE, CLIPS, search="consensus")


@pytest.fixture(scope="module")
def drafts():
    systems = {member: System(members=[member]) for member in range(3)}
    return list(Ensemble.load(THREE, CLIPS, beam=1).decode("test", systems).hypotheses.values())


class Trusting(Combiner):
    """It gives all to the alternative that the last member scores highest."""

    def forward(self, log_probs):
        return log_probs[-1]


def test_it_mends_errors_with_only_the_members_words(ensemble, drafts):
    decoded = ensemble.decode("test")
    for text, *written in zip(decoded.hypotheses["ensemble"], *drafts, strict=True):
        assert set(text.split()) <= set(" ".join(written).split())
        assert len(set(written)) > 1 or text == written[0]
    alone = sorted(count_errors(decoded.references, texts).rate for texts in drafts)
    assert decoded.errors("ensemble").rate < alone[1]


def test_the_combiner_decides(ensemble, drafts):
    systems = {"mean": ensemble.system, "last": System(Trusting()), "alone": System(members=[2])}
    texts = ensemble.decode("test", systems).hypotheses
    assert texts["alone"] == drafts[2]
    assert count_errors(drafts[2], texts["last"]).rate < count_errors(drafts[2], texts["mean"]).rate


def test_fairseq_generate_gives_the_same(ensemble):
    found = generate(CLIPS, THREE, *SPEECH, "--search consensus --nbest 2")
    assert found.best == ensemble.decode("test").hypotheses["ensemble"]
    assert any(len(set(texts)) == 2 for texts in found.texts.values())


@pytest.mark.parametrize("leader", ["fairseq", "wav2vec2"])
def test_fairseq_generate_prints_and_scores_words_that_the_leader_cannot_spell(leader, tiny, few_clips, monkeypatch):
    def with_a_foreign_word(setup, words, decisions):
        return hypothesis_of(setup, (*words, words[-1]._replace(text="東京")), decisions)

    hypothesis_of = pipeline.hypothesis_of
    monkeypatch.setattr(pipeline, "hypothesis_of", with_a_foreign_word)
    members = THREE[:2] if leader == "fairseq" else [tiny("wav2vec2")] * 2
    decoded = Ensemble.load(members, few_clips, search="consensus").decode("test")
    found = generate(few_clips, members, *SPEECH, "--search consensus --scoring wer")
    assert found.best == decoded.hypotheses["ensemble"] and all(text.endswith(" 東京") for text in found.best)
    assert f"WER: {100 * decoded.errors('ensemble').rate:.2f} " in found.summary


def test_agreement_is_the_share_of_drafts_with_the_word(ensemble, drafts):
    results = ensemble.transcribe(AUDIO, vad=False)
    for result, *written in zip(results, *drafts, strict=True):
        if len(set(written)) == 1:
            assert {word.agreement for word in result.words} == {1}
    assert {round(3 * word.agreement, 6) for result in results for word in result.words} == {1, 2, 3}


def test_a_member_on_demand_runs_only_where_there_is_doubt(drafts, monkeypatch):
    asked, encode_rows = [], encoded.Encoded.encode_rows
    monkeypatch.setattr(encoded.Encoded, "encode_rows", lambda *given: asked.extend(given[2]) or encode_rows(*given))
    Ensemble.load(THREE, CLIPS, on_demand=THREE[2], doubt=0.01).decode("test")
    assert 0 < len(asked) == sum(first != second for first, second in zip(*drafts[:2], strict=True)) < len(AUDIO)


def test_a_member_on_demand_gives_its_memory_back_while_it_is_not_asked(tiny):
    members = [MEMBERS[0], MEMBERS[1], tiny("whisper")]
    ensemble = Ensemble.load(members, on_demand=members[2], doubt=0, precision="int8", cpu=True)
    loads = ensemble.engine.groups[-1]._built.cache_info
    first = ensemble.transcribe(AUDIO[0], words=False)
    assert loads().currsize == 1
    for _ in range(2):
        list(
            ensemble.engine.batches(
                ensemble.engine.corpus.dataset_of([("a", read_audio(str(AUDIO[0])))]), positions=[0]
            )
        )
    assert loads().currsize == 0 and ensemble.transcribe(AUDIO[0], words=False) == first


def test_a_rule_fits_on_disputes_and_its_state_names_the_search(tmp_path):
    state = tmp_path / "state.safetensors"
    ours("fit", CLIPS, "--path", [joined(THREE)], "--search consensus --combiner log_linear --output", state)
    assert Ensemble.load(THREE, combiner_state=state).engine.spec.search == "consensus"
    with pytest.raises(EnsembleError, match="was fitted for consensus search"):
        Ensemble.load(THREE, combiner_state=state, search="beam")


def test_the_true_class_of_a_dispute_is_one_that_the_members_prefer(ensemble):
    data = ensemble.fit_data("test")
    assert data.vocabulary_size == 3 and data.tokens > 10
    assert (build_combiner("geometric")(data.samples.log_probs).argmax(1) == data.samples.targets).float().mean() > 0.6


def test_tuning_writes_an_ensemble_with_the_errors_that_it_states(ensemble, tmp_path):
    tuning = ensemble.tune("test", tmp_path / "tuned.yaml")
    assert tuning.after <= tuning.before
    tuned = Ensemble.load(tmp_path / "tuned.yaml", CLIPS)
    assert tuned.decode("test").errors("ensemble").rate == pytest.approx(tuning.after)


def test_compare_ranks_both_searches(few_clips, tmp_path):
    flags = "--search consensus --combiners geometric,log_linear --no-member-selection --output"
    ours("compare", few_clips, "--path", [joined(THREE)], flags, tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    assert {"geometric", "consensus:geometric", "consensus:log_linear"} <= results["fit_scores"].keys()
    is_consensus = results["recommendation"]["system"].startswith("consensus:")
    assert (read_ensemble_file(tmp_path / "ensemble.yaml").get("search") == "consensus") == is_consensus


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"search": "consensus", "beam": 3}, "--beam would have no effect"),
        ({"search": "consensus", "selector": "mbr"}, "--selector would have no effect"),
        ({"search": "beam", "on_demand": THREE[0]}, "--on-demand would have no effect"),
        ({"on_demand": MEMBERS[4]}, "must name some of the members"),
        ({"search": "consensus", "doubt": 0.5}, "--doubt would have no effect"),
    ],
)
def test_what_it_cannot_do_is_refused(options, message):
    with pytest.raises(EnsembleError, match=message):
        Ensemble.load(THREE, **options)


def test_it_is_the_default_only_for_speech_members_with_different_tokens(tiny):
    def chosen(members, **options):
        spec = EnsembleSpec(resolve_options({"members": members} | options))
        return spec.search, type(spec.combiner)

    average, geometric, reliable = (type(build_combiner(name)) for name in ("average", "geometric", "reliable"))
    mixed = [MEMBERS[0], tiny("wav2vec2")]
    assert chosen(THREE) == chosen(mixed, combiner="average") == ("beam", average)
    assert chosen(mixed) == ("consensus", reliable)
    assert chosen(THREE, search="consensus") == ("consensus", geometric)
    assert chosen(mixed, beam=2) == ("beam", reliable)


def test_members_of_random_weights_cost_nothing(ensemble, tiny, tmp_path):
    strangers = [tiny("wav2vec2"), tiny_transducers.save("parakeet_tdt", tmp_path / "transducer"), tiny("whisper")]
    texts = [result.text for result in ensemble.transcribe(AUDIO[:3], words=False)]
    mixed = Ensemble.load([*THREE, *strangers], combiner="average", search="consensus")
    assert [result.text for result in mixed.transcribe(AUDIO[:3], words=False)] == texts
