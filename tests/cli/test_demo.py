"""The demo, run as a user would."""

import re

import pytest

from fairseq_ensemble.cli import demo

from helpers import ours


def word_error_rates(printed):
    return {match[1]: float(match[2]) for match in re.finditer(r"^(\w+) +(\d+\.\d\d) ", printed, re.MULTILINE)}


def test_the_demo(tmp_path):
    printed = ours("demo --output", tmp_path)
    rates = word_error_rates(printed)
    assert "SYNTHETIC" in printed and "SYNTHETIC" in (tmp_path / "report.html").read_text()
    assert rates["average"] < min(rates[name] for name in ("mel", "mfcc", "gammatone", "cqt", "group_delay")) < 20


def test_the_demo_on_an4_beats_its_best_member(real_data, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "_COMBINERS", "average")
    rates = word_error_rates(ours("demo --an4", real_data / "an4", "--output", tmp_path))
    assert rates["average"] < min(rates[name] for name in ("mel", "mfcc", "gammatone", "cqt", "group_delay"))
    assert rates["average"] == pytest.approx(5.82, abs=0.14)  # one word
