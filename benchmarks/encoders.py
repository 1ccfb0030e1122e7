"""Parakeet's and Granite's encoders alone: ours, and transformers' exported to ONNX Runtime at int8."""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from fairseq_ensemble import Ensemble
from fairseq_ensemble.data.audio_files import read_audio
from fairseq_ensemble.members.pretrained.native.conformer import ConformerEncoder
from fairseq_ensemble.support.files import file_stem

from measuring import seconds_of
from systems import PARAKEET, THREADS, chunks_of, open_in_transformers

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
UNPADDED_SECONDS = 20.48  # whole blocks of Granite's attention


class Encoder(torch.nn.Module):
    """As far as ours goes: to Granite's logits, or to the frames that Parakeet's joint network reads."""

    def __init__(self, model: str, file: str) -> None:
        super().__init__()
        processor, network = open_in_transformers(model)
        self.encoder = network.encoder.requires_grad_(False)
        self.head = network.encoder_projector if model == PARAKEET else network.ctc_head
        (samples,) = chunks_of(file)
        self.example = processor(samples, sampling_rate=16_000, return_tensors="pt")["input_features"]
        self.example_seconds = len(samples) / 16_000

    def forward(self, features: Tensor) -> Tensor:
        mask = torch.ones(features.shape[:2], dtype=torch.long)
        return self.head(self.encoder(features, mask).last_hidden_state)


def operations_a_second(model: str, file: str) -> float:
    """The multiplications and additions that the encoder needs for a second of audio, less the distances' keys."""
    encoder = Encoder(model, file)
    frames = round(round(encoder.example.size(1) / encoder.example_seconds, -1) * UNPADDED_SECONDS)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        encoder(torch.zeros(1, frames, encoder.example.size(2)))
    by_module = counter.get_flop_counts()
    kept = sum(sum(counts.values()) for name, counts in by_module.items() if name.endswith("relative_k_proj"))
    return (counter.get_total_flops() - kept) / UNPADDED_SECONDS


def in_groups(x: Tensor, _: int, size: int, step: int) -> Tensor:
    """Granite's use of `unfold`, which does not export for any length."""
    return torch.stack([x[:, at : x.size(1) // step * step : step] for at in range(size)], -1)


def export(model: str, file: str, folder: Path) -> Path:
    """Only matrix products are quantised, since ONNX Runtime's int8 convolutions are slower than its float32 ones."""
    from onnxruntime.quantization import quantize_dynamic

    if not (target := folder / f"{file_stem(model)}.onnx").exists():
        encoder = Encoder(model, file).eval()
        with (
            tempfile.TemporaryDirectory(dir=folder) as scratch,
            torch.no_grad(),
            mock.patch.object(Tensor, "unfold", in_groups),
        ):
            exported, axes = f"{scratch}/float32.onnx", {"features": {1: "frames"}}
            torch.onnx.export(
                encoder, (encoder.example,), exported, input_names=["features"], dynamic_axes=axes, dynamo=False
            )
            quantize_dynamic(exported, target, ["MatMul"], per_channel=True, reduce_range=True)
    return target


def encoders_and_features(model: str, exported: Path) -> tuple[Callable, Callable, Callable]:
    import onnxruntime

    torch.set_num_threads(THREADS)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(exported, options)
    with mock.patch.object(ConformerEncoder, "__init__", autospec=True, side_effect=ConformerEncoder.__init__) as built:
        ensemble = Ensemble.load(model, precision="int8")

    def theirs(recordings: list[Tensor]) -> list[Tensor]:
        return [torch.from_numpy(session.run(None, {"features": one[None].numpy()})[0][0]) for one in recordings]

    return built.call_args.args[0], theirs, ensemble.engine.members[0].spec.prepare


@torch.no_grad()
def speed_ratios(model: str, exported: Path, rounds: list[list[str]]) -> list[float]:
    """Ours as a multiple of ONNX Runtime's, in each round."""
    ours, theirs, prepare = encoders_and_features(model, exported)
    ratios = []
    for files in rounds:
        recordings = [prepare(read_audio(file)) for file in files]
        (one,), (other,) = ours([longest := max(recordings, key=len)]), theirs([longest])
        assert (one - other).norm() < one.norm() / 2, "the export computes something else"
        ratios.append(seconds_of(partial(theirs, recordings)) / seconds_of(partial(list, ours(recordings))))
    return ratios
