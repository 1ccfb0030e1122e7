"""Transcripts for people to read: paragraphs, the clean style and Word documents."""

import copy
import json
import re
from collections import Counter
from dataclasses import replace

import docx
import pytest
from docx.oxml import OxmlElement
from hypothesis import given, settings
from hypothesis import strategies as st

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.cli.main import main
from fairseq_ensemble.engine.results import Alternative, Segment, Word
from fairseq_ensemble.recordings import cleaning
from fairseq_ensemble.recordings.cleaning import FUNCTION_WORDS, without_disfluencies
from fairseq_ensemble.recordings.paragraphs import as_docx, as_paragraphs, paragraph_starts
from fairseq_ensemble.support.text import words_only
from fairseq_ensemble.transcripts import compare_files
from fairseq_ensemble.transcripts.one_recording import spoken_text

from helpers import MEMBERS, clip_rows, ours, words_of


def timed(text, channel=None):
    """A word every half second. An underscore is a pause of two seconds, and a star marks a doubt."""
    words, start = [], 0.0
    for word in text.split():
        if word != "_":
            words.append(Word(word.strip("*"), 0.5 if "*" in word else 1.0, 1.0, start, start + 0.4, channel))
        start += 2 if word == "_" else 0.5
    return tuple(words)


def clean(*texts, language="en"):
    segments = [Segment(0, 1, text, 0, timed(text), language=language) for text in texts]
    return " | ".join(segment.text for segment in without_disfluencies(segments)[0])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Um, so I had a, uh, pain um. Uh. It went.", "So I had a pain. It went."),
        ("Well, um, I took Advil, uh, Tylenol and er, no.", "Well, I took Advil, Tylenol and er, no."),
        ("He was 60. Um just last year, er, yes?", "He was 60. Just last year, yes?"),
        ("When did this, when did this start?", "When did this start?"),
        ("It's on the um on the left, and and I I, I'm sore.", "It's on the left, and I'm sore."),
        ("It, it hurts because of the uh those st- stairs.", "It hurts because of those stairs."),
        (
            "I do, um, not often. I had a, uh pain. And um. A test uh uh helped.",
            "I do, not often. I had a pain. And a test helped.",
        ),
        ("I I THINK UM SO", "I THINK SO"),
    ],
)
def test_fillers_stutters_and_false_starts_are_left_out(text, expected):
    assert clean(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "I know that that hurts. No, no, no. It is 5 5 2, two two, A A B.",
        "When I touch it, it hurts very very much. I had had it, and told you you were right.",
        "Uh-huh. Mm hmm. Uh huh, a 5 mm cut took me to the ER at UM. It went on and on and on.",
        "I had hepatitis A a year ago. I take vitamin A, a multivitamin. Is he O- or O+? I went to the A and E.",
        "It's type I, I think. I sat for a while, while she cooked. I know what it is, it is a rash.",
        "Any pain? Uh uh. Any fever? Mm mm. It's the one I'm thinking of, of course.",
        "Come in in May for pre- and post-op care. Is it I? I think so so far.",
    ],
)
def test_what_could_be_meant_stays(text):
    assert clean(text) == text


def test_other_languages_keep_their_words():
    german = "Er kam, äh, um fünf an an dem Tag."
    assert clean(german, language="de") == clean(german, language=None) == "Er kam, um fünf an an dem Tag."
    assert clean("It is um in the car.", language=None) == "It is in the car."


def test_it_works_across_segments_but_not_across_channels():
    assert clean("I went to the", "um,", "the shop.") == "I went to | the shop."
    call = [Segment(0, 1, "I", 0, timed("I", channel), channel=channel, language="en") for channel in (1, 2)]
    assert without_disfluencies(call) == (call, [])
    first, *rest = timed("see um it")
    phrase = replace(first, phrase_alternatives=(Alternative("seam", 0.2, words=2),))
    assert without_disfluencies([Segment(0, 1, "", 0, (phrase, *rest), language="en")])[0][0].words[0] == first


VOCABULARY = "um uh Um Uh the the I I it on and that no two 2 pain pain left very had is a".split()  # noqa: SIM905
SPOKEN = st.lists(st.tuples(st.sampled_from(VOCABULARY), st.sampled_from(["", "", "", ",", ".", "?"])), max_size=20)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(SPOKEN)
def test_no_filler_is_left_and_no_content_word_is_lost(spoken):
    words = timed(" ".join(map("".join, spoken)))
    segments, left_out = without_disfluencies([Segment(0, 1, "", 0, words, language="en")])
    kept = [word for segment in segments for word in segment.words]
    before, after = ([words_only(word.text) for word in each] for each in (words, kept))
    assert not {"um", "uh"} & set(after) and set(before) - set(after) <= {"um", "uh", "the"}
    assert Counter(before) - Counter(after) == Counter(words_only(word.text) for word in left_out)
    content = [(word.start, words_only(word.text)) for word in words if words_only(word.text) not in FUNCTION_WORDS]
    assert [pair for pair in content if pair[1] not in ("um", "uh")] == [
        (word.start, key) for word, key in zip(kept, after, strict=True) if key not in FUNCTION_WORDS
    ]


