"""A follower's scores against torch's CTC loss, teacher forcing and the dense path."""

import math
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fairseq_ensemble import Ensemble
from fairseq_ensemble.data.vocabulary import EOS, SPECIAL_SYMBOLS
from fairseq_ensemble.engine import token_sets
from fairseq_ensemble.engine.inputs import build_dataset
from fairseq_ensemble.members import Letters
from fairseq_ensemble.members.token_set import TokenSet
from fairseq_ensemble.search.beam.combined import ShallowFusion
from fairseq_ensemble.search.encoded import Encoded
from fairseq_ensemble.search.following.cross_vocabulary import CrossVocabularyScorer
from fairseq_ensemble.search.following.ctc_scorer import CtcScorer
from fairseq_ensemble.search.following.follower import Candidates, Follower
from fairseq_ensemble.search.following.scorers import Query
from fairseq_ensemble.search.following.spelling import Speller
from fairseq_ensemble.search.sources import Sources

from helpers import MEMBERS, clip_rows

AUDIO = [audio for _, audio, _ in clip_rows()[:2]]
LETTERS = TokenSet(Letters([*SPECIAL_SYMBOLS, "|", "A", "B"]), "letters")


def summed_steps(text_scorer, leader, texts):
    """Walk a follower along each sentence's text, with the true token as its only candidate."""
    tokens = [[*leader.encode(text), EOS] for text in texts]
    longest, follower = max(map(len, tokens)), Follower(text_scorer, leader.pieces, len(texts), beam=1)
    padded, totals = torch.tensor([[EOS, *ids, *[EOS] * (longest - len(ids))] for ids in tokens]), [0.0] * len(texts)
    for step in range(longest):
        candidates = Candidates(padded[:, step + 1, None], torch.zeros(len(texts), 1, dtype=torch.float64))
        steps = follower.score(padded[:, : step + 1], candidates).log_probs[:, 0].tolist()
        totals = [total + score * (step < len(text)) for total, score, text in zip(totals, steps, tokens, strict=True)]
    return totals


def ctc_log_probability(probs, tokens, word_break):
    """Of the text with or without a closing word break. The last frame is the one that holds </s>."""
    endings = [torch.tensor([ending], dtype=torch.long) for ending in (tokens, [*tokens, word_break])]
    frames = probs[:-1, None].double().log()
    losses = [torch.ctc_loss(frames, ending, [len(frames)], [ending.size(1)], reduction=2) for ending in endings]
    return float((-torch.stack(losses)).logsumexp(0))


def random_frames(seed, frames, sharpness):
    logits = sharpness * torch.randn(frames + 1, 7, generator=torch.Generator().manual_seed(seed))
    logits[:, 1:4] = logits[-1] = -math.inf
    logits[-1, EOS] = 0
    return logits.softmax(1)


@given(st.lists(st.text("AB", min_size=1, max_size=4), max_size=4), st.integers(0, 99), st.sampled_from([0.1, 6.0]))
def test_ctc_steps_add_up_to_torchs_loss(words, seed, sharpness):
    probs, text = random_frames(seed, 40 + 6 * seed, sharpness), " ".join(words)
    scorer = CtcScorer(probs[None], torch.tensor([len(probs)]), LETTERS, word_break=4)
    (total,) = summed_steps(CrossVocabularyScorer(scorer, Speller(LETTERS, LETTERS), ""), LETTERS, [text])
    assert total == pytest.approx(ctc_log_probability(probs, LETTERS.encode(text), 4), abs=1e-3)


@given(st.text("AB", min_size=1, max_size=5), st.integers(0, 99))
def test_a_ctc_prefix_is_the_sum_of_its_continuations(word, seed):
    probs = random_frames(seed, 14, 2.0)
    scorer = CtcScorer(probs[None], torch.tensor([len(probs)]), LETTERS, word_break=4)
    start, ended = scorer.start(0), scorer.extend(scorer.start(0), word)
    parts = [Query(start, f"{word}A"), Query(start, f"{word}B"), Query(ended, ""), Query(ended, None)]
    whole, *scores = scorer.score([Query(start, word), *parts])
    assert whole == pytest.approx(float(torch.tensor(scores).logsumexp(0)), abs=1e-4)


def second_member(ensemble, sources):
    (batch,) = ensemble.engine.batches(build_dataset(ensemble.engine.corpus, sources, None))
    leader = ensemble.engine.spec.token_sets.leading
    return batch, leader, batch.encoded.text_scorer(1, leader)


