"""Files that a release wrote must open in every later one. Never regenerate a fixture: add the next version's."""

import json
from pathlib import Path

import pytest

from fairseq_ensemble import Ensemble, build_combiner
from fairseq_ensemble.combiners.state import CombinerStateFile
from fairseq_ensemble.data.folder import DataFolder
from fairseq_ensemble.training.resampling import Boosting

from helpers import CLIPS

VERSIONS = sorted((Path(__file__).parent / "fixtures").glob("format-*"))
STATES = [state for version in VERSIONS for state in sorted(version.glob("states/*.safetensors"))]


@pytest.mark.parametrize("state", STATES, ids=lambda path: f"{path.parent.parent.name}-{path.stem}")
def test_checkpoints_and_fitted_combiners_score_as_they_did(state):
    version = state.parent.parent
    ensemble = Ensemble.load([version / "mel.pt", version / "cqt.pt"], version / "data", combiner_state=state)
    utterance, other = DataFolder(version / "data").utterances("test")
    expected = json.loads((version / "scores.json").read_text())[state.stem]
    # The wrong text, because every combiner scores the right one near 0.
    assert ensemble.score(utterance.audio, other.text)[0].score == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
def test_a_prepared_folder_and_a_boosting_round_open(version):
    folder = DataFolder(version / "data")
    utterances, vocabulary = folder.utterances("train"), folder.vocabulary()
    assert [vocabulary.decode(vocabulary.encode(u.text).tolist()) for u in utterances] == [u.text for u in utterances]
    assert Boosting.read(version / "round.json").weights_of([u.id for u in utterances]).sum() == pytest.approx(1)


@pytest.mark.parametrize("search", ["beam", "consensus"])
def test_a_tuned_ensemble_gives_the_confidences_that_it_did(search):
    folder = Path(__file__).parent / "fixtures" / "release-6f129d7"
    expected = json.loads((folder / "confidences.json").read_text())[search]
    results = Ensemble.load(folder / f"{search}.yaml").transcribe([CLIPS / name for name in expected])
    for result, words in zip(results, expected.values(), strict=True):
        assert [word.text for word in result.words] == [text for text, _ in words]
        assert [word.confidence for word in result.words] == pytest.approx([chance for _, chance in words], abs=0.01)


def test_a_state_of_format_2_names_its_members_revisions():
    state = CombinerStateFile.read(Path(__file__).parent / "fixtures" / "state-format-2.safetensors")
    assert state.provenance.revisions == ["a" * 40, ""]
    assert build_combiner(state=state).weights.tolist() == [0.75, 0.25]
