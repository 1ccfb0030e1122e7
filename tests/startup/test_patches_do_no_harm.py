"""The start-up patches load into every program that imports fairseq. What worked without them must work with them."""

import argparse
import functools
import pickle
import sys
from fractions import Fraction
from types import ModuleType, SimpleNamespace

import pytest
import torch
from fairseq import checkpoint_utils
from fairseq.data.audio import audio_utils
from fairseq.models.transformer import TransformerConfig
from fairseq.modules.transformer_layer import TransformerEncoderLayerBase

from fairseq_ensemble_startup.patches import clone_root

from helpers import ROOT


@pytest.fixture
def pickled(tmp_path):
    history = [{"optimizer_name": "", "lr_scheduler_state": {}, "num_updates": 0}]
    state = {"optimizer_history": history, "extra_state": {"train_iterator": None}, "own": Fraction(1, 3)}
    torch.save(state, tmp_path / "a.pt")
    return lambda: checkpoint_utils.load_checkpoint_to_cpu(str(tmp_path / "a.pt"))["own"]


def test_a_programs_allow_list_is_used_and_kept(pickled):
    with pytest.raises(pickle.UnpicklingError):
        pickled()
    with torch.serialization.safe_globals([argparse.Namespace, Fraction]):
        before = set(torch.serialization.get_safe_globals())
        assert pickled() == Fraction(1, 3) and set(torch.serialization.get_safe_globals()) == before


@pytest.mark.filterwarnings("ignore:Environment variable")
def test_torchs_own_ways_to_trust_a_file_work(pickled, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
        assert pickled() == Fraction(1, 3)
    monkeypatch.setattr(torch, "load", functools.partial(torch.load, weights_only=False))
    assert pickled() == Fraction(1, 3)


@pytest.mark.skipif(not hasattr(torch.jit, "ScriptModule"), reason="this torch has no TorchScript")
def test_an_encoder_layer_exports_to_torchscript():
    layer = TransformerEncoderLayerBase(TransformerConfig()).eval()
    layer.load_state_dict(layer.state_dict())
    inputs = torch.randn(3, 2, 512), torch.zeros(2, 3, dtype=torch.bool)
    with torch.no_grad():
        torch.testing.assert_close(torch.jit.script(layer)(*inputs), layer(*inputs))


def test_sox_still_does_the_work_where_torchaudio_has_it(monkeypatch):
    import torchaudio

    sox = ModuleType("torchaudio.sox_effects")
    sox.apply_effects_tensor = lambda samples, rate, effects: (samples + 7, 1)
    monkeypatch.setitem(sys.modules, sox.__name__, sox)
    monkeypatch.setattr(torchaudio, "sox_effects", sox, raising=False)
    assert audio_utils.convert_waveform(torch.zeros(1, 1), 8000, to_sample_rate=16_000) == (7, 1)


def test_a_users_plugin_that_holds_a_copy_of_ours_is_still_the_one_imported(tmp_path):
    (tmp_path / "fairseq_ensemble").symlink_to(ROOT / "fairseq_ensemble")
    (tmp_path / "__init__.py").touch()
    imported = []
    utils = SimpleNamespace(import_user_module=lambda arguments: imported.append(arguments.user_dir))
    clone_root(utils)
    utils.import_user_module(argparse.Namespace(user_dir=str(tmp_path)))
    assert imported == [str(tmp_path)]
