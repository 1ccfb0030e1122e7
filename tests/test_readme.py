"""The README's commands and the demo, run as a user would."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import ROOT, clip_rows, ours


def word_error_rates(printed):
    return {match[1]: float(match[2]) for match in re.finditer(r"^(\w+) +(\d+\.\d\d) ", printed, re.MULTILINE)}


def test_from_recordings_to_a_transcript(tmp_path):
    script = next(block for block in (ROOT / "README.md").read_text().split("```") if "prepare table" in block)
    # As printed, but for a moment's training, and a short comparison of what that gives.
    script = re.sub(r"--max-update \d+", "--max-update 1", script.removeprefix("sh"))
    script = re.sub(r"--path \$MEMBERS", r"\g<0> --beam 1 --max-len-b 5", script)
    script = script.replace("--output report", "--output report --combiners weighted,bks")
    rows = clip_rows()[:10]
    for _, audio, _ in rows:
        shutil.copy(audio, tmp_path)
    shutil.copy(rows[0][1], tmp_path / "new-recording.wav")
    (tmp_path / "recordings.csv").write_text("audio,text\n" + "".join(f"{a.name},{text}\n" for _, a, text in rows))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "WER: " in done.stdout and done.stdout.splitlines()[-1].startswith("new-recording.wav\t")
    assert "weighted was left out" in (tmp_path / "report" / "report.html").read_text()


def test_the_demo(tmp_path):
    printed = ours("demo --output", tmp_path)
    rates = word_error_rates(printed)
    assert "SYNTHETIC" in printed and "SYNTHETIC" in (tmp_path / "report.html").read_text()
    assert rates["average"] < sorted(rates[name] for name in ("mel", "mfcc", "gammatone", "cqt", "group_delay"))[2] < 40


def test_the_demo_on_an4_beats_its_best_member(real_data, tmp_path):
    rates = word_error_rates(ours("demo --an4", real_data / "an4", "--output", tmp_path))
    assert rates["average"] < min(rates[name] for name in ("mel", "mfcc", "gammatone", "cqt", "group_delay"))
    assert rates["average"] <= 15


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert [link for link in re.findall(r"\]\(([^)#]+)", page.read_text()) if not (page.parent / link).exists()] == []
