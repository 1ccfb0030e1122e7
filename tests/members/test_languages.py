"""Members abstain in languages that they do not know, and one short chunk cannot change a recording's language."""

import shutil
import string
from types import SimpleNamespace

import pytest
from scripted_members import Hears, decoded, token_set_of

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.analysis.normalizers import composed
from fairseq_ensemble.members.languages import name_among
from fairseq_ensemble.recordings.neighbours import LanguageEvidence, language_among
from fairseq_ensemble.search.consensus.drafting import _proves_language
from fairseq_ensemble.search.consensus.network import align_drafts
from fairseq_ensemble.search.languages import is_detection_right
from fairseq_ensemble.search.words import words_in

from helpers import MEMBERS, clip_rows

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


@pytest.mark.parametrize("name", ["nb", "nb-NO", "nob", "no", "Norwegian"])
def test_bokmal_is_the_norwegian_that_models_know(name):
    assert name_among(name, ["<|nn|>", "<|no|>"]) == "<|no|>"


@pytest.mark.parametrize("listed", ["mul", "en, all"])
def test_a_card_can_list_every_language(listed, tiny, tmp_path):
    (member,) = Ensemble.load(knowing(listed, tiny("wav2vec2"), tmp_path / "model")).engine.spec.members
    assert member.knows("pl")


@pytest.mark.parametrize(
    ("detected", "by_draft", "do_drafts_agree", "expected"),
    [
        ({"zh": 0.95, "en": 0.05}, [{"en": 1.0}], False, True),
        ({"zh": 0.95, "en": 0.05}, [{"en": 1.0}], True, False),  # the detector is the only source
        ({"zh": 0.8, "ko": 0.15, "en": 0.05}, [{"en": 1.0}], False, False),  # a strong accent
        ({"ar": 0.6, "fa": 0.395, "en": 0.005}, [{"en": 1.0}], False, True),
        ({"uk": 0.45, "ru": 0.4, "be": 0.145, "en": 0.005}, [{"ru": 1.0}], False, True),
        ({"pl": 0.65, "cs": 0.3, "en": 0.05}, [{"es": 0.9}, {"pl": 0.9}], True, True),
        ({"ru": 0.6, "en": 0.4}, [{"ru": 1.0}], False, False),
    ],
)
def test_leaving_the_expected_language_takes_two_sources(detected, by_draft, do_drafts_agree, expected):
    assert is_detection_right(detected, by_draft, "en", do_drafts_agree) == expected


@pytest.mark.parametrize(("set_aside", "expected"), [("but she хим here", True), ("шанхай so big", False)])
def test_a_draft_in_mixed_scripts_vouches_for_the_words_that_it_shares(set_aside, expected):
    unsure = tuple(word._replace(log_prob=-1.0) for word in words_in("but she is here"))
    network = align_drafts({0: unsure}, composed, [words_in(set_aside)])
    assert _proves_language(SimpleNamespace(expected_language="en"), network, "en") == expected


def test_an_accent_in_another_script_is_set_aside_and_a_sure_phrase_is_not():
    cyrillic = token_set_of("гуднайтвсемпоки" + string.ascii_letters)
    accent = Hears("гуд найт", cyrillic, 0.999), Hears("good night", probability=0.8)
    assert decoded(*accent, language="en")[0] == "good night" != decoded(*accent, language="ru")[0]
    phrase = Hears("so he said гуд найт всем", cyrillic), Hears("so he said")
    assert len(decoded(*phrase, language="en")[1]) == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "no effect without --on-demand"), ({"on_demand": MEMBERS[0], "expected_language": "?"}, "is no language")],
)
def test_an_expected_language_acts_or_is_refused(options, message):
    with pytest.raises(EnsembleError, match=message):
        Ensemble.load(MEMBERS[:2], **{"expected_language": "en"} | options)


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
        (ENGLISH._replace(seconds=2.0), [GERMAN, GERMAN], None),  # a short phrase, but a clear one
        (ENGLISH._replace(seconds=1.0), [], None),
    ],
)
def test_only_enough_speech_changes_the_language(chunk, neighbours, expected):
    assert language_among(chunk, neighbours) == expected
