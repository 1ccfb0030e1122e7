"""The CPU kernels against torch, in double precision."""

import sys
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis.strategies import booleans, integers, sampled_from

from fairseq_ensemble.members.stacked import operations

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere torch may have no OpenMP runtime")
THREADS = integers(1, 3)


def assert_matches_torch(operation, threads, *arguments):
    assert operations._load_kernels() is not None
    expected = operation(*(own.double() if torch.is_tensor(own) else own for own in arguments))
    torch.set_num_threads(threads)
    try:
        with mock.patch.object(operations, "NARROWEST_FOR_KERNELS", 0):
            found = operation(*arguments)
    finally:
        torch.set_num_threads(1)
    torch.testing.assert_close(found, expected.float(), atol=3e-5, rtol=1e-5, equal_nan=True)


@given(integers(1, 5), integers(1, 32), integers(1, 70), integers(1, 40), booleans(), THREADS)
def test_linear(members, rows, inputs, outputs, has_bias, threads):
    torch.manual_seed(0)
    x, weight = torch.randn(members, inputs, rows).mT, torch.randn(members, outputs, inputs)
    assert_matches_torch(operations.linear, threads, x, weight, torch.randn(members, 1, outputs) if has_bias else None)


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


def test_without_the_kernels_torch_does_the_work(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, f"{operations.__package__}.kernels", None)
    monkeypatch.setattr(operations, "_load_kernels", operations._load_kernels.__wrapped__)
    assert operations.linear(torch.ones(1, 1, 256), torch.ones(1, 256, 256), None).unique().tolist() == [256]
    assert "the CPU kernels did not load" in caplog.text
