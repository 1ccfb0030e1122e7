"""What works without the `fairseq` extra, and what is said of the rest. `make test-base` runs these."""

import json

import pytest

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.cli.main import main
from fairseq_ensemble.data.folder import DataFolder
from fairseq_ensemble.support.fairseq_extra import INSTALL_LINE, has_fairseq

from helpers import CLIPS, MEMBERS, clip_rows, joined, ours, run_installed, words_of

pytestmark = [pytest.mark.skipif(has_fairseq(), reason="fairseq is installed"), pytest.mark.usefixtures("short_drafts")]

_, AUDIO, _ = clip_rows()[0]
SHORT = "--max-len-b 6"


@pytest.fixture(scope="module")
def whispers(tiny):
    return ["--path", joined([tiny("whisper"), tiny("whisper-twin")])]


@pytest.fixture(scope="module")
def mixed(tiny):
    """Members with different tokens."""
    return ["--path", joined([tiny("whisper"), tiny("wav2vec2")])]


def test_the_installed_command_transcribes(tiny):
    done = run_installed("fairseq-ensemble", "transcribe --path", tiny("wav2vec2"), AUDIO)
    assert done.returncode == 0 and done.stdout.strip(), done.stderr


@pytest.mark.parametrize("flags", ["--search consensus", f"--search beam --beam 2 --no-repeat-ngram-size 2 {SHORT}"])
def test_both_searches_decode_a_folder_of_manifests(mixed, few_clips, tmp_path, flags):
    ours("decode", few_clips, mixed, flags, "--output", tmp_path / "out.jsonl")
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 4


def test_a_fitted_combiner_is_explained(whispers, few_clips, tmp_path):
    state = tmp_path / "state.safetensors"
    ours("fit", few_clips, whispers, SHORT, "--combiner log_linear --output", state)
    assert "whisper-twin" in ours("explain", whispers, SHORT, "--combiner-state", state, AUDIO)


def test_compare_writes_its_report(whispers, few_clips, tmp_path):
    ours("compare", few_clips, whispers, SHORT, "--beam 1 --output", tmp_path)
    first_row = json.loads((tmp_path / "hypotheses" / "test.jsonl").read_text().splitlines()[0])
    assert {"average", "geometric", "log_linear"} <= set(first_row["hypotheses"])
    assert (tmp_path / "report.html").is_file()


def test_text_is_translated(tiny):
    ensemble = Ensemble.load([tiny("t5"), tiny("t5-twin")], source_lang="en", target_lang="de", max_len_b=6)
    assert [bool(result.text) for result in ensemble.translate(["Yes.", ""])] == [True, False]


def test_a_prepared_folder_has_a_vocabulary(speech_data):
    vocabulary = DataFolder(speech_data).vocabulary()
    assert vocabulary.decode(vocabulary.encode("ONE TWO").tolist()) == "ONE TWO"


@pytest.mark.parametrize(
    "command",
    [
        ("transcribe --ensemble demo", AUDIO),
        ("transcribe --path", MEMBERS[0], AUDIO),
        ("average", *MEMBERS[:2], "--output averaged.pt"),
        ("train", CLIPS, "--save-dir member"),
        ("demo",),
        ("user-dir",),
    ],
    ids=lambda command: command[0],
)
def test_a_command_that_needs_fairseq_gives_the_line_that_installs_it(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(words_of(command)) == 1
    assert INSTALL_LINE in capsys.readouterr().err


def test_a_checkpoint_in_python_gives_that_line_too():
    with pytest.raises(EnsembleError, match=r"The checkpoint .* needs fairseq.*pip<24\.1"):
        Ensemble.load(MEMBERS[0])


def test_a_search_that_runs_in_fairseq_gives_that_line_too(tiny):
    with pytest.raises(EnsembleError, match=r"sampling.* needs fairseq.*pip<24\.1"):
        Ensemble.load(tiny("whisper"), sampling=True, max_len_b=6).transcribe(AUDIO)


def test_the_hook_leaves_another_programs_hydra_alone(tmp_path):
    (tmp_path / "hydra" / "_internal").mkdir(parents=True)
    (tmp_path / "hydra" / "_internal" / "utils.py").touch()
    code = (
        f"import importlib.util, sys; sys.path.append('{tmp_path}')\n"
        "import hydra._internal.utils, fairseq_ensemble; importlib.util.find_spec('fairseq')\n"
        "print([name for name in sys.modules if name.startswith('fairseq_ensemble_startup.')])"
    )
    assert run_installed("python", "-c", [code]).stdout == "[]\n"


def test_a_mistyped_member_is_not_blamed_on_fairseq(tmp_path):
    with pytest.raises(EnsembleError, match=r"my-model: No such file or directory\.$"):
        Ensemble.load(tmp_path / "my-model")
