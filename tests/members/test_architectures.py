"""Every speech architecture of transformers, as a small random model: it keeps the contract, or is refused by name."""

import re

import pytest
import soundfile
import torch
from transformers.models.auto import modeling_auto

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.ensemble.testing import CONTRACT, Trial
from fairseq_ensemble.search.beam.scoring import score_texts
from fairseq_ensemble.search.drafts import drafts_of

import tiny_ctc_models
import tiny_speech_models
import tiny_transducers
from helpers import ROOT, clip_rows

KINDS = {"CTC": tiny_ctc_models, "RNNT": tiny_transducers, "TDT": tiny_transducers}
KINDS["SPEECH_SEQ_2_SEQ"] = tiny_speech_models
MAKERS = {
    model_type: maker
    for kind, maker in KINDS.items()
    for model_type in getattr(modeling_auto, f"MODEL_FOR_{kind}_MAPPING_NAMES")
    if model_type != "whisper"  # the partner, which has tests of its own
}
REFUSED = sorted(model_type for model_type, maker in MAKERS.items() if model_type in maker.REFUSED)
MOST_TOKENS = 4


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("contract")
    for (name, audio, _), seconds in zip(clip_rows(), (1.3, 0.9), strict=False):
        samples, rate = soundfile.read(audio)
        soundfile.write(folder / f"{name}.wav", samples[rate // 4 :][: int(seconds * rate)], rate)
    return sorted(folder.iterdir())


@pytest.mark.parametrize("model_type", sorted(MAKERS.keys() - REFUSED))
def test_an_architecture_equals_transformers_and_keeps_the_contract(model_type, recordings, tiny, tmp_path):
    maker = MAKERS[model_type]
    assert model_type in maker.MODEL_TYPES, "transformers has a new architecture: give it a small model"
    folder = maker.save(model_type, tmp_path / "model")
    trial = Trial(folder, recordings, tiny("whisper"), max_len_b=MOST_TOKENS, **maker.OPTIONS.get(model_type, {}))
    rows, encoded = trial.batch
    drafts, setup = drafts_of(encoded, 0), trial.setup(0)
    if maker is tiny_speech_models:
        text, expected = maker.transformers_greedy(model_type, folder, recordings[rows[0]], MOST_TOKENS)
        texts = [torch.tensor([*draft.tokens[:MOST_TOKENS], 2]) for draft in drafts]
        scores = score_texts(encoded, setup, texts)[0].combined[:-1]
    else:
        text, expected = maker.transformers_greedy(model_type, folder, recordings[rows[0]])
        texts = [torch.tensor([*draft.tokens, 2]) for draft in drafts]
        scores = score_texts(encoded, setup, texts)[0].combined.sum()[None]
    assert text and setup.detokenize(texts[0]) == text
    assert scores.tolist() == pytest.approx(expected.tolist(), abs=1e-3)
    for check in CONTRACT:
        check(trial)


@pytest.mark.parametrize("model_type", REFUSED)
def test_the_others_are_refused_by_name(model_type, tmp_path):
    with pytest.raises(EnsembleError, match=f"{tmp_path}/model"):
        Ensemble.load(MAKERS[model_type].save(model_type, tmp_path / "model"))


def test_the_manual_lists_each_architecture_under_its_kind():
    rows = re.findall(r"^\| ([^|]+) \| (`[^|]+`) \|", (ROOT / "docs/pretrained.md").read_text(), re.MULTILINE)
    listed = {kind: set(re.findall("`(.*?)`", names)) for kind, names in rows}
    by_maker = {maker: {name for name in MAKERS if MAKERS[name] is maker} - set(REFUSED) for maker in KINDS.values()}
    assert listed["CTC"] == by_maker[tiny_ctc_models]
    assert listed["Transducer"] == by_maker[tiny_transducers]
    assert listed["Encoder-decoder"] | listed["Speech LLM"] == by_maker[tiny_speech_models] | {"whisper"}
    assert listed["Refused"] == set(REFUSED)
