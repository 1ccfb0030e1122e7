"""Pretrained members through every entry point."""

import io
import json
import sys

import numpy as np
import pytest

from fairseq_ensemble import Ensemble, System, build_combiner
from fairseq_ensemble.cli.main import main
from fairseq_ensemble.combiners.base import combiner_names
from fairseq_ensemble.search.beam.shared_greedy import _SharedGreedySearch as SharedGreedySearch

from helpers import (
    MEMBERS,
    SPEECH,
    TRANSLATION,
    clip_rows,
    generate,
    interactive,
    joined,
    ours,
    run_installed,
)
from ranks import on_two_ranks

_, AUDIO, TEXTS = zip(*clip_rows()[:4], strict=True)
SHORT = "--max-len-b 6"
GERMAN = "-s en -t de --max-len-b 6"
LINES = ["Enter two nine eight one.", "", "Café „Zürich“, no?", "Yes."]


@pytest.fixture(scope="module")
def whispers(tiny):
    return [tiny("whisper"), tiny("whisper-twin")]


@pytest.fixture(scope="module")
def t5s(tiny):
    return [tiny("t5"), tiny("t5-twin")]


def test_fairseqs_commands_equal_python_on_a_folder_of_manifests(whispers, few_clips, tmp_path):
    flags = (*SPEECH, SHORT, "--combiner geometric --nbest 3")
    found = generate(few_clips, whispers, *flags, "--scoring wer --normalizer basic")
    ensemble = Ensemble.load(whispers, few_clips, combiner="geometric", max_len_b=6, normalizer="basic")
    decoded = ensemble.decode("test")
    assert found.best == decoded.hypotheses["ensemble"]
    assert f"WER: {100 * decoded.errors('ensemble').rate:.2f}" in found.summary
    assert all(len(set(tokens)) == 3 for tokens in found.tokens.values())
    plain = generate(few_clips, whispers, *flags)
    interactive(few_clips, whispers, AUDIO, tmp_path, *flags).assert_equals(plain)
    shards = [generate(few_clips, whispers, *flags, f"--batch-size 1 --num-shards 2 --shard-id {i}") for i in (0, 1)]
    assert shards[0].tokens | shards[1].tokens == plain.tokens and len(shards[0].tokens) == 2


def test_reference_scores_are_the_combined_profile(whispers, few_clips):
    found = generate(few_clips, whispers, *SPEECH, "--score-reference --combiner max")
    ensemble = Ensemble.load(whispers)
    tokens = ensemble.engine.corpus.tokenizer.encode(TEXTS[0])
    combined = build_combiner("max")(ensemble.profiles(AUDIO[0], TEXTS[0])[0])
    assert found.token_scores[0][0] == pytest.approx(combined[np.arange(len(tokens)), tokens].numpy(), abs=1e-3)


def test_sampling_follows_the_seed_and_top_1_is_greedy(whispers, few_clips):
    def sample(flags):
        return generate(few_clips, whispers, *SPEECH, SHORT, "--beam 1", flags).best

    assert sample("--sampling --seed 1") == sample("--sampling --seed 1") != sample("--sampling --seed 2")
    assert sample("--sampling --sampling-topk 1") == sample("")


@pytest.mark.usefixtures("short_drafts")
def test_compare_runs_every_rule_and_each_row_is_that_rule_alone(whispers, few_clips, tmp_path, monkeypatch):
    rounds, run_round = [], SharedGreedySearch._run_round
    monkeypatch.setattr(SharedGreedySearch, "_run_round", lambda *args: rounds.append(args[0]) or run_round(*args))
    ours("compare", few_clips, "--path", [joined(whispers)], SHORT, "--beam 1 --normalizer basic --output", tmp_path)
    assert len(rounds) > len(set(rounds))  # some rules had to wait for a row
    rows = [
        json.loads(line)["hypotheses"] for line in (tmp_path / "hypotheses" / "test.jsonl").read_text().splitlines()
    ]
    # The first three need right answers, and the last an adapted member.
    assert set(combiner_names()) - set(rows[0]) <= {"weighted", "weighted_vote", "stacking", "specialist"}
    ensemble = Ensemble.load(whispers, few_clips, beam=1, max_len_b=6)
    for name in {*combiner_names()} & {*rows[0]}:
        state = tmp_path / "states" / f"{name}.safetensors"
        system = System(build_combiner(name, state=state if state.is_file() else None))
        assert ensemble.decode("test", {name: system}).hypotheses[name] == [row[name] for row in rows], name
    assert "basic normaliser" in (tmp_path / "report.html").read_text()


def test_translate_keeps_one_line_for_each(t5s, tmp_path, monkeypatch):
    results = Ensemble.load(t5s, source_lang="en", target_lang="de", max_len_b=6).translate(LINES)
    expected = "".join(f"{result.text}\n" for result in results)
    assert [bool(result.text) for result in results] == [True, False, True, True]
    (tmp_path / "in.txt").write_text("\r\n".join(LINES), "utf-16")
    command = ("translate --path", [joined(t5s)], GERMAN)
    assert ours(*command, tmp_path / "in.txt", tmp_path / "in.txt") == 2 * expected
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join(LINES).encode())))
    assert ours(*command, "--output", tmp_path / "out.txt") == "" and (tmp_path / "out.txt").read_text() == expected


def test_translate_refuses_a_long_line_before_it_writes(t5s, tmp_path, capsys):
    (tmp_path / "in.txt").write_text("Yes.\n" + "one two " * 2000)
    assert main(["translate", "--path", str(t5s[0]), *GERMAN.split(), str(tmp_path / "in.txt")]) == 1
    printed = capsys.readouterr()
    assert printed.out == "" and "in.txt, line 2 has" in printed.err


def test_plain_parallel_text_in_fairseqs_commands_and_fit(t5s, tmp_path):
    lines = list(filter(None, LINES))
    for name in ("test.en", "test.de", "valid.en", "valid.de"):
        (tmp_path / name).write_text("\n".join(lines))
    state = tmp_path / "state.safetensors"
    ours("fit", tmp_path, "--path", [joined(t5s)], GERMAN, "--combiner log_linear --output", state)
    flags = (*TRANSLATION, GERMAN, "--combiner-state", state)
    found = generate(tmp_path, t5s, *flags, "--scoring sacrebleu")
    assert "BLEU = " in found.summary
    assert (
        found.best
        == ours("translate --path", [joined(t5s)], GERMAN, "--combiner-state", state, tmp_path / "test.en").splitlines()
    )
    interactive(tmp_path, t5s, lines, tmp_path, *flags).assert_equals(found)


@pytest.mark.slow
def test_two_ranks_give_the_one_rank_result(whispers, few_clips, tmp_path):
    command = ("decode", few_clips, "--path", [joined(whispers)], SHORT, "--batch-size 1 --cpu --output")
    ours(*command, tmp_path / "one.jsonl")
    done = on_two_ranks("fairseq_ensemble", *command, tmp_path / "two")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "two").read_text() == (tmp_path / "one.jsonl").read_text()


def test_fairseq_members_never_import_transformers():
    code = (
        "import sys, fairseq_ensemble.tasks; from fairseq_ensemble.cli.main import main\n"
        f"main(['transcribe', '--path', '{MEMBERS[0]}', '{AUDIO[0]}'])\n"
        "print({'transformers', 'huggingface_hub'} & set(sys.modules))"
    )
    assert run_installed("python", "-c", [code]).stdout.splitlines()[1:] == ["set()"]
