"""Each kind of Hugging Face model, as a tiny random one, against transformers itself."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import soundfile
import torch

from fairseq_ensemble import Ensemble, EnsembleError

from against_transformers import Reference, agreement, decode
from helpers import clip_rows, write_table

AUDIO = [audio for _, audio, _ in clip_rows()[:3]]
SENTENCES = ["Enter two nine eight one.", "No.", "Mr. Brown's well-known café said yes."]
GERMAN = {"source_lang": "en", "target_lang": "de"}
# Our flags, and what transformers must be told to do the same.
KINDS = {
    "whisper": ({}, {}),
    "whisper-multilingual": ({}, {"task": "transcribe"}),
    "whisper-multilingual in German": ({"language": "german"}, {"language": "de"}),
    "speech2text": ({}, {}),
    "wav2vec2": ({}, {}),
    "hubert": ({}, {}),
    "wavlm": ({}, {}),
    "t5": (GERMAN, {"prefix": "to German: "}),
    "t5 with a prefix": ({"source_prefix": "Repeat: "}, {"prefix": "Repeat: "}),
    "marian": ({"target_lang": "fra"}, {"prefix": ">>fra<< ", "forced_eos_token_id": None}),
    "bart": ({}, {"max_new_tokens": 9, "forced_eos_token_id": None}),
    "mbart": (GERMAN, {"max_new_tokens": 9, "forced_eos_token_id": None}),
}


def is_ctc(name):
    return name in ("wav2vec2", "hubert", "wavlm")


def sources_of(name):
    return SENTENCES if name.split()[0] in ("t5", "marian", "bart", "mbart") else AUDIO


def load(tiny, name, copies=1, **flags):
    limit = {} if is_ctc(name) else {"max_len_b": 8}
    return Ensemble.load([tiny(name.split()[0])] * copies, **KINDS[name][0] | limit | flags)


@pytest.mark.parametrize("name", KINDS)
def test_greedy_text_and_scores_are_transformers(tiny, name):
    folder = tiny(name.split()[0])
    reference = Reference(folder, **{"max_new_tokens": 8} | KINDS[name][1])
    if name == "mbart":
        reference.tokenizer.src_lang = "en_XX"
        reference._generation["forced_bos_token_id"] = reference.tokenizer.convert_tokens_to_ids("de_DE")
    ours, theirs = decode(load(tiny, name, beam=1), sources_of(name), is_ctc(name)), map(reference, sources_of(name))
    count, difference = agreement(ours, list(theirs))
    assert len({result.text for result in ours}) > 1
    assert count == 3 and difference < 1e-3


@pytest.mark.parametrize("name", ["whisper-multilingual", "speech2text", "wav2vec2", "t5", "marian", "mbart"])
def test_neither_the_batch_nor_a_copy_of_itself_changes_a_member(tiny, name):
    alone = decode(load(tiny, name, beam=3, batch_size=1), sources_of(name), is_ctc(name))
    for ensemble in (load(tiny, name, beam=3), load(tiny, name, copies=2, beam=3)):
        count, difference = agreement(decode(ensemble, sources_of(name), is_ctc(name)), alone)
        assert count == 3 and difference < 1e-3


def test_a_language_model_adds_its_own_log_probabilities(tiny):
    import transformers

    text, weight = "Enter two nine.", 0.3
    plain, fused = (load(tiny, "whisper", **flags) for flags in ({}, {"lm_path": tiny("gpt2"), "lm_weight": weight}))
    ids = transformers.AutoTokenizer.from_pretrained(tiny("gpt2"))(f"<|endoftext|> {text}<|endoftext|>").input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny("gpt2"))
    loss = model(torch.tensor([ids]), labels=torch.tensor([ids])).loss.item()
    (without,), (with_lm,) = (ensemble.score(AUDIO[0], text) for ensemble in (plain, fused))
    assert with_lm.score == pytest.approx(without.score - weight * loss, abs=1e-4)
    assert with_lm.words == without.words  # confidence is the members' alone


@pytest.mark.parametrize("name", ["whisper", "wav2vec2", "t5"])
def test_bfloat16_is_close_to_float32_and_combiners_get_float32(tiny, name):
    source = sources_of(name)[0]
    (exact,) = load(tiny, name, precision="float32").profiles(source, "No")
    (rough,) = load(tiny, name, precision="bfloat16").profiles(source, "No")
    assert rough.dtype == torch.float32 and not torch.equal(exact, rough)
    assert (exact.exp() - rough.exp()).abs().max() < 0.05


def test_a_row_beyond_the_window_is_named_and_transcribe_splits_it(tiny, tmp_path):
    soundfile.write(tmp_path / "long.wav", np.tile(soundfile.read(AUDIO[0])[0], 9)[:160_000], 16_000)
    write_table(tmp_path / "test.tsv", ("id", "audio"), ("short", AUDIO[0]), ("long", "long.wav"))
    ensemble = Ensemble.load(tiny("whisper"), tmp_path, max_len_b=2, min_len=2, beam=1)
    with pytest.raises(EnsembleError, match=r"line 3: 'long' lasts 10.00 s, and .*whisper hears at most 8 s"):
        ensemble.decode("test")
    assert ensemble.transcribe(tmp_path / "long.wav")[0].text


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("whisper", {"language": "de"}, "does not know the language 'de'. It knows: en"),
        ("whisper-multilingual", {"language": "xx"}, "does not know the language 'xx'. It knows: de, en, zh"),
        ("wav2vec2", {"language": "en"}, "No member reads --language"),
        ("t5", {}, "Give --source-lang and --target-lang"),
        ("marian", {"target_lang": "de"}, "Give one as --target-lang: deu, fra"),
        ("mbart", GERMAN | {"target_lang": "xx"}, "has no one language 'xx'"),
        ("gpt2", {}, "is a language model, which reads no input. Give it as --lm-path"),
        ("whisper", {"precision": "int3"}, "Unknown --precision"),
        ("whisper", {"post_process": "sentencepiece"}, "joins its own subwords"),
    ],
)
def test_wrong_flags_are_named(tiny, name, flags, message):
    with pytest.raises(EnsembleError, match=message):
        Ensemble.load(tiny(name), **flags)


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


def drop_head(folder):
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    kept = {name: weight.clone() for name, weight in weights.items() if "lm_head" not in name}
    safetensors.torch.save_file(kept, folder / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "config.json").unlink(), "folder with no config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "is not a model's config"),
        (lambda folder: (folder / "model.safetensors").unlink(), "has no weights"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"\x10\0\0"), "Cannot load the weights"),
        (lambda folder: (folder / "vocab.json").unlink(), "tokenizer"),
        (lambda folder: edit_config(folder, architectures=["Wav2Vec2ForPreTraining"]), "cannot be a member"),
        (drop_head, "lacks some of its weights, such as lm_head"),
    ],
)
def test_a_damaged_folder_is_named(tiny, tmp_path, damage, message):
    damage(shutil.copytree(tiny("wav2vec2"), tmp_path / "model"))
    with pytest.raises(EnsembleError, match=message):
        Ensemble.load(tmp_path / "model")


def test_a_models_own_code_runs_only_when_trusted(tiny, tmp_path, monkeypatch):
    import transformers.dynamic_module_utils

    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder, mark = shutil.copytree(tiny("wav2vec2"), tmp_path / "custom"), tmp_path / "ran"
    (folder / "own.py").write_text(
        f"import transformers\nopen({str(mark)!r}, 'w').close()\n"
        "class Config(transformers.Wav2Vec2Config):\n    model_type = 'own'\n"
        "class Model(transformers.Wav2Vec2ForCTC):\n    config_class = Config\n"
    )
    classes = {"AutoConfig": "own.Config", "AutoModelForCTC": "own.Model"}
    edit_config(folder, model_type="own", architectures=["Model"], auto_map=classes)
    with pytest.raises(EnsembleError, match="--trust-checkpoints"):
        Ensemble.load(folder)
    assert not mark.exists()
    trusted = Ensemble.load(folder, trust_checkpoints=True, beam=1)
    assert trusted.transcribe(AUDIO[0]) == load(tiny, "wav2vec2", beam=1, engine="generic").transcribe(AUDIO[0])
    assert mark.exists()
