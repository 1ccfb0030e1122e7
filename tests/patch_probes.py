"""Run as a script: tries what each start-up patch repairs, and prints which work as JSON."""

import argparse
import io
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import torch

import fairseq_ensemble


def safe_loading():
    from fairseq import checkpoint_utils

    history = [{"optimizer_name": "", "lr_scheduler_state": {}, "num_updates": 0}]
    extra = {"train_iterator": None, "flags": argparse.Namespace(), "bleu": [np.arange(3), np.float64(1)]}
    path = Path(tempfile.mkdtemp(), "checkpoint.pt")
    torch.save({"model": {}, "optimizer_history": history, "extra_state": extra}, path)
    checkpoint_utils.load_checkpoint_to_cpu(str(path))


def checkpoint_copies():
    from fairseq import checkpoint_utils

    folder = Path(tempfile.mkdtemp())
    for name in ("new", "last"):
        (folder / name).write_text(name)
    with (folder / "last").open() as earlier:
        checkpoint_utils.PathManager.copy(str(folder / "new"), str(folder / "last"), overwrite=True)
        assert (earlier.read(), (folder / "last").read_text()) == ("last", "new")  # replaced, not written over


def encoder_fast_path():
    from fairseq.models.transformer import TransformerConfig
    from fairseq.modules.transformer_layer import TransformerEncoderLayerBase

    layer = TransformerEncoderLayerBase(TransformerConfig()).eval()
    layer.load_state_dict(layer.state_dict())
    with torch.no_grad():
        layer(torch.ones(3, 2, 512), torch.zeros(2, 3, dtype=torch.bool))


def sox_effects():
    from fairseq.data.audio.audio_utils import get_waveform

    file = io.BytesIO()
    soundfile.write(file, np.zeros((800, 2)), 8000, format="WAV")
    file.seek(0)
    assert get_waveform(file, output_sample_rate=16_000)[0].shape == (1, 1600)


def numpy_aliases():
    from fairseq.data.data_utils import compute_mask_indices
    from fairseq.data.token_block_dataset import TokenBlockDataset

    TokenBlockDataset([torch.ones(3)], np.array([3]), None, 1, 2, break_mode="eos")
    compute_mask_indices((2, 100), None, 0.3, 4, no_overlap=True)


def object_broadcast():
    from fairseq.distributed import utils

    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    # Play the receiving rank, of a message that holds a config.
    sent = io.BytesIO()
    torch.save(argparse.Namespace(), sent)
    parts = iter([torch.tensor([len(sent.getvalue())]), torch.frombuffer(sent.getbuffer(), dtype=torch.uint8)])
    utils.get_rank, utils.broadcast = (lambda group: 1), (lambda tensor, **_: tensor.copy_(next(parts)))
    utils._broadcast_object_slow(None, 0, torch.distributed.group.WORLD, torch.device("cpu"))


def late_registration():
    from fairseq import tasks, utils

    utils.import_user_module(argparse.Namespace(user_dir=fairseq_ensemble.__path__[0]))
    assert "ensemble_translation" in tasks.TASK_REGISTRY


def hydra_errors():
    from hydra._internal.utils import run_and_report

    try:
        run_and_report(lambda: 1 / 0)
    except ZeroDivisionError:
        return


def unused_parameters():
    from fairseq.models import distributed_fairseq_model
    from fairseq.models.transformer import TransformerConfig
    from fairseq.modules.transformer_layer import TransformerEncoderLayerBase

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = TransformerEncoderLayerBase(TransformerConfig())

        def forward(self):
            return self.layer(torch.ones(3, 2, 512), None).sum()

    parallel = distributed_fairseq_model.DistributedDataParallel(module=Encoder())  # in `object_broadcast`'s group
    for _ in range(2):
        parallel().backward()


def works(probe):
    try:
        probe()
    except (Exception, SystemExit):
        return False
    return True


if __name__ == "__main__":
    print(json.dumps({name: works(globals()[name]) for name in sys.argv[1:]}))
