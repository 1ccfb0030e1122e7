"""Models that are stored in less usual ways, against transformers itself."""

import dataclasses
import hashlib
import json
import shutil

import peft
import pytest
import safetensors.torch
import soundfile
import torch
import transformers as hf

from fairseq_ensemble import Ensemble, EnsembleError

import tiny_ctc_models
from against_transformers import Reference, agreement, decode
from helpers import clip_rows

CLIP = clip_rows()[0][1]


@pytest.fixture
def copy_of(tiny, tmp_path):
    return lambda name: shutil.copytree(tiny(name), tmp_path / name)


def spec_of(ensemble):
    return ensemble.engine.spec.members[0]


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def best_path(folder, **flags):
    return decode(Ensemble.load(folder, beam=1, **flags), [CLIP], scores_whole_texts=True)[0].text


def assert_agrees(folder, source=CLIP, **generation):
    ensemble = Ensemble.load(folder, beam=1, max_len_b=8)
    theirs = Reference(folder, max_new_tokens=8, **generation)(source)
    count, difference = agreement(decode(ensemble, [source], scores_whole_texts=False), [theirs])
    assert count == 1 and difference < 1e-3
    return ensemble


@pytest.mark.parametrize(
    ("language", "name", "code"), [(None, "eng", "en"), ("German", "deu", "de"), ("zh", "cmn-script_simplified", "zh")]
)
def test_mms_runs_in_the_language_given(tiny, language, name, code):
    model = hf.AutoModelForCTC.from_pretrained(tiny("mms"))
    if language:
        model.load_adapter(name)
    inputs = hf.Wav2Vec2FeatureExtractor()(soundfile.read(CLIP)[0], sampling_rate=16_000, return_tensors="pt")
    tokenizer = hf.Wav2Vec2CTCTokenizer(tiny("mms") / "vocab.json", target_lang=name)
    expected = tokenizer.decode(model(**inputs).logits[0].argmax(1))
    ensemble = Ensemble.load(tiny("mms"), language=language, beam=1)
    assert decode(ensemble, [CLIP], scores_whole_texts=True)[0].text == " ".join(expected.split()) != ""
    assert spec_of(ensemble).traits.languages == {code}
    assert (spec_of(ensemble).fingerprint == spec_of(Ensemble.load(tiny("mms"))).fingerprint) == (language is None)


def test_mms_lists_its_languages_if_it_lacks_the_one_given(tiny):
    english = spec_of(Ensemble.load(tiny("mms")))
    french = type(english)(english.location, dataclasses.replace(english.options, language="fr"))
    assert french.traits.languages == {"en", "de", "zh"}


def test_a_pickled_language_adapter_needs_trust(tiny, copy_of):
    safe = copy_of("mms") / "adapter.deu.safetensors"
    torch.save(safetensors.torch.load_file(safe), safe.with_suffix(".bin"))
    safe.unlink()
    with pytest.raises(EnsembleError, match=r"lacks adapter\.deu\.safetensors.*--trust-checkpoints"):
        Ensemble.load(safe.parent, language="de")
    assert best_path(safe.parent, language="de", trust_checkpoints=True) == best_path(tiny("mms"), language="de")


def test_whisper_keeps_an_output_matrix_that_its_config_calls_tied(copy_of):
    edit((folder := copy_of("whisper")) / "config.json", tie_word_embeddings=True)
    assert spec_of(assert_agrees(folder)).why_not_native is None


