"""`--precision auto` on each kind of device, and the number of threads on a busy or limited machine."""

from dataclasses import replace
from unittest import mock

import pytest
import torch

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.engine import devices, engine
from fairseq_ensemble.engine.ensemble_file import read_ensemble_file
from fairseq_ensemble.options import Options
from fairseq_ensemble.recordings.word_times import attention_times
from fairseq_ensemble.runtime import int8, machine
from fairseq_ensemble.runtime.int8 import Int8Linear
from fairseq_ensemble.runtime.machine import adapt_threads, sharing_cores

from helpers import MEMBERS, SPEECH, clip_rows, fairseq, joined
from pretend_gpu import pretend_gpus

AUDIO = clip_rows()[0][1]
on_a_pretend_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="the real one would be used")


@pytest.mark.parametrize("name", ["english", "multilingual", "demo"])
def test_the_built_in_ensembles_leave_the_precision_to_the_device(name):
    assert read_ensemble_file(name)["precision"] == "auto"


@pytest.mark.parametrize("has_kernels", [True, False])
def test_auto_takes_int8_only_where_it_is_faster(tiny, caplog, has_kernels):
    method = int8.method() if has_kernels else replace(int8.method(), kernels=None)
    with mock.patch.object(int8, "method", return_value=method), caplog.at_level("INFO", "fairseq_ensemble"):
        whisper, narrow = (Ensemble.load(path, precision="auto", cpu=True) for path in (tiny("whisper"), MEMBERS[0]))
    is_int8 = method.kernels is not None
    assert isinstance(whisper.engine.groups[0].weights.output, Int8Linear) == is_int8
    assert not isinstance(narrow.engine.groups[0].weights.output, Int8Linear)
    assert caplog.messages == [f"Running on cpu, in {'int8' if is_int8 else 'float32'}.", "Running on cpu, in float32."]


@on_a_pretend_gpu
@pytest.mark.parametrize(("capability", "dtype"), [((9, 0), "bfloat16"), ((7, 5), "float16")])
def test_auto_uses_a_gpu_at_half_precision(caplog, capability, dtype):
    (expected,) = Ensemble.load("demo").transcribe(AUDIO)
    with pretend_gpus(capability=capability) as gpu, caplog.at_level("INFO", "fairseq_ensemble"):
        (result,) = (ensemble := Ensemble.load("demo")).transcribe(AUDIO)
    assert ensemble.engine.groups[0].weights.like_activations.dtype == getattr(torch, dtype)
    assert gpu.used == {0} and not gpu.faults and result.text == expected.text
    assert f"Running on cuda:0 (Pretend), in {dtype}." in caplog.messages


@on_a_pretend_gpu
@pytest.mark.parametrize(("flag", "logged"), [("", "cuda:0 (Pretend), in bfloat16"), ("--cpu", "cpu, in float32")])
def test_auto_in_fairseq_generate(few_clips, caplog, flag, logged):
    with pretend_gpus(), caplog.at_level("INFO", "fairseq_ensemble"):
        flags = f"--num-workers 0 --precision auto --beam 1 --max-len-b 2 {flag}"
        fairseq("generate", few_clips, *SPEECH, "--path", joined(MEMBERS[:1]), flags)
    assert f"Running on {logged}." in caplog.messages


def test_a_member_on_demand_is_loaded_when_it_is_first_asked(tiny):
    ensemble = Ensemble.load([*MEMBERS[:2], tiny("whisper")], on_demand=[tiny("whisper")], doubt=1)
    with mock.patch.object(type(model := ensemble.engine.members[2].model), "stack", wraps=model.stack) as stack:
        assert ensemble.transcribe(AUDIO)[0].text and stack.call_count == 0
        ensemble.score([AUDIO] * 2, ["no"] * 2), ensemble.score(AUDIO, "no")
        assert stack.call_count == 1


@pytest.fixture
def pass_a_second(monkeypatch):
    """Eight cores, of which the program asks for six. Calling it lets a second pass, with some taken by others."""
    usage = [machine._Usage(0, 0, 0)]
    monkeypatch.setattr(machine, "_our_cores", lambda: set(range(8)))
    monkeypatch.setattr(machine, "_quota", lambda: 8)
    monkeypatch.setattr(machine._Usage, "now", lambda: usage[0])
    monkeypatch.setattr(machine._limit, "usage", usage[0])
    monkeypatch.setattr(machine._limit, "taken", 0.0)

    def pass_a_second(taken):
        passed, busy, ours = usage[0]
        usage[0] = machine._Usage(passed + 1, busy + taken + 0.9, ours + 0.9)
        adapt_threads()
        return torch.get_num_threads()

    torch.set_num_threads(6)
    yield pass_a_second
    torch.set_num_threads(1)


def test_the_threads_follow_the_free_cores_and_are_given_back(pass_a_second):
    assert pass_a_second(7) == 6  # outside a block, the program's number stands
    with sharing_cores():
        with sharing_cores():
            assert [pass_a_second(taken) for taken in (0, 2.2, 2.7, 5, 20, 0.1)] == [6, 6, 5, 3, 1, 6]
        assert pass_a_second(4) == 4
    assert torch.get_num_threads() == 6


def test_a_quota_bounds_the_threads(pass_a_second, monkeypatch):
    monkeypatch.setattr(machine, "_quota", lambda: 2)
    with sharing_cores():
        assert torch.get_num_threads() == pass_a_second(0) == 2


@on_a_pretend_gpu
def test_a_gpu_that_torch_has_no_kernels_for_gives_way_to_the_cpu(caplog):
    fault = RuntimeError("CUDA error: no kernel image is available for execution on the device")
    with pretend_gpus() as gpu, mock.patch.object(devices.torch, "ones", side_effect=fault):
        assert devices.choose_devices(Options(), 0) == [torch.device("cpu")] and not gpu.used
    assert "The GPU cannot be used, so the CPU is: CUDA error: no kernel image" in caplog.text


@pytest.mark.parametrize("stage", ["load_model", "encode"])
def test_a_full_gpu_gets_a_remedy(stage):
    full = mock.patch.object(engine, stage, side_effect=torch.OutOfMemoryError("CUDA out of memory"))
    with full, pytest.raises(EnsembleError, match=r"ran out of memory.*--max-tokens.*--cpu"):
        Ensemble.load(MEMBERS[0]).transcribe(AUDIO)


@on_a_pretend_gpu
def test_attention_on_apples_gpu_gives_word_times():
    with pretend_gpus() as gpu:
        times = attention_times(torch.eye(2, device="mps"), [[0], [1]], 0.5)
    assert times.tolist() == [[0, 0.5], [0.5, 1]] and not gpu.faults
