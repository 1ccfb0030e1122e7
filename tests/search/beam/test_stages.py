"""Each stage does its work once, and the parallel scoring pass equals stepping."""

from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fairseq_ensemble import Ensemble
from fairseq_ensemble.data.vocabulary import EOS
from fairseq_ensemble.engine.inputs import build_dataset
from fairseq_ensemble.members import stacked
from fairseq_ensemble.runtime import decoder
from fairseq_ensemble.search import drafts
from fairseq_ensemble.search.beam import selecting
from fairseq_ensemble.search.beam.scoring import GivenTexts

from helpers import MEMBERS, clip_rows

AUDIO = [audio for _, audio, _ in clip_rows()[:3]]
# Few tokens, so that texts often start alike.
pools = st.lists(st.lists(st.lists(st.integers(4, 6), max_size=9), max_size=4), min_size=3, max_size=3).filter(any)


@pytest.fixture(scope="module", params=["fairseq", "whisper", "whisper-multilingual"])
def encoded(request, tiny):
    engine = Ensemble.load(MEMBERS[:3] if request.param == "fairseq" else tiny(request.param)).engine
    (batch,) = engine.batches(build_dataset(engine.corpus, AUDIO))
    return batch.encoded


@given(pools, st.sampled_from([8, 4096]))
def test_the_parallel_pass_equals_stepping(encoded, pools, most_slots):
    texts = GivenTexts([[torch.tensor([*tokens, EOS]) for tokens in pool] for pool in pools])
    with mock.patch.object(decoder, "_MOST_SLOTS", most_slots):
        found = texts.token_scores(encoded.start(texts.beam, texts=texts.rows))
    torch.testing.assert_close(found, texts.token_scores(encoded.start(texts.beam)), atol=1e-4, rtol=1e-5)


def test_attention_along_texts_equals_stepping():
    engine = Ensemble.load(MEMBERS[0]).engine
    ((part,),) = (batch.encoded.parts for batch in engine.batches(build_dataset(engine.corpus, AUDIO)))
    texts = [torch.tensor([*range(4, 4 + length), EOS]) for length in (5, 0, 2)]
    stepped = stacked.EncodedGroup.attention_along(part.capabilities, texts)  # which only calls `start`
    torch.testing.assert_close(part.capabilities.attention_along(texts), stepped)


def test_a_decoder_steps_only_for_its_draft_and_the_search_and_scores_no_text_twice(tiny):
    flags = {"combiner": "reliable", "selector": "rescore", "selector_options": "reliability=true", "max_len_b": 8}
    ensemble = Ensemble.load([tiny("whisper"), MEMBERS[0]], word_confidence=[0] * 6, joint_ctc_weight=1, **flags)
    with (
        mock.patch.object(drafts, "_draft", wraps=drafts._draft) as draft,
        mock.patch.object(stacked, "_SteppingDecoder", wraps=stacked._SteppingDecoder) as stepping,
        mock.patch.object(stacked, "TokenTree", wraps=stacked.TokenTree) as tree,
    ):
        (result,) = ensemble.transcribe(AUDIO[0], vad=False, agreement=True)
    scored = [tuple(text) for call in tree.call_args_list for text in call.args[1]]
    whispers = [call for call in stepping.call_args_list if call.args[3] is not None]  # it has a prompt
    assert result.words and draft.call_count == len(whispers) == 2 and len(set(scored)) == len(scored) > 0


def test_a_pool_takes_no_draft_that_breaks_match_source_len(text_data, text_members):
    ensemble = Ensemble.load(list(text_members.values())[:2], text_data, selector="mbr", match_source_len=True)
    with (
        mock.patch.object(drafts, "_draft", return_value=[drafts.Draft([4], "", 0.0)]),
        mock.patch.object(selecting, "as_pool", wraps=selecting.as_pool) as pool,
    ):
        ensemble.translate(["n m c d f"], words=False)
    assert {len(scored.text.split()) for scored in pool.call_args.args[1]} == {5}
