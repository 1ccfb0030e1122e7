"""Members abstain in languages that they do not know, and one short chunk cannot change a recording's language."""

import shutil

import pytest

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.recordings.neighbours import LanguageEvidence, language_among

from helpers import clip_rows

AUDIO = [audio for _, audio, _ in clip_rows()[:2]]
SHORT = {"combiner": "geometric", "beam": 2, "max_len_b": 6}


def knowing(languages, model, folder):
    shutil.copytree(model, folder)
    (folder / "README.md").write_text(f"---\nlanguage: [{languages}]\n---\n")
    return folder


def texts(members, **options):
    return [result.text for result in Ensemble.load(members, **SHORT | options).transcribe(AUDIO, vad=False)]


def test_a_follower_abstains_in_another_language(tiny, tmp_path):
    leader, follower = tiny("whisper-multilingual"), knowing("en", tiny("wav2vec2"), tmp_path / "english")
    alone = {language: texts(leader, language=language, beam_stop="leading") for language in ("de", "en")}
    assert texts([leader, follower], language="de") == alone["de"]
    assert texts([leader, follower], language="en") != alone["en"]


def test_each_segment_has_the_language_that_was_detected_and_spoken_in(tiny):
    (result, _) = Ensemble.load(tiny("whisper-multilingual"), **SHORT).transcribe(AUDIO, vad=False)
    (segment,) = result.segments
    assert segment.language and texts(tiny("whisper-multilingual"), language=segment.language)[0] == result.text


def test_a_language_that_no_member_knows_is_refused(tiny, tmp_path):
    with pytest.raises(EnsembleError, match=r"does not know the language 'pl'\. It knows: de, no"):
        Ensemble.load(knowing("de, no", tiny("wav2vec2"), tmp_path / "model"), language="pl")


def test_translation_is_asked_of_members_that_can_and_refused_for_others(tiny):
    whisper = tiny("whisper-multilingual")
    assert texts(whisper, language="de", task_prompt="translate") != texts(whisper, language="de")
    with pytest.raises(EnsembleError, match="wav2vec2 can only transcribe"):
        Ensemble.load([whisper, tiny("wav2vec2")], task_prompt="translate")


GERMAN, ENGLISH = LanguageEvidence({"de": 0.99, "en": 0.01}, 9.0), LanguageEvidence({"en": 0.99, "de": 0.01}, 9.0)


@pytest.mark.parametrize(
    ("chunk", "neighbours", "expected"),
    [
        (ENGLISH._replace(seconds=1.0), [GERMAN, GERMAN], "de"),
        (ENGLISH._replace(seconds=1.0), [GERMAN, ENGLISH], "en"),  # the first chunk after a change
        (ENGLISH, [GERMAN, GERMAN], None),
        (ENGLISH._replace(seconds=1.0), [], None),
    ],
)
def test_only_enough_speech_changes_the_language(chunk, neighbours, expected):
    assert language_among(chunk, neighbours) == expected
