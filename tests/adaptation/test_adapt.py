"""`adapt` from the command line and from Python, with a tiny CTC model beside a fairseq member."""

import logging
import re
import shutil
from unittest import mock

import numpy as np
import pytest
import soundfile
import yaml

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.adaptation import ensembles, recordings, run, trainer, utterances
from fairseq_ensemble.data.audio_files import read_audio
from fairseq_ensemble.support.files import checksum_of

from helpers import MEMBERS, clip_rows, ours, write_table
from ranks import on_two_ranks

AUDIO = [audio for subset in ("dev", "test") for _, audio, _ in clip_rows(subset)][:18]
FILES = {"ensemble.yaml", "adapter_config.json", "adapter_model.safetensors"}


@pytest.fixture(scope="module")
def model(tiny):
    return tiny("wav2vec2")


@pytest.fixture(scope="module")
def ensemble(model):
    return Ensemble.load(model, search="consensus")


@pytest.fixture(scope="module")
def texts(ensemble):
    """What the model writes, less every sixth letter."""
    return [re.sub(r"(\w{5})\w", r"\1", result.text) for result in ensemble.transcribe(AUDIO, words=False)]


def manifest(folder, texts):
    return write_table(folder / "train.tsv", ("audio", "tgt_text"), *zip(AUDIO, texts, strict=False))


def finding(before, after):
    """A random model makes no words, so the errors on each held-out utterance are given. `after` is by share."""
    real = run._errors

    def errors(engine, held_out, systems):
        counted, words = real(engine, held_out, systems)
        return np.broadcast_to(np.array([before] if len(systems) == 1 else after)[:, None], counted.shape), words

    return mock.patch.object(run, "_errors", errors)


def test_the_folder_can_be_moved_and_holds_nothing_of_the_data(model, texts, tmp_path):
    checksum, data = checksum_of(model / "model.safetensors"), manifest(tmp_path, texts)
    with finding(9, [5, 5, 6]):
        printed = ours("adapt", data, "--output", tmp_path / "mine", "--path", [f"{MEMBERS[0]}:{model}"])
    assert "27 before, and 15 after" in printed and f"a weight of {run._SHARES[0]}" in printed
    assert checksum_of(model / "model.safetensors") == checksum
    moved = shutil.move(tmp_path / "mine", tmp_path / "other" / "run,lr=2")
    assert {path.name for path in moved.iterdir() if not path.name.startswith(".fairseq-ensemble")} == FILES
    stored = b"".join(path.read_bytes() for path in moved.iterdir())
    assert not any(private.encode() in stored for private in (str(tmp_path), AUDIO[0].stem, texts[0][:20]))
    adapted = Ensemble.load(moved / "ensemble.yaml")
    assert adapted.engine.setup(adapted.system).names == ["mel", "wav2vec2", "wav2vec2[adapter=run,lr=2]"]
    assert adapted.combiner.weights.tolist() == pytest.approx([*[(1 - run._SHARES[0]) / 2] * 2, run._SHARES[0]])
    assert adapted.transcribe(AUDIO[0])[0].text and adapted.engine.setup(adapted.system).combiner._originals == {2: 1}
    with pytest.raises(EnsembleError, match="holds an adapted ensemble"):
        Ensemble.load(model).adapt(data, moved)
    with pytest.raises(EnsembleError, match="adapted already"):
        adapted.adapt(data, tmp_path / "again")


@pytest.mark.parametrize(("after", "share"), [([9, 9, 9], None), ([9, 2, 9], 1)])
def test_the_check_chooses_a_weight_or_keeps_the_original(ensemble, model, texts, tmp_path, after, share):
    with finding(9, after), mock.patch.object(trainer, "_MOST_EPOCHS", 1):
        result = ensemble.adapt(manifest(tmp_path, texts), tmp_path / "mine")
    settings = yaml.safe_load(result.ensemble.read_text())
    assert result.losses[-1] < result.losses[0] and result.has_gain == (share is not None)
    if share is None:
        assert settings == {"format": 1, "members": [str(model)], "search": "consensus"}
    else:
        assert result.weight == settings["combiner_weights"][-1] == run._SHARES[share]


@pytest.mark.parametrize(("doubt", "halfway"), [(0.003, 0.02), (0.09, 0.06)])
def test_the_adapted_member_gives_way_sooner_if_its_speech_is_hard(
    ensemble, texts, tmp_path, monkeypatch, doubt, halfway
):
    monkeypatch.setattr(ensembles, "nats_per_letter", lambda _: doubt)
    with finding(9, [5, 5, 5]), mock.patch.object(trainer, "_MOST_EPOCHS", 1):
        result = ensemble.adapt(manifest(tmp_path, texts), tmp_path / "mine")
    assert Ensemble.load(result.ensemble).combiner.config.halfway_doubt == halfway


def test_an_epoch_is_kept_until_its_loss_has_lost_half_of_the_best_fall():
    progress = trainer._Progress(losses=[1.0, 1.1, 0.6, 0.75, 0.85])
    assert list(map(progress.is_kept, range(5))) == [True, False, True, True, False]
    assert not progress.is_overfitted and not trainer._Progress(losses=[1.0, 1.1, 1.2]).is_overfitted
    assert trainer._Progress(losses=[1.0, 0.6, 0.85, 0.9]).is_overfitted


