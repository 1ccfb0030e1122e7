"""Each start-up patch is needed, and works. These need fresh interpreters."""

import dataclasses
import json
import os
import sys
from importlib.metadata import version

import pytest

from fairseq_ensemble_startup import SKIP_VARIABLE

from helpers import ROOT, run_installed

PROBED = [
    "safe_loading",
    "checkpoint_copies",
    "encoder_fast_path",
    "sox_effects",
    "numpy_aliases",
    "object_broadcast",
    "unused_parameters",
    "late_registration",
    "hydra_errors",
]


def python(*arguments, skip=""):
    environment = {name: value for name, value in os.environ.items() if name != "HYDRA_FULL_ERROR"}
    return run_installed("python", *arguments, env=environment | {SKIP_VARIABLE: skip})


def run_code(code, skip=""):
    return python("-c", [code], skip=skip)


def probe(skip):
    return json.loads(python(ROOT / "tests" / "patch_probes.py", *PROBED, skip=skip).stdout.splitlines()[-1])


def test_every_probe_works_with_its_patch():
    assert probe(skip="") == dict.fromkeys(PROBED, True)


@pytest.mark.skipif(version("fairseq") != "0.12.2", reason="later builds have fixed some of these")
def test_every_probe_fails_without_its_patch():
    assert probe(skip=",".join(PROBED)) == dict.fromkeys(PROBED, False)


@pytest.mark.parametrize(
    ("patch", "since", "symptom"),
    [("dataclass_defaults", (3, 11), "mutable default"), ("removed_stdlib", (3, 12), "find_module|typing.io")],
)
def test_hydra_starts_only_with_its_patches(patch, since, symptom):
    code = "import hydra; from hydra.core.plugins import Plugins; Plugins.instance()"
    assert run_code(code).returncode == 0
    without = run_code(code, skip=patch)
    assert any(text in without.stderr for text in symptom.split("|")) == (sys.version_info >= since)


def test_the_patched_dataclass_shows_its_options():
    assert dataclasses.dataclass.__kwdefaults__["kw_only"] is False


def test_fairseq_imports_without_torchscript_only_with_its_patch():
    code = "import torch; vars(torch.jit).pop('script', None); import fairseq"
    assert run_code(code).returncode == 0
    assert "no attribute 'script'" in run_code(code, skip="removed_jit").stderr


def test_user_dir_may_name_a_clone_only_with_its_patch(tmp_path):
    (tmp_path / "a-clone").mkdir()
    (tmp_path / "a-clone" / "fairseq_ensemble").symlink_to(ROOT / "fairseq_ensemble")
    code = (
        "import argparse; from fairseq import tasks, utils\n"
        f"utils.import_user_module(argparse.Namespace(user_dir='{tmp_path}/a-clone'))\n"
        "print('ensemble_translation' in tasks.TASK_REGISTRY)"
    )
    assert [run_code(code, skip).stdout.strip() for skip in ("", "clone_root")] == ["True", "False"]


def test_the_hook_sleeps_and_the_package_is_lazy():
    code = (
        "import sys; assert [m for m in sys.modules if m.startswith('fairseq')] == ['fairseq_ensemble_startup']\n"
        "from fairseq_ensemble.cli.main import build_parser; build_parser()\n"
        "assert not {'torch', 'fairseq', 'hydra', 'numpy'} & set(sys.modules)\n"
        "import fairseq_ensemble.combiners, fairseq_ensemble.features, fairseq_ensemble.comparison.report\n"
        "assert 'fairseq' not in sys.modules\n"
        "import logging, warnings; warnings.simplefilter('ignore'); from fairseq_ensemble import Ensemble\n"
        "assert not logging.root.handlers and logging.root.level == logging.WARNING"
    )
    assert run_code(code).stderr == ""
