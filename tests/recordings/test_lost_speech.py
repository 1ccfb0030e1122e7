"""Speech that got no words, and sentences that go on across a cut."""

import numpy as np
import pytest
import soundfile
import torch

from fairseq_ensemble import Ensemble
from fairseq_ensemble.cli.main import main
from fairseq_ensemble.data.vocabulary import EOS
from fairseq_ensemble.engine import decoding
from fairseq_ensemble.engine.results import Segment, Word
from fairseq_ensemble.features import Audio
from fairseq_ensemble.recordings.chunks import DecodedChunk
from fairseq_ensemble.recordings.cutting import Chunk
from fairseq_ensemble.recordings.hallucinations import count_bursts
from fairseq_ensemble.recordings.lost_speech import gaps_in
from fairseq_ensemble.recordings.neighbours import LanguageEvidence, mend_joins
from fairseq_ensemble.recordings.word_times import fitted_to_speech

from helpers import MEMBERS, clip_rows

RATE = 16_000
_, FILES, _ = zip(*clip_rows()[:2], strict=True)


def deafen(monkeypatch, longest_seconds):
    """Makes the search write nothing for any longer input."""
    decode_batch = decoding.decode_batch

    def decode_short_inputs(encoded, *rest):
        found = decode_batch(encoded, *rest)
        for nbest, frames in zip(found, encoded.sources.lengths, strict=True):
            if frames > 100 * longest_seconds:
                nbest[0].tokens = torch.tensor([EOS])
        return found

    monkeypatch.setattr(decoding, "decode_batch", decode_short_inputs)


def test_speech_that_got_no_words_is_decoded_again_in_parts(monkeypatch):
    ensemble, clips = Ensemble.load(MEMBERS[:3]), [soundfile.read(file, dtype="float32")[0] for file in FILES]
    alone = [word.text for result in ensemble.transcribe(clips, RATE) for word in result.words]
    deafen(monkeypatch, max(map(len, clips)) / RATE + 1)
    (result,) = ensemble.transcribe(np.concatenate([clips[0], np.zeros(RATE, np.float32), clips[1]]), RATE)
    assert result.text.split() == alone and not result.unheard
    assert [word.start for word in result.words] == sorted(word.start for word in result.words)


def test_what_still_has_none_is_named(monkeypatch, capsys):
    deafen(monkeypatch, 0)
    (result,) = Ensemble.load(MEMBERS[0]).transcribe(FILES[0])
    ((start, end),) = result.unheard
    assert not result.text and end - start > soundfile.info(FILES[0]).duration / 2
    assert main(["transcribe", str(FILES[0]), "--path", str(MEMBERS[0])]) == 1
    assert "--ensemble multilingual" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("last", "is_clear", "gaps"), [((2.0, 2.3), True, [(2.0, 2.3)]), ((2.0, 2.3), False, []), ((1.05, 1.4), True, [])]
)
def test_one_clear_word_between_pauses_is_a_gap(last, is_clear, gaps):
    chunk = Chunk(Audio(torch.zeros(3 * RATE), RATE), 0, (0, 3), ((0, 1), last), clear_speech=(last,) * is_clear)
    assert gaps_in(chunk, [Segment(0, 3, "Yes.", 0.0, (Word("Yes.", 1, 1, 0, 1),))]) == gaps


@pytest.mark.parametrize(
    ("text", "is_unshared", "written", "is_accounted_for"),
    [
        ("Heavy?", False, "Yes. Heavy?", True),
        ("Um.", False, "Yes.", True),
        ("Yes.", False, "Yes.", True),
        ("Mhm.", False, "Yes. Mhm.", True),
        ("Choose one.", True, "Yes.", False),
    ],
)
def test_a_retry_adds_only_words_that_the_members_share(text, is_unshared, written, is_accounted_for):
    def chunk_of(text, start, **fields):
        segment = Segment(start, start + 1, text, 0.0, (Word(text, 1, 1, start, start + 1),))
        return DecodedChunk(segment, (), LanguageEvidence({}, 1.0), **fields)

    first = chunk_of("Yes.", 0)
    first.add_retried(chunk_of(text, 2, is_unshared=is_unshared))
    assert " ".join(segment.text for segment in first.segments) == written
    assert bool(first.recovered or first.unwritten) == is_accounted_for


def test_a_numeral_takes_its_units_speech_and_a_stretched_word_gives_up_anothers():
    times, speech = np.array([(0.1, 0.4), (0.6, 1.5), (3.0, 4.6)]), [(0.0, 2.2), (3.0, 3.4), (4.0, 4.7)]
    assert fitted_to_speech(times, ["Pay", "$12.", "Now"], speech).tolist() == [[0.1, 0.4], [0.4, 2.2], [4.0, 4.6]]


def test_the_audio_tells_how_often_a_word_is_repeated():
    word = torch.cat([torch.sin(torch.arange(RATE // 4) / 10), torch.zeros(RATE // 4)])
    assert count_bursts(Audio(word.repeat(12), RATE)) == 12


@pytest.mark.parametrize(
    ("first", "second", "pause", "expected"),
    [
        ("Well, I might...", "Um, eat out.", 0.5, "Well, I might um, eat out."),
        ("Is it in Crystal now?", "for the last year.", 0.5, "Is it in Crystal now for the last year."),
        ("We left.", "then it rained.", 3.0, "We left. Then it rained."),
        ("We met Anna and", "Anna left.", 0.5, "We met Anna and Anna left."),
        ("We left", "It rained.", 3.0, "We left. It rained."),
        ("We left.", "It rained.", 0.5, "We left. It rained."),
        ("WE LEFT", "IT RAINED", 3.0, "WE LEFT IT RAINED"),
    ],
)
def test_case_and_marks_agree_across_a_cut(first, second, pause, expected):
    def segment(text, start):
        return Segment(start, start, text, 0.0, tuple(Word(word, 1, 1, start, start) for word in text.split()))

    assert " ".join(part.text for part in mend_joins([segment(first, 0), segment(second, pause)])) == expected
