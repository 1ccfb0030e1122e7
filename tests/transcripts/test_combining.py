"""ROVER, ROVER+ and MBR over files."""

import random
import tracemalloc
from itertools import permutations

from hypothesis import given
from hypothesis import strategies as st

from fairseq_ensemble.analysis.rover import word_network
from fairseq_ensemble.transcripts import compare_files
from fairseq_ensemble.transcripts.combining import vote
from fairseq_ensemble.transcripts.entries import Entry, TimedText

from helpers import write_table


def voted(*texts, by_characters=False):
    """ROVER's text and ROVER+'s. A text may be a list of timed words."""
    entries = [Entry(1, "u", text) if isinstance(text, str) else Entry.of_timed(1, "u", text) for text in texts]
    plain, weighted, _ = vote([[entry.text] for entry in entries], [[entry] for entry in entries], by_characters)
    return plain[0], weighted[0]


def timed(text, confidences=(), start=0):
    by_index = dict(enumerate(confidences))
    return [
        TimedText((word,), start + index / 2, start + index / 2 + 0.4, by_index.get(index))
        for index, word in enumerate(text.split())
    ]


def test_no_word_is_less_than_a_vote_and_a_loop_is_less_still():
    assert voted("a", "a", "a", "a b", "a b") == ("a", "a b")
    assert voted("a d", "a b c d") == ("a b c d", "a b c d")
    assert voted("a" + " b c" * 20, "a") == ("a", "a")


def test_confidences_break_a_tie():
    assert voted(timed("a b c", [1, 0.4, 1]), timed("a x y", [1, 1, 0.4])) == ("a x c", "a x c")


def test_words_that_are_far_apart_in_time_do_not_share_a_slot():
    assert voted(timed("a") + timed("b", start=2), timed("a") + timed("c", start=9))[1] == "a b c"


def test_chinese_is_voted_on_by_character():
    assert voted("我看书 ok", "我看报 ok", "你看书 ok", by_characters=True)[0] == "我看书 ok"


@given(st.lists(st.lists(st.sampled_from("abcd"), max_size=70), min_size=1, max_size=5))
def test_the_network_holds_each_transcript_in_order(transcripts):
    slots = word_network(transcripts)
    for index, words in enumerate(transcripts):
        in_network = [
            (position, word)
            for slot in slots
            for word, writers in slot.items()
            for system, position in writers
            if system == index
        ]
        assert in_network == list(enumerate(words))


def test_the_order_of_the_files_changes_nothing(tmp_path):
    choose = random.Random(0)
    truth = [choose.choices("abcdefgh", k=8) for _ in range(12)]
    outputs = (
        [[choose.choice(["", *"xy"]) if choose.random() < 0.3 else w for w in row] for row in truth] for _ in range(4)
    )
    reference, *files = (
        write_table(tmp_path / f"s{index}", *([" ".join(row)] for row in rows))
        for index, rows in enumerate([truth, *outputs])
    )
    found = [compare_files(reference, order, tmp_path / "report").tests[0] for order in list(permutations(files))[::11]]
    first, *others = ({row.system: row for row in test.rows} for test in found)
    assert all(rows == first for rows in others)


def test_systems_that_stop_early_on_a_long_row_take_little_memory():
    words = [f"w{number}" for number in random.Random(0).choices(range(3000), k=6000)]
    tracemalloc.start()
    slots = word_network([words[:50], words[:50], words, words[:-1]])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(slots) == len(words) and peak < 20e6
