"""The stacked engine and our search loop against the generic engine and fairseq's loop."""

from functools import cache

import pytest
import torch

from fairseq_ensemble import Combiner, Ensemble, EnsembleError, System, build_combiner
from fairseq_ensemble.combiners import combiner_names
from fairseq_ensemble.runtime import operations
from fairseq_ensemble.search.beam.combined import CombinedDecoder
from fairseq_ensemble.search.beam.loop import BeamSearch
from fairseq_ensemble.search.setup import ReplayedCombiner

from helpers import CLIPS, MEMBERS, SPEECH, clip_rows, generate

_, AUDIO, TEXTS = zip(*clip_rows()[:7], strict=True)
N_BEST = (*SPEECH, "--gen-subset dev --nbest 5 --combiner geometric")


@pytest.fixture(scope="module")
def engines():
    variants = {"generic": {"engine": "generic"}, "stacked": {"engine": "stacked"}, "bucketed": {"cuda_graphs": True}}
    return {name: Ensemble.load(MEMBERS, CLIPS, **flags) for name, flags in variants.items()}


@pytest.fixture(params=["torch", "kernels"])
def arithmetic(request, monkeypatch):
    """The test members are too narrow to be given the CPU kernels otherwise."""
    if request.param == "kernels":
        monkeypatch.setattr(operations, "NARROWEST_FOR_KERNELS", 0)


@pytest.mark.parametrize("engine", ["stacked", "bucketed"])
def test_profiles_agree(engines, engine, arithmetic):
    expected = engines["generic"].profiles(AUDIO, TEXTS)
    for profile, other in zip(engines[engine].profiles(AUDIO, TEXTS), expected, strict=True):
        torch.testing.assert_close(profile, other, atol=1e-4, rtol=0)


@cache
def generic_n_best():
    return generate(CLIPS, MEMBERS, *N_BEST, "--engine generic")


@pytest.mark.parametrize(
    ("flags", "arithmetic"),
    [("", "torch"), ("--cuda-graphs", "torch"), ("--batch-size 1", "torch"), ("--batch-size 4", "kernels")],
    indirect=["arithmetic"],
)
def test_n_best_lists_agree(flags, arithmetic):
    generate(CLIPS, MEMBERS, *N_BEST, flags).assert_equals(generic_n_best())


@pytest.mark.parametrize("beam", [1, 5])
def test_every_combiner_agrees_on_speech(engines, beam, tmp_path_factory):
    systems = every_combiner(engines["stacked"], "dev")
    expected, found = (engines[name].decode("dev", systems, beam=beam) for name in ("generic", "stacked"))
    assert found.hypotheses == expected.hypotheses
    assert all(found.errors(name).rate < 0.5 for name in systems)


@pytest.mark.parametrize("beam", [1, 5])
def test_every_combiner_agrees_on_text(text_data, text_members, beam):
    generic, auto = (Ensemble.load(list(text_members.values()), text_data, engine=name) for name in ("generic", "auto"))
    systems = every_combiner(auto, "valid")
    expected, found = (ensemble.decode("test", systems, beam=beam, max_len_b=15) for ensemble in (generic, auto))
    assert found.hypotheses == expected.hypotheses
    assert all(found.errors(name).rate < 0.6 for name in systems)


def test_every_combiner_gives_its_own_result_when_replayed(engines):
    profile, outside = torch.cat(engines["stacked"].profiles(AUDIO[:3], TEXTS[:3]), dim=1), set()
    for name, system in every_combiner(engines["stacked"], "dev").items():
        replayed = ReplayedCombiner(system.combiner)
        for rows in (slice(0, 7), slice(7, 12), slice(3)):
            torch.testing.assert_close(replayed(profile[:, rows]), system.combiner(profile[:, rows]))
        outside |= set() if replayed.is_captured else {name}
    assert outside == set()


def test_a_combiner_that_reads_values_on_the_host_runs_outside_the_graphs(caplog):
    class Boldest(Combiner):
        def forward(self, log_probs):
            return log_probs[int(log_probs.amax((1, 2)).argmax())]

    profile = torch.tensor([[[0.5, 0.5]], [[0.9, 0.1]]]).log()
    with caplog.at_level("DEBUG", "fairseq_ensemble"):
        assert ReplayedCombiner(Boldest())(profile).exp().tolist() == [pytest.approx([0.9, 0.1])]
    assert "Boldest runs outside the CUDA graphs" in caplog.text


