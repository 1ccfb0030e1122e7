"""int8: its kernels against exact arithmetic, and whole members against float32."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis.strategies import booleans, integers, lists, sampled_from

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.runtime import int8
from fairseq_ensemble.runtime.conformer import ConformerLayer, RelativeAttention
from fairseq_ensemble.runtime.int8 import Int8Linear
from fairseq_ensemble.runtime.int8_modules import drop_unused_copies, quantize_linear_layers
from fairseq_ensemble.runtime.kv_cache import KVCache, PackedKVCache
from fairseq_ensemble.runtime.layers import Convolution
from fairseq_ensemble.runtime.machine import features
from fairseq_ensemble.runtime.operations import Fused, Norm

from helpers import CLIPS, MEMBERS, SPEECH, TRANSLATION, clip_rows, generate

AUDIO = clip_rows()[0][1]
METHODS = {"chosen": {}, "oneDNN": {"onednn_from": 0}, "weights only": {"kernels": None}}
needs_kernels = pytest.mark.skipif("avx2" not in features() or sys.platform != "linux", reason="they need x86 Linux")


def with_threads(threads, work):
    torch.set_num_threads(threads)
    try:
        return work()
    finally:
        torch.set_num_threads(1)


@given(integers(1, 3), integers(1, 45), integers(2, 150), integers(1, 300), sampled_from(list(METHODS)), integers(1, 3))
def test_rows_on_the_grid_multiply_exactly(members, rows, inputs, outputs, method, threads):
    torch.manual_seed(0)
    x = torch.randint(256, (members, rows, inputs)).float()
    x[:, :, 0], x[:, :, 1] = 0, 255
    x, biases = (x - 100) / 64, torch.randn(members, outputs)
    layers = [Int8Linear.of(torch.randn(outputs, inputs), bias) for bias in biases]
    linear = Int8Linear(
        torch.cat([layer.values for layer in layers]), torch.cat([layer.terms for layer in layers]), inputs
    )
    with mock.patch.object(int8, "method", return_value=replace(int8.method(), **METHODS[method])):
        found = with_threads(threads, lambda: linear(x))
    torch.testing.assert_close(found, x @ linear.dequantized().mT + biases[:, None], atol=2e-4, rtol=1e-5)


@needs_kernels
@given(integers(1, 3), integers(33, 45), integers(2, 150), integers(1, 300), integers(1, 3))
def test_a_row_gets_the_same_result_in_any_batch_and_with_its_norm_fused(members, rows, inputs, outputs, threads):
    torch.manual_seed(0)
    one = Int8Linear.of(torch.randn(outputs, inputs) / inputs**0.5, torch.randn(outputs))
    linear = Int8Linear(one.values.repeat(members, 1, 1), one.terms.repeat(members, 1, 1), inputs)
    x, residual = 3 + torch.randn(members, rows, inputs), torch.randn(members, rows, outputs)
    fused = Fused(Norm(torch.rand(members, 1, inputs), torch.rand(members, 1, inputs), 1e-5), True, residual)
    assert int8.method().kernels is not None
    with mock.patch.object(int8, "method", return_value=replace(int8.method(), onednn_from=torch.inf)):
        many = with_threads(threads, lambda: linear(x, fused))
    assert torch.equal(many[:, -7:], linear(x[:, -7:], fused._replace(residual=residual[:, -7:])))
    gaps = (many - fused.around(linear, x)).abs()  # where the two norms round apart, a byte can differ by 1
    assert gaps.median() < 1e-5 and gaps.max() < 0.02


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("rows", "inputs"), [(3, 256), (40, 256), (40, 200)])
def test_rotating_spreads_an_outlier_and_keeps_the_product(method, rows, inputs):
    torch.manual_seed(0)
    weight, x, residual = torch.randn(50, inputs), torch.randn(1, rows, inputs), torch.randn(1, rows, 50)
    gain, shift = torch.ones(1, 1, inputs), torch.zeros(1, 1, inputs)
    shift[0, 0, 7], weight[:, 9] = 40, 30
    fused = Fused(Norm(gain, shift, 1e-5))
    exact, rotated = fused.norm(x) @ weight.T, Int8Linear.of(weight, None, has_outliers=True).scaled(0.5)
    with mock.patch.object(int8, "method", return_value=replace(int8.method(), **METHODS[method])):
        found = 2 * (rotated(x, fused._replace(residual=residual)) - residual)
    assert (rotated.dequantized()[0] * 2 - weight).norm() < 0.02 * weight.norm()
    assert (found - exact).norm() < 0.6 * (Int8Linear.of(weight, None)(x, fused) - exact).norm()


def test_the_classes_of_fairseq_are_recognised():
    speech = pytest.importorskip("fairseq.models.speech_to_text.s2t_transformer")
    from fairseq.models.transformer import TransformerConfig
    from fairseq.modules.transformer_layer import TransformerEncoderLayerBase

    subsampler, layer = speech.Conv1dSubsampler(20, 64, 32), TransformerEncoderLayerBase(TransformerConfig())
    quantize_linear_layers(subsampler)
    drop_unused_copies(layer)
    assert [next(part.parameters()).dtype for part in subsampler.conv_layers] == [torch.float32, torch.int8]
    assert all(copy.untyped_storage().nbytes() == 4 for copy in layer.parameters(recurse=False))


def test_later_input_convolutions_are_int8_and_ignore_padding():
    pytest.importorskip("fairseq")
    from fairseq_ensemble.models.asr_transformer import AsrTransformerConfig, Subsampler

    torch.manual_seed(0)
    subsampler = Subsampler(AsrTransformerConfig(conv_channels=64, encoder_embed_dim=32), 20)
    frames, lengths = torch.randn(2, 41, 20), torch.tensor([41, 22])
    exact = subsampler(frames, lengths)[0]
    quantize_linear_layers(subsampler)
    quantized = subsampler(frames, lengths)[0]
    assert [next(layer.parameters()).dtype for layer in subsampler.conv_layers] == [torch.float32, torch.int8]
    assert (quantized - exact).norm() < 0.03 * exact.norm()
    torch.testing.assert_close(quantized[1:, :6], subsampler(frames[1:, :22], lengths[1:])[0], atol=2e-3, rtol=0)


def test_each_output_has_its_own_scale_and_a_nan_spreads():
    torch.manual_seed(0)
    weight, x = torch.randn(40, 64) * torch.logspace(-4, 4, 40)[:, None], torch.randn(1, 200, 64)
    x[0, 0, 3] = torch.nan
    found, exact = Int8Linear.of(weight, None)(x)[0], x[0] @ weight.T
    assert found[0].isnan().all() and ((found - exact)[1:].norm(dim=0) / exact[1:].norm(dim=0)).max() < 0.02


@needs_kernels
def test_a_processor_with_only_avx2(tmp_path):
    """The largest products would overflow its 16-bit sums, if each weight had all 8 bits."""
    script = (
        "import torch; from fairseq_ensemble.runtime.int8 import Int8Linear, method;"
        "x = torch.ones(1, 40, 128); x[..., 0] = 0; linear = Int8Linear.of(torch.ones(3, 128), None);"
        "print(method().description, "
        "(torch.cat([linear(x), linear(x[:, :7])], 1) / linear.dequantized().max()).round().unique().tolist())"
    )
    settings = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma", "NUMBA_CACHE_DIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | settings, text=True)
    assert output == "our AVX2 kernel, with slightly coarser weights since there is no VNNI [127.0]\n"


@needs_kernels
@given(integers(1, 12), integers(1, 140), sampled_from([64, 128]), sampled_from([1, 30]), integers(1, 3))
def test_packed_attention(queries, positions, head_width, sharpness, threads):
    torch.manual_seed(0)
    members, sentences, heads, kept = 2, 3, 2, torch.tensor([2, 0])
    fused = torch.randn(members, sentences, positions, 2, heads, head_width).bfloat16().float()
    projected = sharpness * torch.randn(members, len(kept) * queries, heads * head_width)
    mask = torch.randint(3, (len(kept), 1, positions)).log()
    mask[:, :, 0] = 0
    found = []
    for kind in (KVCache, PackedKVCache):
        memory = kind.empty(fused, (2, members, sentences, heads, positions, head_width))
        memory.fill(0, fused[:, :1])
        memory.fill(1, fused[:, 1:])
        memory = memory.of_sentences(kept)
        mixed = with_threads(threads, lambda memory=memory: memory.attend(projected, mask, positions))
        found.append((mixed, memory.keys()[:, :, :, :positions]))
    torch.testing.assert_close(*found, atol=2e-4, rtol=1e-4)


@needs_kernels
@given(lists(integers(1, 140), min_size=1, max_size=3), sampled_from([64, 128]), booleans(), integers(1, 3))
def test_the_conformers_attention_equals_torchs(lengths, head_width, is_like_granite, threads):
    from fairseq_ensemble.runtime import conformer_kernels

    torch.manual_seed(0)
    projected = torch.randn(1, sum(lengths), 3 * 2 * head_width).bfloat16().float()
    table = torch.randn(1 if is_like_granite else 2, 299, head_width).bfloat16().float()
    settings = {"window": 64} if is_like_granite else {"biases": torch.randn(2, 2, 1, head_width)}
    exact = RelativeAttention(None, None, None, 2, lambda frames: table[:, 150 - frames : 149 + frames], **settings)
    found = with_threads(threads, lambda: replace(exact, kernels=conformer_kernels)._attend(lengths, projected))
    torch.testing.assert_close(found, exact._attend(lengths, projected), atol=2e-4, rtol=1e-4)
    with pytest.raises(ValueError, match="Expected"):
        replace(exact, kernels=conformer_kernels, distance_keys=lambda _: table[:, :, 1:])._attend(lengths, projected)


@needs_kernels
@given(lists(integers(2, 30), min_size=1, max_size=3), sampled_from([1, 3, 9]), booleans(), integers(1, 3))
def test_the_conformers_convolution_equals_torchs(lengths, size, subsamples, threads):
    from fairseq_ensemble.runtime import conformer_kernels

    torch.manual_seed(0)
    x, weights = 30 * torch.randn(1, sum(lengths), 21), (torch.randn(1, 21, 1, 1, size), torch.randn(1, 21))
    gate, output = lambda x, _: torch.cat([x, x.flip(2)], 2), lambda x, fused: x + fused.residual
    same = torch.nn.Identity()
    exact = ConformerLayer(same, lambda x, _: x, Convolution(None, gate, *weights, output), same, same, subsamples)
    found = with_threads(threads, lambda: replace(exact, kernels=conformer_kernels)(x, lengths))
    torch.testing.assert_close(found, exact(x, lengths), atol=2e-4, rtol=1e-4)


def assert_close_to_float32(paths, source, text, data=None, **flags):
    (exact,) = Ensemble.load(paths, data, precision="float32", **flags).profiles(source, text)
    (quantized,) = Ensemble.load(paths, data, precision="int8", **flags).profiles(source, text)
    assert quantized.dtype == torch.float32 and not torch.equal(exact, quantized)
    assert (exact.exp() - quantized.exp()).abs().sum(2).mean() < 0.1


@pytest.mark.parametrize(
    ("names", "flags"),
    [
        (["whisper-wide"], {"padding_stride": 1}),
        (["whisper", "whisper-twin"], {"padding_stride": 1}),
        (["whisper"], {"engine": "generic"}),
        (["wav2vec2"], {}),
        (["wavlm"], {}),
        (["speech2text"], {}),
    ],
)
def test_pretrained_members(tiny, names, flags):
    assert_close_to_float32(list(map(tiny, names)), AUDIO, "No", **flags)


@pytest.mark.parametrize("engine", ["auto", "generic"])
def test_fairseq_text_members(text_data, text_members, engine):
    assert_close_to_float32(list(text_members.values()), "a b e", "A B E E", text_data, engine=engine)
    exact, quantized = (
        generate(text_data, text_members.values(), *TRANSLATION, "--engine", engine, flags).best
        for flags in ("", "--precision int8")
    )
    assert sum(text != other for text, other in zip(exact, quantized, strict=True)) <= 1


def test_the_demo_members_through_fairseq_generate():
    exact, quantized = (
        generate(CLIPS, MEMBERS, *SPEECH, "--gen-subset dev", flags) for flags in ("", "--precision int8")
    )
    assert exact.scores != quantized.scores and exact.best == quantized.best


def test_weights_are_quantised_once_for_each_state_of_the_files(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(int8, "FEWEST_WEIGHTS", 0)
    folder = shutil.copytree(tiny("whisper"), tmp_path / "model")

    def score_and_count():
        with mock.patch.object(Int8Linear, "of", wraps=Int8Linear.of) as quantize:
            return Ensemble.load(folder, precision="int8").score(AUDIO, "No")[0].score, quantize.call_count

    score, count = score_and_count()
    assert count > 10 and score_and_count() == (score, 0)
    next((tmp_path / "cache").rglob("int8-*/*")).write_bytes(b"cut")
    assert score_and_count() == (score, 1)
    shutil.copy(tiny("whisper-twin") / "model.safetensors", folder)
    other, count_again = score_and_count()
    assert other != score and count_again == count
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "config.json"))  # nothing can be written there
    assert score_and_count() == (other, count)


def test_graphs_are_refused():
    with pytest.raises(EnsembleError, match="int8 is for the CPU, and --cuda-graphs for a GPU"):
        Ensemble.load(MEMBERS, precision="int8", cuda_graphs=True)
