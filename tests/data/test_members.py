"""Checkpoints, right and wrong."""

import os
import shutil

import pytest
import torch

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.data.checkpoints import MemberFile, read_checkpoint
from fairseq_ensemble_startup.safe_loading import TRUST_VARIABLE

from helpers import (
    CLIPS,
    MEMBERS,
    SPEECH,
    TEXT_ARCHITECTURES,
    TRANSLATION,
    clip_rows,
    generate,
    run_installed,
    train,
)


def edited(source, destination, edit):
    state = read_checkpoint(source)
    edit(state)
    torch.save(state, destination)
    return destination


def test_a_checkpoint_works_alone_after_a_move(asr_transformer_member, speech_data, tmp_path):
    moved = shutil.copy(asr_transformer_member, tmp_path / "renamed.pt")
    settings = MemberFile(moved).settings
    assert (settings.feature.name, settings.feature.sample_rate, settings.joint_ctc_weight) == ("cqt", 8000, 0.3)
    texts = [
        result.text for result in Ensemble.load(moved, max_len_b=8).transcribe([row[1] for row in clip_rows()[18:23]])
    ]
    assert texts == generate(speech_data, [asr_transformer_member], *SPEECH, "--max-len-b 8").best


def test_tokens_in_another_order_are_remapped(tmp_path):
    def reverse_tokens(state):
        symbols = state["task_state"]["fairseq_ensemble"]["vocabulary"]["symbols"]
        order = [0, 1, 2, 3, *range(len(symbols) - 1, 3, -1)]
        symbols[:] = [symbols[index] for index in order]
        for name in (
            "decoder.embed_tokens.weight",
            "decoder.output_projection.weight",
            "encoder.ctc_proj.weight",
            "encoder.ctc_proj.bias",
        ):
            state["model"][name] = state["model"][name][order]

    reordered, flags = edited(MEMBERS[1], tmp_path / "reordered.pt", reverse_tokens), (*SPEECH, "--gen-subset dev")
    generate(CLIPS, [MEMBERS[0], reordered], *flags).assert_equals(generate(CLIPS, MEMBERS[:2], *flags))


def test_text_members_bring_their_dictionaries(text_data, tmp_path):
    member = train(text_data, tmp_path, 20, *TRANSLATION, "--batch-size 32", TEXT_ARCHITECTURES["post_norm"])
    for language in ("src", "tgt"):
        lines = (text_data / f"dict.{language}.txt").read_text().splitlines()
        (tmp_path / f"dict.{language}.txt").write_text("\n".join(reversed(lines)))
    alone, reordered = (
        Ensemble.load(member, data, max_len_b=8).translate(["a b e", "n m"]) for data in (None, tmp_path)
    )
    assert [result.text for result in alone] == [result.text for result in reordered]
    assert [result.score for result in alone] == pytest.approx([result.score for result in reordered], abs=1e-4)


@pytest.mark.parametrize("with_copies", [True, False])
def test_stock_checkpoints_of_either_fairseq_load(text_data, text_members, tmp_path, with_copies):
    """0.12.2 saves an unused copy of each encoder weight, and the main branch does not."""

    def edit(state):
        weights, layer = state["model"], "encoder.layers.0"
        state["model"] = {key: value for key, value in weights.items() if not key.endswith(("_weight", "_bias"))}
        if with_copies:
            state["model"][f"{layer}.fc1_weight"] = weights[f"{layer}.fc1.weight"]

    paths = (text_members["post_norm"], edited(text_members["post_norm"], tmp_path / "other.pt", edit))
    original, other = (Ensemble.load(path, text_data).translate("a b e") for path in paths)
    assert original == other and MemberFile(paths[0]).fingerprint == MemberFile(paths[1]).fingerprint


def test_a_stock_member_follows_by_the_dictionary_of_its_own_config(stock_speech_members, speech_data):
    paths, flags = [MEMBERS[0], stock_speech_members[0]], {"beam": 1, "nbest": 1}
    by_data = Ensemble.load(paths, speech_data, **flags).transcribe(clip_rows()[0][1])
    by_flag = Ensemble.load(paths, speech_data, member_tokenizers=["", speech_data / "config.yaml"], **flags)
    assert by_flag.transcribe(clip_rows()[0][1]) == by_data and by_flag.engine.spec.token_sets.has_followers


def test_what_cannot_be_a_member_is_refused_by_name(stock_speech_members, text_members, speech_data, tmp_path):
    shutil.copytree(speech_data, tmp_path, dirs_exist_ok=True)
    (tmp_path / "dict.txt").write_text("a 1\n")
    with pytest.raises(
        EnsembleError, match=f"{stock_speech_members[0]} has .* tokens, but the ensemble's dictionary has 5"
    ):
        generate(tmp_path, stock_speech_members, *SPEECH)
    with pytest.raises(EnsembleError, match=r"is a text model\. It decodes with --task ensemble_translation"):
        generate(CLIPS, [MEMBERS[0], text_members["lstm"]], *SPEECH)
    with pytest.raises(EnsembleError, match=f"--lm-path is for a language model, and {text_members['lstm']} reads"):
        generate(CLIPS, MEMBERS[:1], *SPEECH, "--lm-path", text_members["lstm"])


@pytest.mark.parametrize("size", [0, 10, 100_000])
def test_a_cut_checkpoint_is_named(tmp_path, size):
    (tmp_path / "cut.pt").write_bytes(MEMBERS[0].read_bytes()[:size])
    with pytest.raises(EnsembleError, match=r"cut\.pt is empty, cut short or not a checkpoint"):
        Ensemble.load([MEMBERS[0], tmp_path / "cut.pt"])


def test_a_checkpoint_from_a_later_release_is_refused(tmp_path):
    later = edited(
        MEMBERS[0], tmp_path / "later.pt", lambda state: state["task_state"]["fairseq_ensemble"].update(format=2)
    )
    with pytest.raises(EnsembleError, match="format version 2"):
        Ensemble.load(later)


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.makedirs, (self.path, 0o777, True)


def test_pickled_code_runs_only_when_trusted(tmp_path, monkeypatch):
    monkeypatch.setenv(TRUST_VARIABLE, "")  # so that what the flag sets is undone
    evidence = tmp_path / "ran"
    risky = edited(MEMBERS[0], tmp_path / "risky.pt", lambda state: state.update(extra=MakesAFolder(evidence)))
    with pytest.raises(EnsembleError, match=r"risky\.pt needs pickled code .*--trust-checkpoints"):
        generate(CLIPS, [risky], *SPEECH)
    assert not evidence.exists()
    Ensemble.load(risky, trust_checkpoints=True)
    assert evidence.exists()
    with pytest.raises(EnsembleError, match="--trust-checkpoints"):
        Ensemble.load(risky)
    assert generate(CLIPS, [risky], *SPEECH, "--gen-subset dev --trust-checkpoints").best


def test_a_mistake_is_one_message_with_no_traceback():
    done = run_installed("fairseq-generate", CLIPS, *SPEECH, "--path", MEMBERS[0], "--combiner-weights 1,2")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert done.stderr.endswith("error: There are 2 weights for 1 members. Give one for each.\n")