def every_combiner(ensemble, subset, _fitted={}):  # noqa: B006
    if subset not in _fitted:
        data, combiners = ensemble.fit_data(subset), {name: build_combiner(name) for name in combiner_names()}
        for combiner in combiners.values():
            if combiner.needs_fitting():
                combiner.fit(data)
        _fitted[subset] = {name: System(combiner) for name, combiner in combiners.items()}
    return _fitted[subset]


@pytest.mark.parametrize("graphs", [False, True])
def test_outputs_longer_than_the_first_cache(text_data, text_members, graphs, arithmetic):
    paths = [text_members[name] for name in ("post_norm", "pre_norm", "post_norm_twin")]
    flags = {"beam": 2, "min_len": 40, "max_len_b": 45}
    expected = Ensemble.load(paths, text_data, engine="generic", **flags).translate(["a b c", "d e f g h"])
    found = Ensemble.load(paths, text_data, cuda_graphs=graphs, **flags).translate(["a b c", "d e f g h"])
    assert [result.text for result in found] == [result.text for result in expected]
    assert [result.score for result in found] == pytest.approx([result.score for result in expected], abs=1e-4)


def test_any_selection_of_members_agrees(engines):
    combiner = build_combiner("geometric", weights="3,2,1")
    systems = {"some": System(combiner, members=[4, 0, 1]), "one": System(members=[2])}
    expected = engines["generic"].decode("dev", systems).hypotheses
    assert engines["stacked"].decode("dev", systems).hypotheses == expected
    reloaded = Ensemble.load([MEMBERS[member] for member in (4, 0, 1)], CLIPS, combiner=combiner)
    assert reloaded.decode("dev").hypotheses["ensemble"] == expected["some"]


def test_members_of_weight_zero_are_not_run():
    ensemble = Ensemble.load(MEMBERS, combiner_weights=[0, 1, 1, 0, 1])
    for idle in (0, 3):
        ensemble.engine.members[idle].model.encoder = None
    expected = Ensemble.load([MEMBERS[member] for member in (1, 2, 4)]).transcribe(AUDIO)
    found = ensemble.transcribe(AUDIO)
    assert [result.text for result in found] == [result.text for result in expected]
    assert [result.score for result in found] == pytest.approx([result.score for result in expected], abs=1e-4)


def test_one_warning_counts_the_cut_outputs_of_a_pass(caplog):
    Ensemble.load(MEMBERS[:1], CLIPS, batch_size=4).decode("dev", {"a": System(), "b": System()}, max_len_b=1)
    assert [record.getMessage()[:10] for record in caplog.records if record.levelname == "WARNING"] == ["36 outputs"]


def test_reading_results_late_changes_nothing(engines):
    """As on a GPU, where finished sentences run on for a few steps."""
    engine = engines["stacked"].engine
    setup, batch = engine.setup(System()), next(engine.batches(engine.subset("dev"), ""))
    limits = torch.arange(len(batch.rows)) % 8 + 3
    found = []
    for steps_per_read in (1, 4):
        search = BeamSearch(setup.options, CombinedDecoder(batch.encoded, setup, 5), limits, steps_per_read)
        found.append([[hypothesis.tokens.tolist() for hypothesis in n_best] for n_best in search.run()])
    assert found[0] == found[1]


def test_weights_are_held_once(text_data, text_members):
    engine = Ensemble.load([text_members["post_norm"], text_members["post_norm_twin"]], text_data).engine
    first, second = (member.model.decoder.layers[0].fc1.weight for member in engine.members)
    stacked = engine.groups[0].part(range(2)).weights.decoder_layers[0].expand.weight
    assert len({tensor.untyped_storage().data_ptr() for tensor in (first, second, stacked)}) == 1


def test_the_log_says_which_engine_runs_each_member(text_data, text_members, caplog):
    with caplog.at_level("DEBUG", "fairseq_ensemble"):
        Ensemble.load(list(text_members.values()), text_data)
    assert f"stacked engine: {text_members['post_norm']}, {text_members['post_norm_twin']}\n" in caplog.text
    assert f"generic engine: {text_members['lstm']}, because LSTMModel is not a plain Transformer" in caplog.text
    with pytest.raises(EnsembleError, match=r"cannot run .*lstm"):
        Ensemble.load(list(text_members.values()), text_data, engine="stacked")


@pytest.mark.parametrize("engine", ["generic", "stacked"])
def test_half_precision_members_are_combined_in_float32(engines, engine):
    half = Ensemble.load(MEMBERS, engine=engine, fp16=True, cpu=True).profiles(AUDIO[:1], TEXTS[:1])[0]
    assert half.dtype == torch.float32
    torch.testing.assert_close(
        half.exp(), engines["generic"].profiles(AUDIO[:1], TEXTS[:1])[0].exp(), atol=0.02, rtol=0
    )
