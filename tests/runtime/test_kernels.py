"""The CPU kernels against torch, in double precision."""

import sys
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis.strategies import booleans, integers, sampled_from, sets

from fairseq_ensemble.runtime import operations
from fairseq_ensemble.runtime.operations import Fused, Norm
from fairseq_ensemble.runtime.weights import sinusoidal_positions

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere torch may have no OpenMP runtime")
THREADS = integers(1, 3)
PARTS = sets(sampled_from(["bias", "norm", "relu", "residual", "nan"]))


def assert_matches_torch(operation, threads, *arguments):
    assert operations._load_kernels() is not None
    expected = operation(*(value.double() if torch.is_tensor(value) else value for value in arguments))
    torch.set_num_threads(threads)
    try:
        with mock.patch.object(operations, "NARROWEST_FOR_KERNELS", 0):
            found = operation(*arguments)
    finally:
        torch.set_num_threads(1)
    torch.testing.assert_close(found, expected.float(), atol=3e-5, rtol=1e-5, equal_nan=True)


def assert_linear_matches_torch(members, rows, inputs, outputs, parts, threads):
    def linear(x, weight, bias, gain, shift, residual):
        norm = Norm(gain, shift, 0.1) if "norm" in parts else None
        fused = Fused(norm, "relu" in parts, residual if "residual" in parts else None)
        return operations.linear(x, weight, bias if "bias" in parts else None, fused)

    torch.manual_seed(0)
    x, weight = 1 + torch.randn(members, inputs, rows).mT, torch.randn(members, outputs, inputs) / inputs**0.5
    if "nan" in parts:
        x[-1, -1, -1] = torch.nan
    vectors = (torch.randn(members, 1, size) for size in (outputs, inputs, inputs))
    assert_matches_torch(linear, threads, x, weight, *vectors, torch.randn(members, outputs, rows).mT)


@given(integers(1, 5), integers(1, 40), integers(1, 70), integers(1, 40), PARTS, THREADS)
def test_linear(members, rows, inputs, outputs, parts, threads):
    assert_linear_matches_torch(members, rows, inputs, outputs, parts, threads)


@pytest.mark.parametrize(
    "fused", [Fused(residual=torch.ones(1, 1, 256)), Fused(Norm(torch.ones(1, 1, 8), torch.ones(1, 1, 8), 0.1))]
)
def test_a_kernel_refuses_what_it_would_read_past(fused):
    with pytest.raises(ValueError, match=r"Expected torch\.float32"):
        operations.linear(torch.ones(1, 2, 256), torch.ones(1, 256, 256), None, fused)


@given(integers(1, 3), integers(1, 7), integers(1, 40), integers(1, 23), booleans(), sampled_from([1, 30]), THREADS)
def test_attention(sentences, beam, head_width, used, is_self_attention, sharpness, threads):
    torch.manual_seed(0)
    members, heads, slots = 2, 3, 23
    projected = sharpness * torch.randn(members, sentences * beam, heads * head_width * (3 if is_self_attention else 1))
    memory = torch.randn(2, members, sentences, heads, slots, head_width)
    mask = torch.rand(sentences, beam if is_self_attention else 1, slots).round().log()
    mask[:, :, used - 1] = 0
    assert_matches_torch(operations.attend, threads, projected, memory, mask, used)


def test_a_nan_spreads_through_attention():
    memory = torch.ones(2, 1, 1, 1, 3, 4)
    memory[0, ..., 1, 0] = torch.nan
    assert_matches_torch(operations.attend, 1, torch.ones(1, 2, 4), memory, torch.zeros(1, 1, 3), 3)


@pytest.mark.parametrize("width", [4, 33, 144, 256, 1024])
def test_sinusoidal_positions_equal_those_of_fairseq(width):
    embedding = pytest.importorskip("fairseq.modules").SinusoidalPositionalEmbedding
    expected = embedding.get_embedding(1030, width, 1)[2:]
    assert torch.equal(sinusoidal_positions(torch.arange(2, 1030), width), expected)


def test_without_the_kernels_torch_does_the_work(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, f"{operations.__package__}.kernels", None)
    monkeypatch.setattr(operations, "_load_kernels", operations._load_kernels.__wrapped__)
    assert operations.linear(torch.ones(1, 1, 256), torch.ones(1, 256, 256), None).unique().tolist() == [256]
    assert "the CPU kernels did not load" in caplog.text
