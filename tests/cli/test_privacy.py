"""What is made to be passed on holds no private path, word or sound."""

import base64
import io
import json
import re
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from fairseq_ensemble import Ensemble
from fairseq_ensemble.data.checkpoints import read_checkpoint

from helpers import MEMBERS, ROOT, clip_rows, ours, write_table

ROWS = clip_rows()[:4]
QUICK = ("--path", MEMBERS[0], "--beam 1")


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Ann's data is in her home folder, and she works in a shared one."""
    (clients := tmp_path / "ann-lee" / "acme corp").mkdir(parents=True)
    for name, audio, _ in ROWS:
        shutil.copy(audio, clients / f"{name}.ogg")
    for subset in ("dev", "test"):
        rows = [(name, f"{name}.ogg", text) for name, _, text in ROWS]
        write_table(clients / f"{subset}.tsv", ("id", "audio", "tgt_text"), *rows)
    (tmp_path / "shared").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "ann-lee"))
    monkeypatch.chdir(tmp_path / "shared")
    return clients


def files_that_hold(*secrets):
    files = (path for path in Path().rglob("*") if path.is_file())
    return [str(path) for path in files if any(str(secret).encode() in path.read_bytes() for secret in secrets)]


def test_transcripts_name_no_folder_above_the_recording(home):
    ours("transcribe", [home / f"{ROWS[0][0]}.ogg"], *QUICK, "--format json,html --output-dir out")
    assert files_that_hold("ann-lee", "acme") == []
    assert json.loads(next(Path("out").glob("[!.]*.json")).read_text())["file"] == f"{ROWS[0][0]}.ogg"


def test_reports_and_ensemble_files_name_no_home_folder_and_no_installation(home):
    shutil.copy(ROOT / "examples/my_combiner.py", home)
    (name,) = re.findall(r"class (\w+)\(Combiner\)", (home / "my_combiner.py").read_text())[:1]
    members = [f"built-in/mel.pt:{shutil.copy(MEMBERS[1], home)}"]
    rules = ["--combiners", f"weighted,{home}/my_combiner.py:{name}"]
    ours("compare", [home], "--path", members, rules, "--beam 1 --no-member-selection --output", Path("r").absolute())
    ours("compare --references", [home / "test.tsv"], "--hypotheses", [f"{home}/dev.tsv:tgt_text"], "--output files")
    ours("fit", [home], "--path", members, "--beam 1 --objective wer --output tuned.yaml")
    assert files_that_hold("ann-lee", ROOT, home.parents[1].name) == []
    Path("a/b").mkdir(parents=True)
    moved = Ensemble.load(shutil.copy("tuned.yaml", "a/b"))
    assert [member.name for member in moved.engine.members] == members[0].split(":")


def test_a_page_is_as_private_as_its_recording(home):
    (recording := home / f"{ROWS[0][0]}.ogg").chmod(0o600)
    ours("transcribe", [recording], *QUICK, "--format html --output-dir .")
    ours("compare --references", [home / "test.tsv"], "--hypotheses", [home / "dev.tsv"], "--output .")
    assert [stat.S_IMODE(page.stat().st_mode) for page in Path().glob("*.html")] == [0o600, 0o600]


@pytest.mark.parametrize("flag", ["", "--keep-heard"])
def test_a_word_that_was_taken_out_travels_with_align_only_on_request(tmp_path, flag):
    (heard,) = Ensemble.load(MEMBERS[0], beam=1).transcribe(ROWS[0][1])
    first, secret, *kept, cut = heard.words
    assert [word.text for word in heard.words].count(secret.text) == 1
    (tmp_path / "a.txt").write_text(" ".join([first.text, "ANON", *(word.text for word in kept)]))
    ours("align", ROWS[0][1], tmp_path / "a.txt", *QUICK, flag, "--format json,html --output-dir", tmp_path / "out")
    page, record = (next(tmp_path.glob(f"out/[!.]*.{suffix}")).read_text() for suffix in ("html", "json"))
    assert [f'"{secret.text}"' in text for text in (page, record)] == [bool(flag)] * 2
    sound, rate = soundfile.read(io.BytesIO(base64.b64decode(re.search('id="sound".*?>(.*)<', page)[1])))
    peaks = [
        np.abs(sound[int(rate * word.start) + 800 : int(rate * word.end) - 800]).max() for word in (secret, cut, first)
    ]
    assert [peak > 0.01 for peak in peaks] == [bool(flag), bool(flag), True]


def test_a_stripped_checkpoint_holds_no_path_or_host(tmp_path):
    state = read_checkpoint(MEMBERS[0])
    for key in ("restore_file", "finetune_from_model", "continue_once"):
        state["cfg"]["checkpoint"][key] = "/home/ann-lee/a.pt"
    state["cfg"]["distributed_training"]["distributed_init_method"] = "tcp://ann-lee:1234"
    state["cfg"]["task"]["config_yaml"] = "/home/ann-lee/config.yaml"
    torch.save(state, tmp_path / "a.pt")
    ours("average --strip", tmp_path / "a.pt", "--output", tmp_path / "shared.pt")
    assert b"ann-lee" not in (tmp_path / "shared.pt").read_bytes()
    assert Ensemble.load(tmp_path / "shared.pt").transcribe(ROWS[0][1])[0].text
