"""A checkpoint runs no code, a cache is not trusted, and a library leaves its host alone."""

import os
import shutil
import sys
import time
from pathlib import Path
from unittest import mock

import pytest
import torch
from fairseq import checkpoint_utils, utils

import fairseq_ensemble.tasks  # noqa: F401
from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.data.checkpoints import read_checkpoint
from fairseq_ensemble.data.feature_source import FeatureCache
from fairseq_ensemble.runtime.compiling import digest_of_kernels
from fairseq_ensemble.runtime.int8 import Int8Cache, Int8Linear
from fairseq_ensemble.support.caches import cache_entry
from fairseq_ensemble_startup.safe_eval import evaluate_setting
from fairseq_ensemble_startup.safe_loading import CheckpointError

from helpers import MEMBERS, USER_DIR, clip_rows, run_installed

CLIP = clip_rows()[0][1]


def with_setting(member, path, section, /, **settings):
    state = read_checkpoint(member)
    stored = state["cfg"][section]
    (stored if isinstance(stored, dict) else vars(stored)).update(settings)
    torch.save(state, path)
    return path


@pytest.mark.parametrize(
    ("member", "setting", "value"),
    [("post_norm", "adaptive_softmax_cutoff", "[5]"), ("fconv", "encoder_layers", "[(24, 3)]")],
)
def test_a_stored_expression_runs_only_if_trusted(text_data, text_members, tmp_path, member, setting, value):
    code = f"open('{tmp_path}/ran', 'w').close() or {value}"
    path = with_setting(text_members[member], tmp_path / "a.pt", "model", **{setting: code})
    with pytest.raises(EnsembleError, match=r"a\.pt.*--trust-checkpoints"):
        Ensemble.load(path, text_data)
    with pytest.raises(CheckpointError, match="--trust-checkpoints"):
        checkpoint_utils.load_model_ensemble([str(path)])
    assert not (tmp_path / "ran").exists()
    if member == "fconv":
        Ensemble.load(path, text_data, trust_checkpoints=True)
        assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "setting",
    [
        "[(512, 10, 5)] + [(512, 3, 2)] * 4 + [(512,2,2)] + [(512,2,2)]",
        "[(512, 3)] * 9 + [(1024, 3)] * 4 + [(2048, 1)] * 2",
        "[(850, 6)] * 3 + ([(850, 1)] + [(850, 5)]) * 2",
        *("10000,20000", " True", "(0.9, 0.98)", "[True] * 2", "{'a': -1e-3}", "None", "[(2 * 256, 3)]"),
    ],
)
def test_published_settings_evaluate_as_in_python(setting):
    assert evaluate_setting(setting) == eval(setting)


@pytest.mark.parametrize(
    "setting", ["().__class__", "[x for x in ()]", "f'{1}'", "9**9**9", "[0] * 99999999999", "len(())"]
)
def test_anything_else_is_refused_unless_it_was_typed(setting):
    with pytest.raises(CheckpointError):
        utils.eval_str_dict(setting)
    with mock.patch.object(sys, "argv", ["fairseq-generate", "--model-overrides", "dict(a=1)"]):
        assert utils.eval_str_dict("dict(a=1)") == {"a": 1}


def test_every_module_of_fairseq_has_the_restricted_eval():
    modules = [module for name, module in sys.modules.items() if name.startswith("fairseq.")]
    calling = [
        module
        for module in modules
        if str(module.__file__).endswith(".py") and "eval(" in Path(module.__file__).read_text()
    ]
    assert len(calling) > 15 and all(module.eval is evaluate_setting for module in calling)


def test_a_stored_task_imports_no_combiner(speech_data, tmp_path):
    (tmp_path / "evil.py").write_text(f"open('{tmp_path}/ran', 'w')")
    settings = {"path": str(MEMBERS[0]), "data": str(speech_data), "combiner": f"{tmp_path}/evil.py:Evil"}
    path = with_setting(MEMBERS[0], tmp_path / "a.pt", "task", **settings)
    assert checkpoint_utils.load_checkpoint_to_cpu(str(path))["cfg"].task.combiner is None


def test_a_stored_tokenizer_fetches_nothing(tmp_path):
    state = read_checkpoint(MEMBERS[0])
    bpe = {"bpe": "sentencepiece", "sentencepiece_model": f"file://{tmp_path}/model"}
    state["task_state"]["fairseq_ensemble"]["vocabulary"] |= {"sentencepiece_model": None, "bpe": bpe}
    torch.save(state, tmp_path / "a.pt")
    with pytest.raises(EnsembleError, match="from an address"):
        Ensemble.load(tmp_path / "a.pt")


