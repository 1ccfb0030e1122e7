"""`align`, and several formats from one run."""

import json
import shutil
import string
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import soundfile
import srt
from hypothesis import given
from hypothesis.strategies import integers, lists, sampled_from

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.cli.main import main
from fairseq_ensemble.engine.results import Result, Word, text_of
from fairseq_ensemble.options import SubtitleOptions
from fairseq_ensemble.recordings import given_text
from fairseq_ensemble.recordings.given_text import timed_text
from fairseq_ensemble.recordings.subtitles import cues_of

from helpers import MEMBERS, clip_rows, ours, words_of
from ranks import on_two_ranks

_, AUDIO, TEXTS = zip(*clip_rows(), strict=True)


def recognized(text, unheard=()):
    """A word every half second. An underscore is a pause of that length."""
    words = tuple(
        Word(word, 0.9, 1, index / 2, index / 2 + 0.45) for index, word in enumerate(text.split()) if word != "_"
    )
    return Result(text, 0, words, unheard=unheard)


def starts(result):
    return {word.text: word.start if word.said else None for word in result.words}


def test_labels_headings_and_what_was_never_said_throw_nothing_off():
    typed = "# Visit\r\nDr. Lee:  Where's the pain?\r\n[coughs] And nobody ever said all this.\r\nP: And — in my knee."
    result = timed_text(typed, recognized("where's the paint _ so _ and in my knee"), "talk", keep_heard=True)
    assert result.text == typed and [word.text for word in result.words] == typed.split()
    said = [(word.text, word.start) for word in result.words if word.said]
    assert said == [
        ("Where's", 0),
        ("the", 0.5),
        ("pain?", 1),
        ("And", 3),
        ("—", 3.45),
        ("in", 3.5),
        ("my", 4),
        ("knee.", 4.5),
    ]
    assert [other.text for other in result.words[6].alternatives] == ["paint"]
    assert [segment.text for segment in result.segments] == [" ".join(line.split()) for line in typed.splitlines()]


def test_speech_that_the_text_leaves_out_is_listed():
    result = timed_text(
        "It was late. It rained.", recognized("it was late _ it was very dark then _ it rained"), "talk"
    )
    assert [word.start for word in result.words] == [0, 0.5, 1, 5, 5.5] and result.unheard == ((2, 4.45),)


def test_a_number_takes_the_words_that_it_was_heard_as_and_a_missed_word_the_gap():
    result = timed_text("Back in 1984 we had a dog", recognized("back in nineteen eighty four we had _ dog"), "talk")
    assert result.words[2].span == (1, 2.45) and starts(result)["a"] == 3.45


@pytest.mark.parametrize(
    ("typed", "heard", "spans"),
    [
        (
            "$2,310. 2009. Go",
            "two thousand three hundred ten dollars. two thousand and nine. go",
            [(0, 2.95), (3, 4.95)],
        ),
        ("2009. 15% Go", "twenty oh nine. fifteen per cent go", [(0, 1.45), (1.5, 2.95)]),
        ("Fifteen percent Go", "15% go", [(0, 0.225), (0.225, 0.45)]),
    ],
)
def test_a_numeral_is_timed_by_its_spoken_form(typed, heard, spans):
    result = timed_text(typed, recognized(heard), "talk")
    assert [word.span for word in result.words[:2]] == spans and all(word.said for word in result.words)
    assert text_of(result.words) == typed and not result.unheard


def test_a_masked_number_is_silenced_whole_and_a_missed_one_is_still_said(monkeypatch):
    monkeypatch.setattr(given_text, "with_silence", lambda _, spans: list(spans))
    result = timed_text("I earn $100 a year", replace(recognized("I earn $125,000 a year"), playback=b"sound"), "talk")
    silent = [any(start <= time <= end for start, end in result.playback) for time in np.arange(0.9, 1.6, 0.01)]
    assert all(silent[6:60]) and not (silent[0] or silent[-1]) and result.words[2].confidence == 0
    assert timed_text("born in 1984 we had", recognized("born in _ we had"), "talk").words[2].said


def test_words_in_speech_that_got_none_are_spread_over_it():
    result = timed_text(
        "one two. Six more words go right here. three", recognized("one two _ _ _ _ three", ((1, 3),)), "talk"
    )
    assert all(word.said for word in result.words) and (result.words[2].start, result.words[-2].end) == (1, 3)


def test_a_script_without_spaces():
    result = timed_text("你好，世界。", recognized("你 好 世 界"), "talk")  # noqa: RUF001
    assert text_of(result.words) == result.text and [word.start for word in result.words] == [0, 0.5, 1, 1.5]


@pytest.mark.parametrize("count", [200, 1500])
def test_words_stay_in_their_sentences_when_a_tenth_are_missing_from_each_side(count):
    random = np.random.default_rng(0)
    vocabulary = ["".join(random.choice(list(string.ascii_lowercase), 2 + index % 6)) for index in range(900)]
    sentences = [[vocabulary[index % 900] for index in random.zipf(1.2, random.integers(4, 25))] for _ in range(count)]
    fates, words, spans = random.choice(["both", "typed", "heard"], len(sentences), p=[0.8, 0.1, 0.1]), [], []
    for sentence, fate in zip(sentences, fates, strict=True):
        said = [] if fate == "typed" else [word if random.random() > 0.05 else "oops" for word in sentence]
        spans += [] if fate == "heard" else [(len(words) / 2, (len(words) + len(said)) / 2)] * len(sentence)
        words += [*said, "_"]
    typed = " ".join(
        word for sentence, fate in zip(sentences, fates, strict=True) if fate != "heard" for word in sentence
    )
    pairs = list(zip(timed_text(typed, recognized(" ".join(words)), "talk").words, spans, strict=True))
    assert np.mean([word.said and start <= word.start <= end for word, (start, end) in pairs if start < end]) >= 0.99
    assert np.mean([word.said for word, (start, end) in pairs if start == end]) < 0.1


