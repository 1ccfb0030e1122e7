"""fairseq's models that read the waveform, against their own forward pass and stock's search."""

import shutil
from argparse import Namespace
from types import SimpleNamespace

import pytest
import soundfile
import torch
from fairseq.data import Dictionary
from fairseq.models import build_model
from fairseq.models.wav2vec.wav2vec2_asr import Wav2Vec2CtcConfig, Wav2VecCtc
from omegaconf import OmegaConf

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.members.checkpoints.fairseq_data import as_dictionary

from helpers import SPEECH, clip_rows, generate, train
from tiny_models import LETTERS, fairseq_wav2vec

AUDIO = [audio for _, audio, _ in clip_rows()[:3]]
HISTORY = [{"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}, "num_updates": 0}]


def as_plain(config):
    return OmegaConf.to_container(config, resolve=True, enum_to_str=True)


def save(path, model, config, **entries):
    state = {"model": model.state_dict(), "cfg": config, "optimizer_history": HISTORY}
    torch.save(state | {"extra_state": {"train_iterator": {"epoch": 1}}} | entries, path)
    return path


@pytest.fixture(scope="module")
def fine_tuned(tmp_path_factory):
    torch.manual_seed(0)
    dictionary, pretraining = as_dictionary(LETTERS), as_plain(fairseq_wav2vec(normalize=True))
    settings = Wav2Vec2CtcConfig(_name="wav2vec_ctc", w2v_path="none", normalize=True, data="none")
    config = {"model": vars(settings) | {"w2v_args": pretraining}, "task": {"_name": "audio_finetuning"}}
    config["task"] |= {"normalize": True, "labels": "ltr"}
    config["model"] = {name: value for name, value in config["model"].items() if "${" not in str(value)[:2]}
    model = Wav2VecCtc.build_model(OmegaConf.create(config["model"]), SimpleNamespace(target_dictionary=dictionary))
    model.w2v_encoder.proj.bias.data[:4] = torch.tensor([1, -40, -40, -40])
    folder = tmp_path_factory.mktemp("wav2vec")
    save(folder / "bare.pt", model, config)
    save(folder / "whole.pt", model, config, task_state={"target_dictionary": dictionary})
    return folder, model.eval(), dictionary


@torch.no_grad()
def best_path(model, dictionary, path):
    samples = torch.from_numpy(soundfile.read(path, dtype="float32")[0])
    logits = model(source=torch.nn.functional.layer_norm(samples, samples.shape)[None], padding_mask=None)
    tokens = logits["encoder_out"][:, 0].argmax(1).unique_consecutive()
    return " ".join("".join(dictionary[token] for token in tokens if token).replace("|", " ").split())


def test_wav2vec_ctc_gives_its_best_path(fine_tuned):
    folder, model, dictionary = fine_tuned
    expected = [best_path(model, dictionary, path) for path in AUDIO]
    assert all(expected)
    assert [result.text for result in Ensemble.load(folder / "whole.pt", beam=1).transcribe(AUDIO)] == expected
    with pytest.raises(EnsembleError, match=r"holds no dictionary, and there is no .*dict\.ltr\.txt"):
        Ensemble.load(folder / "bare.pt")
    Dictionary.save(dictionary, str(folder / "dict.ltr.txt"))
    assert [result.text for result in Ensemble.load(folder / "bare.pt", beam=1).transcribe(AUDIO)] == expected


def test_wav2vec_ctc_shares_its_letters_with_a_hugging_face_model(fine_tuned, tiny, few_clips):
    members = [fine_tuned[0] / "whole.pt", tiny("wav2vec2")]
    found = generate(few_clips, members, *SPEECH, "--combiner-weights 0,1 --beam 1")
    assert found.best == Ensemble.load(members[1], few_clips, beam=1).decode("test").hypotheses["ensemble"]


def test_use_audio_input_decodes_as_in_stock(speech_data, tmp_path):
    data = shutil.copytree(speech_data, tmp_path / "data", ignore=shutil.ignore_patterns("feature-cache"))
    config = (data / "config.yaml").read_text().partition("transforms:")[0]
    (data / "config.yaml").write_text(f"{config}vocab_filename: dict.txt\nuse_audio_input: true\n")
    settings = fairseq_wav2vec()
    save(tmp_path / "w2v.pt", build_model(settings.model, None), as_plain(settings), args=None)
    member = train(
        *(data, tmp_path / "run", 2, "--task speech_to_text --valid-subset dev --batch-size 2 --arch xm_transformer"),
        *("--w2v-path", tmp_path / "w2v.pt", "--adaptor-proj --adaptor-n-layers 1 --decoder-layers 1"),
        "--decoder-embed-dim 16 --decoder-ffn-embed-dim 24 --decoder-attention-heads 2",
    )
    flags = "--max-len-b 4 --beam 2 --nbest 2"
    stock = generate(data, [member], "--task speech_to_text --batch-size 1", flags)
    generate(data, [member], *SPEECH, flags).assert_equals(stock)
    assert isinstance(torch.load(member, weights_only=False)["cfg"]["model"], Namespace)
