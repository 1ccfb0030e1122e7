from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from fairseq_ensemble.members.checkpoints.fairseq_data import as_dictionary
from fairseq_ensemble.models.asr_transformer import AsrTransformer, AsrTransformerConfig, TinyAsrTransformerConfig


def build(config, tokens):
    task = SimpleNamespace(input_width=80, target_dictionary=as_dictionary(list(map(str, range(tokens)))))
    return AsrTransformer.build_model(config, task).eval()


@pytest.mark.parametrize(("tokens", "parameters"), [(10_000, 29_536_256), (32, 26_984_448)])
def test_the_thesis_parameter_counts(tokens, parameters):
    assert sum(parameter.numel() for parameter in build(AsrTransformerConfig(), tokens).parameters()) == parameters


@pytest.mark.parametrize("conv_layers", [1, 2, 3])
@torch.no_grad()
def test_output_does_not_depend_on_the_batch(conv_layers):
    torch.manual_seed(0)
    model = build(replace(TinyAsrTransformerConfig(), conv_layers=conv_layers), 20)
    features, lengths, tokens = torch.randn(3, 61, 80), torch.tensor([61, 34, 5]), torch.randint(4, 20, (3, 6))
    batched = model(features, lengths, tokens)[0]
    for row, length in enumerate(lengths):
        alone = model(features[row, None, :length], length[None], tokens[row, None])[0]
        torch.testing.assert_close(batched[row], alone[0], atol=1e-4, rtol=0)