@pytest.mark.slow
def test_two_ranks_write_one_folder_from_the_real_counts(model, texts, tmp_path):
    done = on_two_ranks(
        "fairseq_ensemble",
        "adapt",
        manifest(tmp_path, texts),
        "--output",
        tmp_path / "mine",
        "--path",
        model,
        "--search consensus",
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("held-out words") == done.stderr.count("Epoch 1 of") == 1
    assert Ensemble.load([f"{model}[adapter={tmp_path / 'mine'}]"]).transcribe(AUDIO[0])[0].text


def test_the_loop_learns_from_corrected_transcripts_or_else_from_none(ensemble, model, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "fairseq_ensemble")
    monkeypatch.setattr(utterances, "_LEAST_CONFIDENCE", 0)
    monkeypatch.setattr(trainer, "_MOST_EPOCHS", 1)
    (talks := tmp_path / "talks").mkdir()
    for name, files in (("long", AUDIO), ("short", AUDIO[:1])):
        samples = [np.pad(read_audio(str(file)).samples.numpy(), 4000) for file in files]
        soundfile.write(talks / f"{name}.wav", np.concatenate(samples), 16_000)
    ours("transcribe", talks, "--output-dir", talks, "--path", model, "--search consensus --format text,srt")
    result = ensemble.adapt(talks, tmp_path / "alone")
    assert "There are no transcripts" in caplog.text and not result.words
    assert result.has_gain == (min(result.losses) < result.losses[0])
    (talks / "long.txt").write_text((talks / "long.txt").read_text().replace("Q", "E", 1))
    result = ensemble.adapt(talks, tmp_path / "corrected")
    assert "Left out 1 of 2 recordings" in caplog.text and "held out by utterance" in caplog.text and result.words


def test_bad_data_is_refused_before_training(ensemble, texts, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "Trainer", None)

    def refused(data, message, **keywords):
        with pytest.raises(EnsembleError, match=message):
            ensemble.adapt(data, tmp_path / "mine", **keywords)
        assert not (tmp_path / "mine").exists()

    refused(manifest(tmp_path, texts[:3]), r"has \d+ s of speech, which is too little")
    refused(manifest(tmp_path, ["...", *texts[1:]]), r"line 2 has an empty text \(1 of 18 do\)")
    refused(manifest(tmp_path, ["1 2 3"] * 18), "18 of 18 texts do not match at all.*belong to other recordings")
    refused(write_table(tmp_path / "a.tsv", ("audio", "text"), (AUDIO[0], "Hi")), "Name it tgt_text")
    refused(tmp_path, "has a manifest. Name the one")
    refused(tmp_path / "train.tsv", "--transcripts is for a folder", transcripts=tmp_path)
    refused(AUDIO[0], "neither a manifest")
    (talks := tmp_path / "talks").mkdir()
    shutil.copy(AUDIO[0], talks / "talk.ogg")
    (talks / "talk.stm").write_text("talk 1 A 0 1 Hello")
    refused(talks, "talk.stm may be a transcript")
    (talks / "other.txt").write_text("Hello.")
    refused(talks, "No recording in .*other.txt is no recording's.*as in talk.txt")
    (talks / "talk.txt").write_text("\n")
    refused(talks, "talk.txt has an empty text")


def test_a_file_that_adapt_did_not_write_stops_it_before_its_work(ensemble, texts, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "Transcriber", None)
    (tmp_path / "ensemble.yaml").write_text("mine")
    with pytest.raises(EnsembleError, match=r"did not write it.*--force"):
        ensemble.adapt(manifest(tmp_path, texts), tmp_path)
    assert (tmp_path / "ensemble.yaml").read_text() == "mine"


def test_texts_may_be_in_a_folder_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(recordings, "_FEWEST_SECONDS", 0)
    for folder in ("audio/day 1", "texts/day 1"):
        (tmp_path / folder).mkdir(parents=True)
    shutil.copy(AUDIO[0], tmp_path / "audio/day 1/talk.ogg")
    (tmp_path / "texts/day 1/talk.txt").write_text("Hello there.", "utf-16")
    assert [one.text for one in recordings.read_recordings(tmp_path / "audio", tmp_path / "texts")] == ["Hello there."]


def test_the_member_is_chosen_by_name_or_by_kind(tiny):
    engine = Ensemble.load([tiny("whisper"), tiny("speech2text"), tiny("wav2vec2"), tiny("hubert")], search="consensus",
                           combiner_weights=[9, 9, 1, 2]).engine  # fmt: skip
    assert [run.choose_member(engine, name) for name in (None, "WAV", "whisper")] == [3, 2, 0]
    for name, message in (("speech2", "speech2text cannot be adapted"), ("e", "just one of"), ("x1", "just one of")):
        with pytest.raises(EnsembleError, match=message):
            run.choose_member(engine, name)