def test_a_recording_that_repeats_itself():
    text = " ".join(f"w{number}" for number in range(50)) + " "
    result = timed_text(text * 9, recognized(text * 4 + text.replace("w7", "oops") + text * 4), "talk")
    assert [word.start for word in result.words] == [index / 2 for index in range(450)]


@given(*[lists(sampled_from(["a", "an", "the", "_", "B:", "so.", "\n", "-"]), max_size=14)] * 2, integers(0, 6))
def test_times_never_run_backwards(typed, said, lost):
    text, speech = " ".join([*typed, "one", "two"]), " ".join([*said, "one", "two"])
    result = timed_text(text, recognized(speech, ((lost / 2, lost / 2 + 1),)), "talk")
    assert [word.text for word in result.words] == text.split()
    assert (np.diff([time for word in result.words for time in word.span]) >= 0).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("...", "has no words"),
        ("zebra", "another recording"),
    ],
)
def test_what_cannot_be_timed_is_refused(text, message):
    with pytest.raises(EnsembleError, match=message):
        Ensemble.load(MEMBERS[0]).align(AUDIO[0], text)


@pytest.fixture
def folders(tmp_path):
    for name, audio, text in zip(("a", "deep/b", "c"), AUDIO, TEXTS, strict=False):
        for folder in ("audio", "texts"):
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(audio, tmp_path / "audio" / f"{name}.ogg")
        (tmp_path / "texts" / f"{name}.txt").write_text(f"Speaker: {text.lower()}\n", "utf-16")
    return tmp_path / "audio", tmp_path / "texts"


def test_a_folder_in_several_formats_resumes_until_a_text_changes(folders, tmp_path, capsys):
    command = (
        "align",
        *folders,
        "--path",
        MEMBERS[0],
        "--format text,srt,json,html,ctm --output-dir",
        out := tmp_path / "out",
    )
    ours(*command)
    assert (out / "a.txt").read_text() == f"Speaker: {TEXTS[0].lower()}\n" and "<audio" in (out / "b.html").read_text()
    assert " ".join(cue.content for cue in srt.parse((out / "a.srt").read_text())) == TEXTS[0].lower()
    words = json.loads((out / "a.json").read_text())["words"]
    assert [word["said"] for word in words] == [False, *[True] * len(TEXTS[0].split())]
    assert words[1]["start"] < words[-1]["start"] < soundfile.info(AUDIO[0]).duration
    (folders[1] / "c.txt").write_text(TEXTS[2])
    ours(*command)
    assert "2 of 3 files are transcribed already" in capsys.readouterr().err
    assert (out / "c.txt").read_text() == f"{TEXTS[2]}\n"


def test_subtitles_keep_to_the_width_and_length_that_are_given():
    cues = list(srt.parse(ours("transcribe --format srt --subtitle-seconds 1 --path", MEMBERS[0], AUDIO[0])))
    assert len(cues) > 1 and all(len(cue.content.split()) <= 3 for cue in cues)
    words = recognized("the quick brown fox jumps over the lazy dog").words
    cues = cues_of(words, SubtitleOptions(subtitle_width=16))
    assert max(len(line) for cue in cues for line in cue.lines) <= 16 < len(cues_of(words)[0].lines[0])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--format srt,json", "Give --output-dir"),
        ("--format doc", "Unknown --format 'doc'"),
        ("--subtitle-width 30", "no effect on text"),
    ],
)
def test_formats_that_cannot_be_written_are_refused(flags, message, capsys):
    assert main(words_of(["transcribe", AUDIO[0], flags])) == 1 and message in capsys.readouterr().err


@pytest.mark.slow
def test_two_ranks_share_a_folder_despite_a_bad_file(folders):
    (folders[1] / "a.txt").write_text("zebra")
    flags = ("align", *folders, "--path", MEMBERS[0], "--format ctm --batch-size 1")
    done = on_two_ranks("fairseq_ensemble", *flags)
    lines = [line.split() for line in done.stdout.splitlines() if not line.startswith("[Gloo]")]
    assert [(line[0], line[4]) for line in lines] == [
        (name, word) for name, index in (("c", 2), ("b", 1)) for word in TEXTS[index].lower().split()
    ]
    assert (
        done.returncode
        and done.stderr.count("1 of 3 files gave no result") == done.stderr.count("another recording") == 1
    )


@pytest.mark.parametrize("between", ["_ Sorry. Once more, please. _", "_", "uh"])
def test_a_sentence_that_is_started_again_gets_its_complete_take(between):
    sentence = "The river rises in the northern hills and flows to the sea."
    heard = recognized(f"Go on. {sentence.partition(' flows')[0]} {between} {sentence} It is green.")
    result = timed_text(f"Go on. {sentence} It is green.", heard, "talk")
    assert [word.start for word in result.words] == [word.start for word in (*heard.words[:2], *heard.words[-15:])]


@given(integers(0, 50))
def test_a_long_text_is_cut_into_pieces_and_aligned_alike(seed):
    draw = np.random.default_rng(seed)
    typed = ["".join(draw.choice(list(string.ascii_lowercase), 4)) for _ in range(400)]
    heard = recognized(" ".join(word if draw.random() > 0.1 else "hmm" for word in typed))
    whole = timed_text(" ".join(typed), heard, "talk")
    with mock.patch.multiple(given_text, _MAX_NGRAMS=150, _PIECE_WORDS=30):
        assert timed_text(" ".join(typed), heard, "talk") == whole
