"""Every combiner, follower and engine under CUDA's rules, with the CPU's results."""

from unittest import mock

import pytest
import torch

from fairseq_ensemble import Ensemble, EnsembleError, System, build_combiner
from fairseq_ensemble.combiners import combiner_names
from fairseq_ensemble.runtime import graphs

from helpers import CLIPS, MEMBERS, SPEECH, clip_rows, fairseq, joined
from pretend_gpu import pretend_gpus

AUDIO = sorted((audio for _, audio, _ in clip_rows()), key=lambda audio: audio.stat().st_size)[:2]
ENGINES = {"stacked": {}, "generic": {"engine": "generic"}, "graphs": {"cuda_graphs": True}}
pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the other tests use the real one")


def assert_same_on_a_gpu(run, devices=(0,)):
    expected = run(False)
    with pretend_gpus() as gpu:
        found = run(True)
    assert gpu.faults == set() and gpu.used == set(devices)
    assert found == expected
    return gpu


def texts(results):
    return [(result.text, pytest.approx(result.score, abs=1e-3), len(result.nbest)) for result in results]


def test_the_helper_finds_faults():
    with pretend_gpus() as gpu:
        on_gpu = torch.ones(3, device="cuda")
        (on_gpu + torch.ones(3)).numpy()
        gpu.capture(lambda: on_gpu * on_gpu.sum().item(), on_gpu.device)
    assert {fault.rpartition(": ")[2] for fault in gpu.faults} == {
        "add on two devices",
        "numpy of a tensor on a GPU",
        "item inside a capture",
    }


def test_every_combiner_fits_and_decodes(few_clips):
    def run(on_gpu):
        ensemble = Ensemble.load(MEMBERS[:2], few_clips, cuda_graphs=True, beam=2, max_len_b=4)
        data, systems = ensemble.fit_data("dev"), {name: System(build_combiner(name)) for name in combiner_names()}
        data.corrupted(), data.error_rates()
        with torch._C.DisableTorchFunction():  # the fitting itself is on the host
            for system in systems.values():
                if system.combiner.needs_fitting():
                    system.combiner.fit(data)
        return ensemble.decode("test", systems).hypotheses

    assert assert_same_on_a_gpu(run).captures >= len(combiner_names())


@pytest.mark.parametrize(
    ("names", "engine"),
    [
        *((["whisper", "whisper-twin", "wav2vec2", "mel", "whisper-multilingual", "speech2text"], e) for e in ENGINES),
        (["mel", "whisper", "wavlm"], "generic"),
        (["mel", "whisper", "wavlm"], "graphs"),
        (["hubert", "wav2vec2"], "stacked"),
    ],
)
def test_every_kind_of_speech_follower(tiny, names, engine, short_drafts):
    paths = [MEMBERS[0] if name == "mel" else tiny(name) for name in names]
    flags = {"beam": 2, "max_len_b": 4, "lm_path": tiny("gpt2"), "lm_weight": 0.1, "word_bonus": 0.5, "nbest": 2}
    flags |= {"selector": "rescore", "candidates": 3} | ENGINES[engine]
    assert_same_on_a_gpu(lambda _: texts(Ensemble.load(paths, **flags).transcribe(AUDIO, vad=False)))


def test_text_followers(tiny):
    paths, flags = [tiny("t5"), tiny("t5-other-pieces"), tiny("bart")], {"source_lang": "en", "target_lang": "de"}
    assert_same_on_a_gpu(lambda _: texts(Ensemble.load(paths, beam=2, max_len_b=4, **flags).translate(["No.", "Yes"])))


def test_members_on_two_devices(tiny, short_drafts):
    def run(on_gpu):
        paths, devices = [tiny("whisper"), tiny("wav2vec2"), MEMBERS[0], tiny("whisper-twin")], "cuda:0,cuda:1"
        return texts(Ensemble.load(paths, max_len_b=4, member_devices=devices if on_gpu else None).transcribe(AUDIO))

    assert_same_on_a_gpu(run, devices=(0, 1))


@pytest.mark.parametrize("flags", ["", "--no-repeat-ngram-size 2 --print-alignment hard"])
def test_fairseq_generate(few_clips, flags):
    def run(_):
        output = fairseq("generate", few_clips, *SPEECH, "--path", joined(MEMBERS[:2]), "--num-workers 0", flags)
        return [line.split("\t")[-1] for line in output.splitlines() if line.startswith(("D-", "A-"))]

    assert_same_on_a_gpu(run)


def test_inputs_of_mixed_length_need_few_captures(monkeypatch):
    def run(_):
        ensemble = Ensemble.load(MEMBERS[:1], CLIPS, cuda_graphs=True, beam=2, batch_size=5)
        return ensemble.decode("dev").hypotheses

    batches_and_rows = 2 * 4  # of 1, 2, 4 and 8, for the decoder and the combiner
    assert assert_same_on_a_gpu(run).captures <= 2 * batches_and_rows
    monkeypatch.setattr(graphs, "MOST_CAPTURES", 1)
    assert assert_same_on_a_gpu(run).captures <= 1 + 4


def test_buckets_share_the_source_keys():
    ensemble = Ensemble.load(MEMBERS[:1], CLIPS, cuda_graphs=True, beam=2, batch_size=8)
    with mock.patch.object(graphs, "_Bucket", wraps=graphs._Bucket) as built:
        ensemble.decode("dev")
    sources = [call.args[2][0].stored for call in built.call_args_list]
    buffers = {source.untyped_storage().data_ptr(): source.untyped_storage().nbytes() for source in sources}
    assert len(buffers) < len(sources) / 2 and sum(buffers.values()) < 2 * max(buffers.values())


def test_int8_stays_on_the_cpu():
    with pretend_gpus() as gpu:
        assert Ensemble.load(MEMBERS[0], precision="int8").transcribe(AUDIO[0])[0].text and not gpu.used
        with pytest.raises(EnsembleError, match="int8 is for the CPU"):
            Ensemble.load(MEMBERS[0], precision="int8", member_devices="cuda:0")


def test_consensus():
    flags = {"on_demand": MEMBERS[2], "doubt": 0, "combiner": "reliable"}
    assert_same_on_a_gpu(lambda _: texts(Ensemble.load(MEMBERS[:3], **flags).transcribe(AUDIO)))
