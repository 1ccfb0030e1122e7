"""Words, sentences and marks in every script."""

import jiwer
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from transformers.models.whisper.english_normalizer import BasicTextNormalizer

from fairseq_ensemble.analysis.normalizers import build_normalizer
from fairseq_ensemble.engine.results import Word, text_of
from fairseq_ensemble.engine.words import rate_words, tokens_of_words
from fairseq_ensemble.recordings.subtitles import cues_of
from fairseq_ensemble.support.text import split_sentences, split_words, words_only


@pytest.mark.parametrize(
    "words",
    [
        "我|用|iPhone|打|电|话。",
        "「コーヒー」|を|ちょっ|と|飲|む。",
        "ไป|ที่|นี่",
        "ไป |เ |ที่",
        "나는 |학교에 |간다.",
        "मैं |ठीक |हूँ।",
        "«Oui», |dit-il |(2×)",
    ],
)
def test_words(words):
    assert split_words(words.replace("|", "")) == [word.strip() for word in words.split("|")]


@given(st.text("ab 我们。「」カーっไปี่1.,é", max_size=20))
def test_words_keep_every_character_and_space(text):
    text = " ".join(text.split())
    pieces = [bytes([byte]) for byte in text.encode()] + [b""]

    def detokenize(tokens):
        return b"".join(pieces[token] for token in tokens).decode(errors="replace")

    assert text_of(rate_words(torch.arange(len(pieces)), [0] * len(pieces), [1] * len(pieces), detokenize)) == text


def test_a_character_in_several_tokens_has_them_all():
    pieces = ["我们".encode(), b"\xe6", b"\x89", b"\x93", b""]
    found = tokens_of_words(
        torch.arange(5), lambda tokens: b"".join(pieces[t] for t in tokens).decode(errors="replace")
    )
    assert found == (["我", "们", "打"], [[0], [0], [1, 2, 3]])


@pytest.mark.parametrize(
    "sentences",
    [
        "We met Dr. Smith at 9 p.m. on Friday. |J. Doe of the U.S. Army came. |Why?",
        '"Stop!" he said. |It cost 3.5 dollars, etc. and more.',
        "Er kam am 3. Mai, z.B. mit ihr. |Gut.",
        "你好。|「好吗？」|很好！",
        "यह ठीक है। |वह भी।",
        "it rains. |we stay.",
    ],
)
def test_sentences(sentences):
    assert split_sentences(sentences.replace("|", "")) == [part.strip() for part in sentences.split("|")]


def spoken(text):
    words = enumerate(split_words(text))
    return [Word(word, 1, 1, index / 8, (index + 1) / 8, attached=" " not in text) for index, word in words]


def test_cues_hold_whole_sentences_in_lines_that_fit():
    assert [cue.lines for cue in cues_of(spoken("Come at 9 p.m. on Friday."))] == [["Come at 9 p.m. on Friday."]]
    sentences = ["今天天气很好。", "我们" * 10 + "，" + "散步" * 8 + "。"]
    cues = cues_of(spoken("".join(sentences)))
    assert ["".join(cue.lines) for cue in cues] == sentences
    assert max(cell_len(line) for cue in cues for line in cue.lines) <= 42


@pytest.mark.parametrize("name", ["basic", "english", "words_only"])
@pytest.mark.parametrize(
    ("text", "other"), [("मेरी किताब", "मेरा कुतुब"), ("ที่ นี่", "ทู นู"), ("がくせい です", "かくせい てす")]
)
def test_marks_tell_words_apart(tmp_path, name, text, other):
    (tmp_path / "normalizer.json").write_text("{}")
    normalize = words_only if name == "words_only" else build_normalizer(name, [tmp_path])
    assert normalize(f"{text}!") == text and jiwer.wer(normalize(text), normalize(other)) == 1


@given(st.text("aÉß Ж我（）()[]<>.,'-½ﬁ1", max_size=30))
def test_without_marks_the_basic_rules_are_whispers(text):
    assert build_normalizer("basic")(text) == " ".join(BasicTextNormalizer()(text).split())
