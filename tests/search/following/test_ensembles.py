"""Members with different tokens, by each way in."""

import json
import shutil
from unittest import mock

import pytest
import soundfile
import torch
from safetensors.torch import load_file, save_file

from fairseq_ensemble import Ensemble, EnsembleError, System
from fairseq_ensemble.combiners import combiner_names
from fairseq_ensemble.combiners.building import build_combiner
from fairseq_ensemble.data.checkpoints import MemberFile
from fairseq_ensemble.engine import token_sets

from helpers import MEMBERS, SPEECH, clip_rows, generate, ours

AUDIO = [audio for _, audio, _ in clip_rows()[:4]]
SHORT = {"max_len_b": 6, "beam": 2}


@pytest.fixture(scope="module")
def pair(tiny):
    return [tiny("whisper"), tiny("wav2vec2")]


def texts(results):
    return [result.text for result in results]


def test_weight_zero_gives_the_other_member_alone(pair, few_clips):
    for weights, member in (("1,0", pair[0]), ("0,1", pair[1])):
        expected = Ensemble.load(member, **SHORT).transcribe(AUDIO)
        assert Ensemble.load(pair, combiner_weights=weights, **SHORT).transcribe(AUDIO) == expected
    printed = generate(few_clips, pair, *SPEECH, "--combiner-weights 0,1 --max-len-b 6 --beam 2").best
    assert [text.upper() for text in printed] == texts(Ensemble.load(pair[1], **SHORT).transcribe(AUDIO, vad=False))


def test_the_first_member_with_a_decoder_leads_wherever_it_stands(pair, few_clips):
    first = Ensemble.load(pair, combiner="geometric", combiner_weights="3,1", **SHORT).transcribe(AUDIO, vad=False)
    flags = "--combiner geometric --combiner-weights 1,3 --max-len-b 6 --beam 2 --batch-size 1"
    assert generate(few_clips, pair[::-1], *SPEECH, flags).best == texts(first)
    assert texts(first) != texts(Ensemble.load(pair[0], **SHORT).transcribe(AUDIO, vad=False))


def test_every_combiner_fits_and_decodes_with_a_follower(few_clips):
    """Its tokens are words, of which many begin with another, as SIX and SIXTY do with S."""
    flags = {"beam": 2, "beam_stop": "stock", "joint_ctc_weight": 0}
    with mock.patch.object(token_sets, "token_set_of", side_effect=["first", "first", "second"]):
        ensemble = Ensemble.load(MEMBERS[:2], few_clips, candidates=999, **flags)
    data, systems = ensemble.fit_data("dev"), {}
    torch.testing.assert_close(data.samples.log_probs.exp().sum(2), torch.ones(2, data.tokens), atol=1e-3, rtol=0)
    for name in combiner_names():
        systems[name] = System(combiner := build_combiner(name))
        if combiner.can_fit():
            combiner.fit(data)
    followed, dense = (
        loaded.decode("test", systems) for loaded in (ensemble, Ensemble.load(MEMBERS[:2], few_clips, **flags))
    )
    assert followed.hypotheses == dense.hypotheses


def test_fitting_does_not_give_the_true_token_away(pair):
    (profile,) = Ensemble.load(pair, candidates=2).profiles(AUDIO[0], "Enter seven")
    assert all(len(row.unique()) <= 3 or torch.equal(row, leading) for leading, row in zip(*profile, strict=True))


def test_ctc_members_with_other_letters_are_led_by_the_first(tiny, tmp_path):
    other = shutil.copytree(tiny("wav2vec2"), tmp_path / "lower")
    letters = json.loads((other / "vocab.json").read_text())
    (other / "vocab.json").write_text(json.dumps({name.lower(): index for name, index in letters.items()}))
    flags, samples = {"beam": 3, "nbest": 1}, soundfile.read(AUDIO[0])[0][8000:24_000]
    (alone,) = Ensemble.load(tiny("wav2vec2"), **flags).transcribe(samples, 16_000)
    (both,) = Ensemble.load([other, tiny("wav2vec2")], candidates=99, **flags).transcribe(samples, 16_000)
    assert both.text == alone.text.lower() != ""
    assert both.nbest[0].member_scores[0] == pytest.approx(both.nbest[0].member_scores[1], abs=1e-2)