def test_wav2vec2_scores_whispers_text_as_its_own_letters(tiny):
    ensemble = Ensemble.load([tiny("whisper"), tiny("wav2vec2")])
    batch, leader, text_scorer = second_member(ensemble, AUDIO)
    spelled = {"Yes, it's a café!": "YES IT'S A CAFE", '"No," (see) "all"': "NO SEE ALL"}
    (probs,), lengths = batch.encoded.select([1]).parts[0].ctc
    member = ensemble.engine.members[1]
    expected = [
        ctc_log_probability(frames[:length], member.token_set.encode(text), member.word_break)
        for frames, length, text in zip(probs, lengths, spelled.values(), strict=True)
    ]
    assert summed_steps(text_scorer, leader, list(spelled)) == pytest.approx(expected, abs=1e-3)
    assert [total for (total,) in text_scorer.score_texts([[text] for text in spelled])] == pytest.approx(
        expected, abs=1e-3
    )


@pytest.mark.parametrize(
    ("leader", "follower", "flags"),
    [
        ("whisper", "whisper-multilingual", {}),
        ("whisper", "speech2text", {}),
        ("whisper", MEMBERS[0], {"joint_ctc_weight": 0}),
        ("whisper", MEMBERS[0], {"joint_ctc_weight": 0, "engine": "generic"}),
        ("t5", "t5-other-pieces", {"source_lang": "en", "target_lang": "de"}),
        ("t5", "bart", {"source_lang": "en", "target_lang": "de"}),
    ],
    ids=["shared keys", "replayed", "stacked", "generic", "t5", "bart"],
)
def test_a_decoders_steps_add_up_to_teacher_forcing(tiny, leader, follower, flags):
    sources = AUDIO if leader == "whisper" else ["A much longer source.", "Short"]
    path = tiny(follower) if isinstance(follower, str) else follower
    batch, token_set, text_scorer = second_member(Ensemble.load([tiny(leader), path], **flags), sources)
    texts = ["ENTER SEVENTEEN A B", "NO"] if path == MEMBERS[0] else ["Enter seventeen, café.", "No"]
    alone, ordered = Ensemble.load(path, **flags), [sources[row] for row in batch.rows]
    lengths = [len(alone.engine.corpus.tokenizer.encode(text)) for text in texts]
    expected = [result.score * length for result, length in zip(alone.score(ordered, texts), lengths, strict=True)]
    assert summed_steps(text_scorer, token_set, texts) == pytest.approx(expected, abs=2e-3)


def test_a_language_models_charges_add_up_even_for_tokens_that_it_did_not_score(tiny):
    import transformers

    ensemble = Ensemble.load(tiny("speech2text"), lm_path=tiny("gpt2"), lm_weight=1)
    leader, texts = ensemble.engine.spec.token_sets.leading, ["Enter seven, no", "Repeat one tenet"]
    tokens = torch.nn.utils.rnn.pad_sequence(
        [torch.tensor([EOS, *leader.encode(text), EOS]) for text in texts], True, 4
    )
    two_sentences = Encoded([], Sources(["a", "b"], torch.ones(2).long(), "text"))
    fusion, charged = ShallowFusion(ensemble.engine.language_model, leader, two_sentences, 1, 3), []
    for step in range(1, tokens.size(1)):
        leader_scores = torch.rand(2, len(leader.symbols), generator=torch.Generator().manual_seed(step))
        leader_scores[:, EOS] = 2
        charged.append(fusion.step(tokens[:, :step], leader_scores).gather(1, tokens[:, step, None]))
    model, tokenizer = (
        kind.from_pretrained(tiny("gpt2")) for kind in (transformers.GPT2LMHeadModel, transformers.AutoTokenizer)
    )
    for text, steps in zip(texts, torch.cat(charged, 1), strict=True):
        ids = torch.tensor([[tokenizer.eos_token_id, *tokenizer(text).input_ids, tokenizer.eos_token_id]])
        expected = -model(ids, labels=ids).loss.item() * (ids.size(1) - 1)
        assert steps[: len(leader.encode(text)) + 1].sum() == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(("second", "combiner"), [("post_norm_twin", "average"), ("lstm", "geometric")])
def test_a_member_made_to_follow_its_own_tokens_gives_the_dense_result(text_data, text_members, second, combiner):
    paths, sources = [text_members["post_norm"], text_members[second]], ["a b e", "n m c d f", "k k"]
    flags = {"combiner": combiner, "beam_stop": "stock", "beam": 3, "nbest": 2}
    dense = Ensemble.load(paths, text_data, **flags).translate(sources, words=False)
    with mock.patch.object(token_sets, "token_set_of", side_effect=["first", "first", "second"]):
        following = Ensemble.load(paths, text_data, candidates=99, **flags)
    for result, expected in zip(following.translate(sources, words=False), dense, strict=True):
        assert [other.text for other in result.nbest] == [other.text for other in expected.nbest]
        # It leaves <unk>, <s> and <pad> to the leader, and these members have yet to learn that they never come.
        assert result.score == pytest.approx(expected.score, abs=5e-3)
        assert result.nbest[0].member_scores == pytest.approx(expected.nbest[0].member_scores, abs=1e-3)
