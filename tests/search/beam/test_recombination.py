"""A beam of different words, on a model whose probabilities are written out."""

import math

import pytest
import torch

from fairseq_ensemble import Ensemble
from fairseq_ensemble.options import Options
from fairseq_ensemble.search.beam.loop import BeamSearch, HypothesisRecombiner
from fairseq_ensemble.support.text import words_only

from helpers import clip_rows

PIECES = [b"", b"", b"$", b"", b" so", b" So", b",", b" red", b" read", b" reed"]
NEXT = {
    (): {b" So": 0.6, b" so": 0.4},
    (b" so",): {b",": 0.6, b" red": 0.3, b" read": 0.06, b" reed": 0.04},
    (b" so", b","): {b" red": 0.9, b" read": 0.07, b" reed": 0.03},
}


class Table:
    def step(self, prefixes):
        texts = (tuple(PIECES[token].lower() for token in prefix[1:]) for prefix in prefixes.tolist())
        return torch.tensor([[NEXT.get(text, {b"$": 1}).get(piece, 0.0) for piece in PIECES] for text in texts]).log()

    def reorder(self, rows):
        """It keeps no state."""


def search(recombiner):
    options = Options(beam=4, unnormalized=True)
    (found,) = BeamSearch(options, Table(), torch.tensor([9]), 1, "leading", recombiner=recombiner).run()
    return {b"".join(PIECES[token] for token in ended.tokens[:-1]).decode().strip(): ended.score for ended in found}


def test_hypotheses_with_the_same_words_are_recombined_even_a_step_apart():
    assert {words_only(text) for text in search(None)} == {"so red"}
    merged = search(HypothesisRecombiner(PIECES, 4, words_only, words_only))
    assert list(merged) == ["So, red", "So read", "So reed"]
    assert merged["So, red"] == pytest.approx(math.log(0.6 * 0.6 * 0.9))


def test_whispers_nbest_differ_under_the_normalizer(downloaded):
    ensemble = Ensemble.load(downloaded("openai/whisper-tiny.en"), nbest=4, beam=4, normalizer="basic")
    (result,) = ensemble.transcribe(clip_rows()[0][1], words=False)
    assert len({words_only(entry.text) for entry in result.nbest}) == 4
