"""How speech models that take a prompt are told their language and task, and which are refused."""

import functools
import shutil

import pytest
import torch
import transformers as hf

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.members import open_member
from fairseq_ensemble.members.pretrained import speech_llm
from fairseq_ensemble.members.unpadded import _EncodedBySentence
from fairseq_ensemble.options import Options

import tiny_speech_models
from against_transformers import agreement, decode
from helpers import clip_rows

AUDIO = [audio for _, audio, _ in clip_rows()[:2]]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("prompted")
    return functools.cache(lambda model_type: tiny_speech_models.save(model_type, root / model_type))


def prompt_of(spec):
    ids = spec.trial_inputs["input_ids"][0].tolist() if "input_ids" in spec.trial_inputs else spec.prompt
    return spec.hf_tokenizer.decode(ids)


@pytest.mark.parametrize(
    ("model_type", "options", "expected"),
    [
        ("canary", {"language": "German"}, "<|de|><|de|>"),
        ("canary", {"language": "de", "task_prompt": "translate"}, "<|de|><|en|>"),
        ("canary", {"language": "sw"}, "<|en|><|en|>"),
        ("cohere_asr", {"language": "fra"}, "<|fr|><|fr|>"),
        ("cohere_asr_v2", {}, "<|unklang|>"),
        ("seamless_m4t_v2", {"language": "de"}, "__deu__"),
        ("seamless_m4t_v2", {"task_prompt": "translate"}, "__eng__"),
        ("seamless_m4t_v2", {"language": "sw"}, "__eng__"),
        ("qwen3_asr", {"language": "de-DE"}, "language German<asr_text>"),
        ("fun_asr_nano", {"language": "en"}, "In English"),
        ("omniasr", {"language": "German"}, "<|lang:deu_latn|>"),
        ("omniasr", {"language": "sw"}, "<extra_id_1><s>"),
    ],
)
def test_the_prompt_names_the_language_and_task(saved, model_type, options, expected):
    spec = open_member(str(saved(model_type)), Options(**options))
    assert expected in prompt_of(spec)
    assert set(options) <= spec.traits.used_options
    assert "en" in spec.traits.languages and "sw" not in spec.traits.languages


@pytest.mark.parametrize("model_type", ["moonshine", "granite_speech"])
def test_a_model_that_cannot_be_told_claims_neither_option(saved, model_type):
    assert not open_member(str(saved(model_type)), Options(language="de")).traits.used_options


@pytest.mark.parametrize("model_type", ["canary", "cohere_asr", "seamless_m4t"])
def test_a_model_that_cannot_detect_the_language_asks_for_it(saved, model_type):
    with pytest.raises(EnsembleError, match=r"Give --language\. It knows: .*de"):
        Ensemble.load(saved(model_type))


def test_the_opening_that_a_model_writes_is_not_its_text(saved):
    detected, given = (
        decode(Ensemble.load(saved("qwen3_asr"), beam=1, max_len_b=5, **options), AUDIO, False)
        for options in ({}, {"language": "en"})
    )
    count, difference = agreement(detected, given)
    assert count == 2 and difference < 1e-3
    assert not any("language" in output.text for output in detected)


@pytest.mark.parametrize("model_type", ["qwen3_asr", "moonshine_streaming"])
def test_following_by_branches_scores_as_rerunning_each_prefix_does(saved, tiny, monkeypatch, model_type):
    ensemble = Ensemble.load([tiny("whisper"), saved(model_type)], beam=2, max_len_b=5)
    branched = decode(ensemble, AUDIO, False)
    monkeypatch.setattr(_EncodedBySentence, "branches", lambda self: None)
    count, difference = agreement(branched, decode(ensemble, AUDIO, False))
    assert count == 2 and difference < 1e-3


def test_seamless_loads_from_the_whole_model(saved, tmp_path):
    folder = shutil.copytree(saved("seamless_m4t_v2"), tmp_path / "whole")
    small = {"t2u_vocab_size": 8, "char_vocab_size": 8, "t2u_encoder_layers": 1, "t2u_decoder_layers": 1}
    small |= {"t2u_encoder_ffn_dim": 8, "t2u_variance_predictor_embed_dim": 32, "upsample_initial_channel": 32}
    small |= {"unit_hifi_gan_vocab_size": 8, "unit_embed_dim": 8, "tie_word_embeddings": True}
    whole = hf.SeamlessM4Tv2Model(hf.AutoConfig.from_pretrained(folder, **small))
    whole.generation_config = hf.GenerationConfig.from_pretrained(folder)
    whole.save_pretrained(folder)
    (member,) = Ensemble.load(folder, language="en").engine.members
    assert torch.equal(member.model.lm_head.weight, whole.lm_head.weight)


@pytest.mark.parametrize(
    ("model_type", "reason"),
    [
        ("dia", "speech or music"),
        ("pop2piano", "speech or music"),
        ("vibevoice", "speech or music"),
        ("kyutai_speech_to_text", "streaming"),
        ("voxtral_realtime", "streaming"),
        ("vibevoice_asr", "JSON"),
    ],
)
def test_a_model_that_cannot_score_a_transcript_is_refused(saved, model_type, reason):
    with pytest.raises(EnsembleError, match=f"{model_type} is a .*{reason}"):
        Ensemble.load(saved(model_type))


def test_an_adapter_is_not_left_out_in_silence(saved, tmp_path, monkeypatch):
    folder = shutil.copytree(saved("granite_speech"), tmp_path / "adapted")
    (folder / "adapter_config.json").write_text("{}")
    monkeypatch.setattr(speech_llm, "find_spec", lambda module: None)
    with pytest.raises(EnsembleError, match="pip install 'peft'"):
        Ensemble.load(folder)


def test_a_missing_chat_template_is_found_at_load(saved, tmp_path):
    for model_type in ("qwen3_asr", "granite_speech"):
        folder = shutil.copytree(saved(model_type), tmp_path / model_type)
        (folder / "chat_template.jinja").unlink()
        with pytest.raises(EnsembleError, match="Cannot load the processor"):
            Ensemble.load(folder)