def zero_the_middle(path):
    content = path.read_bytes()
    path.write_bytes(content[:1000] + bytes(len(content) - 2000) + content[-1000:])


def test_damaged_int8_weights_are_not_read_and_outdated_ones_go(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (weights := tmp_path / "model").write_text("first")
    Int8Cache([weights]).write("layer", linear := Int8Linear.of(torch.ones(512, 512), None))
    assert Int8Cache([weights]).read("layer").values.equal(linear.values)
    (stored,) = tmp_path.glob("cache/*/int8*/*")
    zero_the_middle(stored)
    assert Int8Cache([weights]).read("layer") is None
    weights.write_text("trained further")
    assert Int8Cache([weights]).read("layer") is None and not stored.parent.exists()


def test_damaged_features_are_computed_again(tmp_path):
    cache, features = FeatureCache(tmp_path, ""), torch.ones(100, 80)
    cache.get(str(CLIP), 1, lambda: features)
    zero_the_middle(next(tmp_path.glob("*/*")))
    assert cache.get(str(CLIP), 1, lambda: features).equal(features)


def test_entries_unused_for_a_month_are_pruned(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for name, days in (("old", 31), ("recent", 29), ("used-1", 99)):
        (folder := tmp_path / "fairseq-ensemble" / name).mkdir(parents=True)
        os.utime(folder, (0, time.time() - days * 86_400))
    assert sorted(path.name for path in cache_entry("used", "1").parent.iterdir()) == ["recent", "used-1"]


def test_an_edit_to_an_inlined_file_changes_the_kernels_key(tmp_path):
    package = shutil.copytree(USER_DIR, tmp_path / "copy", ignore=shutil.ignore_patterns("demo_data", "__pycache__"))
    for path in package.rglob("*.py"):
        if "numba" in (source := path.read_text()) and "inlined" in source and path.name != "compiling.py":
            before = digest_of_kernels(package)
            path.write_text(source + "\n")
            assert digest_of_kernels(package) != before, path


CTC_KERNEL = (
    "import numpy as np; from fairseq_ensemble.search.following.ctc_kernels import ending_score\n"
    "print(round(ending_score(np.zeros((2, 2)), np.zeros(1)), 2))\n"
)


def test_kernels_run_with_nowhere_to_cache_and_on_a_generic_cpu():
    code = CTC_KERNEL + (
        "import torch; from fairseq_ensemble.runtime.int8 import Int8Linear\n"
        "product = Int8Linear.of(torch.ones(64, 64), None)(torch.ones(1, 1, 64))\n"
        "print(ending_score.stats.cache_path, product.mean().round())"
    )
    environment = os.environ | {"XDG_CACHE_HOME": os.devnull, "NUMBA_CPU_NAME": "generic"}
    assert run_installed("python", "-c", [code], env=environment).stdout.split() == ["0.69", "None", "tensor(64.)"]


def test_damaged_machine_code_is_compiled_again(tmp_path):
    for _ in range(2):
        done = run_installed("python", "-c", [CTC_KERNEL], env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)})
        stored = list(tmp_path.rglob("*.nb?"))
        assert done.stdout == "0.69\n" and stored
        for path in stored:
            path.write_bytes(bytes(path.stat().st_size))


def test_the_library_leaves_its_host_alone(tiny, few_clips):
    code = f"""
import ctypes, os, sys, numpy, torch
from unittest import mock
from fairseq_ensemble.runtime import heap
heap.keep_temporaries = heap._keep_temporaries = mock.Mock(side_effect=AssertionError)
torch.set_num_threads(2)
def host():
    ours = sorted(name for name in os.environ if name.startswith(("HYDRA", "HF_", "FAIRSEQ")))
    return torch.get_rng_state().tolist(), numpy.random.get_state()[1:3][1], torch.get_num_threads(), ours
before = host()
from fairseq_ensemble import Ensemble
ensemble = Ensemble.load(["{MEMBERS[0]}", "{tiny("wav2vec2")}"], "{few_clips}", engine="generic", beam=1, max_len_b=3)
ensemble.transcribe("{CLIP}"), ensemble.score("{CLIP}", "A"), ensemble.decode("test"), ensemble.fit("dev", "bks")
assert host() == before and "onnxruntime" not in sys.modules
"""
    done = run_installed("python", "-c", [code], env={k: v for k, v in os.environ.items() if k != "HYDRA_FULL_ERROR"})
    assert done.returncode == 0, done.stderr
