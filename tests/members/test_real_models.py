"""Published models on real speech and text. These run where the models can be downloaded."""

import pytest
from huggingface_hub import try_to_load_from_cache

from fairseq_ensemble import Ensemble
from fairseq_ensemble.analysis.normalizers import build_normalizer
from fairseq_ensemble.engine.ensemble_file import read_ensemble_file

from against_transformers import Reference, agreement, decode


@pytest.fixture(scope="module")
def recordings(real_data):
    chapter = real_data / "librispeech" / "LibriSpeech" / "dev-other" / "116" / "288045"
    return sorted(chapter.glob("*.flac"), key=lambda path: path.stat().st_size)[:2]


@pytest.mark.parametrize("name", ["openai/whisper-tiny.en", "facebook/wav2vec2-base-960h"])
def test_speech_models_equal_transformers(downloaded, recordings, name):
    reference = Reference(downloaded(name))
    ours = decode(Ensemble.load(name, beam=1), recordings, reference.scores_whole_texts)
    count, difference = agreement(ours, list(map(reference, recordings)))
    assert count == 2 and difference < 1e-3


def test_t5_equals_transformers(downloaded):
    name, sentences = downloaded("google-t5/t5-small"), ["The house is small.", "Where is the station, please?"]
    ours = decode(Ensemble.load(name, beam=1, source_lang="en", target_lang="de"), sentences, scores_whole_texts=False)
    count, difference = agreement(ours, list(map(Reference(name, "translate English to German: "), sentences)))
    assert count == 2 and difference < 1e-3 and ours[0].text == "Das Haus ist klein."


def test_multilingual_whisper_detects_german(downloaded, real_data):
    clip = min((real_data / "common-voice" / "de" / "clips").iterdir())
    detected, german, english = (
        Ensemble.load(downloaded("openai/whisper-tiny"), beam=1, language=language)
        .transcribe(clip, words=False)[0]
        .text
        for language in (None, "de", "en")
    )
    assert detected == german != english


def test_the_english_normaliser(downloaded):
    downloaded("openai/whisper-tiny.en")
    normalize = build_normalizer("english")
    assert normalize("Mr. Grey won\u2019t pay $5 for colour.") == "mister gray will not pay $5 for color"
    assert normalize("MISTER GREY WON'T PAY FIVE DOLLARS FOR COLOUR") == "mister gray will not pay $5 for color"


@pytest.fixture(scope="module")
def english():
    """Its members are too large to fetch for a test."""
    for member in read_ensemble_file("english")["members"]:
        repository, _, revision = member.partition("@")
        if not try_to_load_from_cache(repository, "model.safetensors", revision=revision):
            pytest.skip("english has not been downloaded")
    return Ensemble.load("english")


def test_english_times_its_words_and_gives_noise_none(real_data, english):
    (audio,) = real_data.glob("librispeech/LibriSpeech/test-other/*/*/4198-12259-0011.flac")
    result, noise = english.transcribe([audio, real_data / "noise" / "dog-bark-1-59513-A.ogg"])
    assert result.text == "What difference is there between a bottle and a flagon?"
    assert [word.text for word in result.words] == result.text.split() and 0.3 < result.words[0].start < 0.8
    assert not noise.text and not noise.unheard


def test_english_hears_both_speakers_with_one_microphone_inverted(real_data, english):
    names = ("one-mic-inverted.flac", "eight-turns.flac")
    inverted, apart = english.transcribe([real_data / "cases/channels" / name for name in names])
    assert len(inverted.words) == pytest.approx(len(apart.words), abs=3) and not inverted.unheard
