"""Subtitles, read back by other libraries."""

import html
import random
from itertools import pairwise

import pytest
import srt
import webvtt

from fairseq_ensemble.engine.results import Word
from fairseq_ensemble.recordings.subtitles import as_srt, as_vtt, cues_of

AWKWARD = ["<i>", "&", "-->", "&amp;", "{\\an8}", "Mr.", "end.", "so,", "1843", "naïve", "字" * 60]


def spoken(texts, seconds=0.3):
    return [
        Word(text, 1, 1, round(index * seconds, 3), round((index + 1) * seconds, 3)) for index, text in enumerate(texts)
    ]


def random_words(seed):
    choose, words, now = random.Random(seed), [], 3590.0
    for _ in range(150):
        start = now + choose.choice([0, 0, 0, 0.1, 2])
        now = start + choose.choice([0, 0.2, 0.4, 1.5])
        words.append(Word(choose.choice([*AWKWARD, *["a" * size for size in range(1, 14)]]), 1, 1, start, now))
    return words


def read_srt(text):
    cues = srt.parse(text)
    return [(cue.start.total_seconds(), cue.end.total_seconds(), cue.content.replace("\u2060", "")) for cue in cues]


def read_vtt(text):
    def seconds(stamp):
        return 3600 * stamp.hours + 60 * stamp.minutes + stamp.seconds + stamp.milliseconds / 1000

    return [
        (seconds(cue.start_time), seconds(cue.end_time), html.unescape(cue.text)) for cue in webvtt.from_string(text)
    ]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("write", "read"), [(as_srt, read_srt), (as_vtt, read_vtt)])
def test_every_word_comes_back_in_cues_that_fit(seed, write, read):
    words = random_words(seed)
    cues = read(write(words))
    assert "".join("".join(text.split()) for *_, text in cues) == "".join(word.text for word in words)
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(cues))
    for start, end, text in cues:
        assert 0 < end - start <= 7.0005 and len(lines := text.split("\n")) <= 2 and max(map(len, lines)) <= 42


def test_cues_break_at_sentences_and_pauses_and_not_at_titles():
    words = [*spoken(["Ask", "Mr.", "Hale.", "He", "knows"]), Word("it", 1, 1, 4.0, 4.2)]
    assert [cue.lines for cue in cues_of(words)] == [["Ask Mr. Hale."], ["He knows"], ["it"]]


def test_srt_holds_no_markup():
    text = as_srt(spoken(["<i>", "a", "-->", "{\\an8}"])).split("\n", 2)[2]
    assert not any(markup in text for markup in ("<i", "-->", "{\\"))