def test_gpt2_keeps_an_output_matrix_that_its_config_calls_tied(tiny, copy_of):
    file = (folder := copy_of("gpt2")) / "model.safetensors"
    weights = {name: weight.clone() for name, weight in safetensors.torch.load_file(file).items()}
    weights["lm_head.weight"] = weights["transformer.wte.weight"].flip(0)
    safetensors.torch.save_file(weights, file, {"format": "pt"})
    ids = torch.tensor([hf.AutoTokenizer.from_pretrained(folder)("<|endoftext|> No.<|endoftext|>").input_ids])
    loss = hf.AutoModelForCausalLM.from_pretrained(folder)(ids, labels=ids).loss.item()
    plain, fused = (Ensemble.load(tiny("whisper"), **flags) for flags in ({}, {"lm_path": folder, "lm_weight": 1}))
    assert fused.score(CLIP, "No.")[0].score == pytest.approx(plain.score(CLIP, "No.")[0].score - loss, abs=1e-4)


def test_marian_writes_all_of_a_separate_target_vocabulary(tiny):
    folder = tiny("marian-two-vocabularies")
    tokenizer = spec_of(assert_agrees(folder, "Enter two nine.", forced_eos_token_id=None)).tokenizer
    assert set(json.loads((folder / "target_vocab.json").read_text())) <= set(tokenizer.symbols)
    assert tokenizer.decode(tokenizer.encode("Brown's café, in 1843").tolist()) == "Brown's café, in 1843"


def test_the_index_names_the_shards(tiny, copy_of):
    ((folder := copy_of("wav2vec2")) / "model.safetensors").unlink()
    hf.AutoModelForCTC.from_pretrained(tiny("wav2vec2")).save_pretrained(folder, max_shard_size="8KB")
    shards = sorted(folder.glob("model-*"))
    shutil.copy(tiny("wav2vec2-pre-norm") / "model.safetensors", folder / "model-stale.safetensors")
    assert best_path(folder) == best_path(tiny("wav2vec2"))
    digest = hashlib.sha256(b"".join(shard.read_bytes() for shard in shards)).hexdigest()
    assert spec_of(Ensemble.load(folder)).fingerprint == digest[:32]  # as fitted states hold it
    shards[1].unlink()
    with pytest.raises(EnsembleError, match=f"lacks {shards[1].name}, which the index"):
        Ensemble.load(folder)
    for index in ("[]", json.dumps({"weight_map": {"all": "../model.safetensors"}})):
        (folder / "model.safetensors.index.json").write_text(index)
        with pytest.raises(EnsembleError, match=r"index of weights .* is damaged"):
            Ensemble.load(folder)


def test_a_lora_in_the_models_folder_is_applied(tiny, copy_of):
    folder = copy_of("whisper")
    torch.manual_seed(0)
    config = peft.LoraConfig(r=16, lora_alpha=64, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    peft.get_peft_model(hf.AutoModelForSpeechSeq2Seq.from_pretrained(folder), config).save_pretrained(folder)
    adapted, plain = assert_agrees(folder), Ensemble.load(tiny("whisper"))
    assert spec_of(adapted).fingerprint != spec_of(plain).fingerprint
    rough = Ensemble.load(folder, precision="int8")
    exact, without, in_int8 = (ensemble.score(CLIP, "No")[0].score for ensemble in (adapted, plain, rough))
    assert abs(exact - in_int8) < abs(exact - without) / 2


def test_a_blank_that_the_tokenizer_does_not_know_is_not_written(tmp_path):
    folder = tiny_ctc_models.save("parakeet_ctc", tmp_path)
    expected = tiny_ctc_models.transformers_greedy("parakeet_ctc", folder, CLIP)[0]
    edit(folder / "tokenizer.json", added_tokens=[])
    edit(folder / "tokenizer_config.json", pad_token=None, tokenizer_class="TokenizersBackend")
    assert best_path(folder) == expected


def test_lasr_hears_a_moment_of_audio(tmp_path):
    soundfile.write(tmp_path / "moment.wav", soundfile.read(CLIP)[0][:500], 16_000)
    ensemble = Ensemble.load(tiny_ctc_models.save("lasr_ctc", tmp_path / "model"), beam=1)
    assert len(decode(ensemble, [tmp_path / "moment.wav"], scores_whole_texts=True)) == 1