def test_paragraphs_start_at_pauses_between_sentences_and_at_channels():
    assert as_paragraphs(timed("One. Two, _ _ three. _ Four _ five.")) == "One. Two, three.\n\nFour five.\n"
    assert as_paragraphs(timed("one _ two _ _ three")) == "one two\n\nthree\n"
    assert as_paragraphs([*timed("Hi.", 1), *timed("Yes?", 2)]) == "[Channel 1] Hi.\n\n[Channel 2] Yes?\n"
    assert list(paragraph_starts([Word("on", 1, 1, 0, 0)] * 450)) == [0, 200, 400]


@pytest.mark.parametrize("written", ["A b. C d. _ E x. _ G h. _ I j.", "A b. C d. _ E x. G h. I j."])
def test_two_texts_in_different_paragraphs_are_compared_as_one_recording(tmp_path, written):
    (tmp_path / "ref.txt").write_text(as_paragraphs(timed("A b. _ C d. E f. G h. I j.")))
    (tmp_path / "hyp.txt").write_text(as_paragraphs(timed(written)))
    (test,) = compare_files(tmp_path / "ref.txt", [tmp_path / "hyp.txt"], tmp_path / "report").tests
    assert test.utterances == 1 and test.rows[0].scores["wer"] == pytest.approx(10)


def test_times_that_were_spoken_are_read_back(tmp_path):
    text = as_paragraphs(timed("What suits you? _ 10:30 would be good. _ That is taken. _ 11:15 then. _ Fine."))
    assert spoken_text(text, "text").split() == text.split()


def test_a_document_marks_doubts_and_is_read_back_with_its_tracked_changes(tmp_path):
    words = [*timed("Take the *paint *<w:t>& away.", 1), *timed("_ " * 31 + "Note: 10:30 suits me.", 2)]
    (path := tmp_path / "talk.docx").write_bytes(as_docx(words, "my\x07 talk"))
    document = docx.Document(path)
    first, second = document.paragraphs
    assert second.text == "[00:01:02] [Channel 2] Note: 10:30 suits me."
    (marked,) = [run for run in first.runs if run.font.highlight_color]
    assert marked.text == "paint <w:t>&"
    assert spoken_text(path, "text") == "Take the paint <w:t>& away.\nNote: 10:30 suits me."
    typed, deleted, inserted = copy.deepcopy(marked._r), OxmlElement("w:del"), OxmlElement("w:ins")
    typed.text = "pain"
    marked._r.addprevious(deleted)
    deleted.addnext(inserted)
    deleted.append(marked._r)
    inserted.append(typed)
    document.save(path)
    assert spoken_text(path, "text") == "Take the pain away.\nNote: 10:30 suits me."


def test_the_style_reaches_every_format_and_json_marks_what_it_left_out(tmp_path, monkeypatch, capsys):
    audio, flags = clip_rows()[0][1], ("--path", MEMBERS[0])
    first, *others = ours("transcribe", audio, *flags).split()[1:]
    monkeypatch.setattr(cleaning, "_FILLERS", {first.lower()})
    ours("transcribe", audio, *flags, "--style clean --format text,json,srt,vtt,ctm,docx,html --output-dir", tmp_path)
    expected = [word for word in others if word != first]
    for path in tmp_path.glob(f"{audio.stem}.*"):
        assert spoken_text(path, "text").split() == expected, path
    record = json.loads((tmp_path / f"{audio.stem}.json").read_text())
    assert record["left_out"][0]["text"] == first and record["left_out"][0]["end"] <= record["words"][0]["start"]
    ensemble = Ensemble.load(MEMBERS[0])
    assert ensemble.transcribe(audio, style="clean", words=False, vad=False)[0].text.split() == expected
    with pytest.raises(EnsembleError, match="no effect on align"):
        ensemble.align(audio, "one", style="clean")
    for refused, message in (("--format docx", "cannot be printed"), ("--style clean --nbest 2", "cannot go with")):
        assert main(words_of(["transcribe", audio, *flags, refused])) == 1
        assert re.search(message, capsys.readouterr().err)
