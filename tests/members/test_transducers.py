"""A transducer's scores against transformers' loss, its times, and its place in fairseq-generate."""

import functools

import numpy as np
import pytest
import torch
from tokenizers import AddedToken, SentencePieceBPETokenizer
from transformers import PreTrainedTokenizerFast

from fairseq_ensemble import Ensemble
from fairseq_ensemble.members.pretrained import lattice
from fairseq_ensemble.members.pretrained.tokens import PretrainedTokenizer

import tiny_transducers
from helpers import SPEECH, clip_rows, generate

AUDIO = clip_rows()[0][1]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("transducers")
    return functools.cache(lambda model_type: tiny_transducers.save(model_type, root / model_type))


@pytest.mark.parametrize("is_pruned", [False, True])
@pytest.mark.parametrize("model_type", ["parakeet_tdt", "parakeet_rnnt"])
def test_step_scores_add_up_to_transformers_loss(saved, model_type, is_pruned, monkeypatch):
    if is_pruned:
        monkeypatch.setattr(lattice, "_BLOCK_MULTIPLICATIONS", 1)
    model, processor, inputs = tiny_transducers.open_with_transformers(model_type, saved(model_type), AUDIO)
    ensemble = Ensemble.load(saved(model_type))
    texts = ["no", "seven one two", tiny_transducers.transformers_greedy(model_type, saved(model_type), AUDIO)[0]]
    for text, profile in zip(texts, ensemble.profiles([AUDIO] * len(texts), texts), strict=True):
        tokens = ensemble.engine.members[0].token_set.tokenizer.encode(text)
        ids = processor.tokenizer(text, add_special_tokens=False).input_ids
        total = profile[0, torch.arange(len(tokens)), tokens].sum()
        assert float(total) == pytest.approx(float(tiny_transducers.log_prob(model, inputs, ids)), abs=1e-3)


@pytest.mark.parametrize("model_type", ["parakeet_tdt", "parakeet_rnnt"])
def test_int8_changes_its_scores_only_a_little(saved, model_type):
    (exact,), (rounded,) = (
        Ensemble.load(saved(model_type), precision=precision).profiles(AUDIO, "seven one two")
        for precision in ("float32", "int8")
    )
    assert 0 < (exact.exp() - rounded.exp()).abs().sum(2).mean() < 0.1


def test_its_words_are_timed_in_order(saved):
    (result,) = Ensemble.load(saved("parakeet_tdt"), beam=1).transcribe(AUDIO, vad=False)
    times = np.ravel([(word.start, word.end) for word in result.words])
    assert len(times) > 2 and (np.diff(times) >= 0).all() and times[0] < times[-1] <= result.segments[0].end


@pytest.mark.parametrize("combiner", ["geometric", "borda"])
def test_it_leads_a_ctc_model_in_fairseq_generate(saved, tiny, few_clips, combiner):
    members, flags = [saved("parakeet_tdt"), tiny("wav2vec2")], {"combiner": combiner, "beam": 2, "max_len_b": 6}
    generated = generate(few_clips, members, *SPEECH, f"--combiner {combiner} --beam 2 --max-len-b 6")
    assert generated.best == Ensemble.load(members, few_clips, **flags).decode("test").hypotheses["ensemble"]
    assert generated.best != generate(few_clips, members[:1], *SPEECH, "--beam 2 --max-len-b 6").best


def test_a_tokenizer_that_holds_digits_apart_keeps_the_spaces_around_them():
    pieces = SentencePieceBPETokenizer()
    pieces.train_from_iterator(["at 9th"], show_progress=False)
    pieces.add_tokens([AddedToken("9", normalized=False)])
    tokenizer = PretrainedTokenizer(PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer), "mine", 99, None)
    assert tokenizer.decode(tokenizer.encode("9 at 9th").tolist()) == "9 at 9th"