def test_a_word_bonus_buys_words(tiny):
    flags = {"lm_path": tiny("gpt2"), "lm_weight": 0.3, "lenpen": 0, "max_len_b": 9, "beam": 2}
    few, many = (
        Ensemble.load(tiny("wav2vec2"), word_bonus=bonus, **flags).transcribe(AUDIO[0], vad=False)[0]
        for bonus in (-9, 9)
    )
    assert len(few.text.split()) == 1 and len(many.text.split()) > 3


def test_nbest_has_each_members_score_in_every_output(pair, few_clips, tmp_path):
    flags = ("--path", [f"{pair[0]}:{pair[1]}"], "--nbest 2 --beam 3 --max-len-b 4")
    ours("decode", few_clips, *flags, "--output", tmp_path / "out")
    decoded = json.loads((tmp_path / "out").read_text().splitlines()[0])
    heard = json.loads(ours("transcribe", *flags, AUDIO[0]))
    first, second = heard["nbest"]
    assert [entry["text"] for entry in decoded["nbest"]] == [heard["text"], second["text"]]
    assert first["score"] >= second["score"] and len(first["member_scores"]) == 2
    with pytest.raises(EnsembleError, match="--nbest 4 needs a --beam"):
        Ensemble.load(pair, nbest=4, beam=3).transcribe(AUDIO[0])


def test_member_scores_are_what_each_member_gives_alone():
    (result,) = Ensemble.load(MEMBERS[:2], nbest=3, combiner_weights="1,0").transcribe(AUDIO[0])
    listed = texts(result.nbest)
    for position, member in enumerate(MEMBERS[:2]):
        alone = Ensemble.load(member).score([AUDIO[0]] * 3, listed)
        expected = [scored.score * (len(scored.text.split()) + 1) for scored in alone]
        assert [entry.member_scores[position] for entry in result.nbest] == pytest.approx(expected, abs=1e-3)


def test_a_long_recordings_nbest_joins_its_chunks():
    (result,) = Ensemble.load(MEMBERS[0], nbest=3).transcribe(AUDIO[0], max_seconds=1)
    assert len(result.nbest) == 3 and result.nbest[0].text == result.text
    assert result.nbest[0].score == pytest.approx(result.score) and result.nbest[1].score >= result.nbest[2].score


def test_a_member_with_no_tokenizer_is_refused_with_the_flag_that_supplies_one(tiny, tmp_path):
    state = torch.load(MEMBERS[0], weights_only=False)
    state["task_state"]["fairseq_ensemble"]["vocabulary"]["sentencepiece_model"] = None
    torch.save(state, tmp_path / "bare.pt")
    (tmp_path / "right.model").write_bytes(MemberFile(MEMBERS[0]).settings.vocabulary.sentencepiece_model)
    paths = [tiny("whisper"), tmp_path / "bare.pt"]
    for entry, message in (
        (None, r"bare\.pt has other tokens.*--member-tokenizers"),
        (str(tmp_path / "right.model"), "has 1 entries, and needs 2"),
        (f":{tiny('t5')}/pieces.model", "is not the tokenizer of"),
        (f"{tmp_path}/right.model:", "has a tokenizer of its own"),
        (":gone.model", r"there is no file gone\.model"),
    ):
        with pytest.raises(EnsembleError, match=message):
            Ensemble.load(paths, member_tokenizers=entry)
    supplied = Ensemble.load(paths, member_tokenizers=f":{tmp_path}/right.model", **SHORT).transcribe(AUDIO[0])
    shutil.copy(MEMBERS[0], paths[1])  # under the same name, which the words' alternatives carry
    assert supplied == Ensemble.load(paths, **SHORT).transcribe(AUDIO[0])


@pytest.mark.parametrize(
    ("name", "tensor"), [("wav2vec2", "lm_head.bias"), ("whisper-multilingual", "model.decoder.layer_norm.bias")]
)
def test_a_follower_with_damaged_weights_is_named(tiny, tmp_path, name, tensor):
    damaged = shutil.copytree(tiny(name), tmp_path / name)
    weights = load_file(tiny(name) / "model.safetensors")
    save_file(weights | {tensor: weights[tensor] * torch.nan}, damaged / "model.safetensors")
    with pytest.raises(EnsembleError, match=f"{damaged} gives NaN"):
        Ensemble.load([tiny("whisper"), damaged], **SHORT).transcribe(AUDIO[0])


def test_candidates_without_a_follower_is_refused():
    with pytest.raises(EnsembleError, match="--candidates would have no effect"):
        Ensemble.load(MEMBERS[:2], candidates=5).transcribe(AUDIO[0])
