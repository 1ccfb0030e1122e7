"""No search flag may bypass the combiner."""

import pytest
import torch

from fairseq_ensemble import Ensemble, build_combiner

from helpers import CLIPS, MEMBERS, ROOT, SPEECH, TRANSLATION, clip_rows, generate, interactive


@pytest.mark.parametrize(
    "search",
    [
        "--beam 3 --nbest 3",
        "--beam 2 --nbest 2 --sampling --sampling-topk 3",
        "--prefix-size 2",
        "--no-repeat-ngram-size 1",
        "--score-reference",
        "--print-alignment",
        "--diversity-rate 0",
    ],
)
def test_every_printed_score_is_the_combiners(text_data, text_members, search):
    paths = [text_members[name] for name in ("lstm", "pre_norm", "fconv")]
    found = generate(text_data, paths, *TRANSLATION, "--combiner harmonic --max-len-b 12", search)
    ensemble, sources = Ensemble.load(paths, text_data), (text_data.parent / "test.src").read_text().splitlines()
    texts = [found.tokens[sentence][-1] for sentence in range(len(sources))]
    for sentence, profile in enumerate(ensemble.profiles(sources, texts)):
        tokens = [ensemble.tokens.index(token) for token in [*texts[sentence].split(), "</s>"]]
        expected = build_combiner("harmonic")(profile)[range(len(tokens)), tokens]
        assert found.token_scores[sentence][-1] == pytest.approx(expected.numpy(), abs=1e-3)


@pytest.mark.parametrize("name", ["geometric", "borda"])
def test_temperature_acts_on_the_members_or_else_on_the_result(name):
    _, audio, text = clip_rows()[0]
    ensemble, combiner = Ensemble.load(MEMBERS, combiner=name, temperature=2.0), build_combiner(name)
    (profile,) = ensemble.profiles(audio, text)
    expected = (combiner(profile) / 2).log_softmax(1) if name == "borda" else combiner((profile / 2).log_softmax(2))
    tokens = ensemble.engine.corpus.tokenizer.encode(text)
    assert ensemble.score(audio, text)[0].score == pytest.approx(
        float(expected[range(len(tokens)), tokens].mean()), abs=1e-4
    )


def test_joint_ctc_mixes_the_two_heads_inside_each_member():
    _, audio, text = clip_rows()[0]
    attention, mixed, ctc = (
        Ensemble.load(MEMBERS[:2], joint_ctc_weight=w).profiles(audio, text)[0] for w in (0, 0.3, 1)
    )
    torch.testing.assert_close(mixed, (0.7 * attention + 0.3 * ctc).log_softmax(2), atol=1e-3, rtol=0)
    assert not torch.allclose(attention.exp(), ctc.exp(), atol=0.01)


def test_a_users_own_combiner():
    custom = f"--combiner {ROOT}/examples/my_combiner.py:TrimmedMean --combiner-options drop=4"
    flags = (*SPEECH, "--gen-subset dev")
    generate(CLIPS, MEMBERS, *flags, custom).assert_equals(generate(CLIPS, MEMBERS, *flags, "--combiner max"))


def test_constraints_on_speech(tmp_path):
    found = interactive(
        tmp_path, MEMBERS, [f"{clip_rows()[1][1]}\tOCTOBER"], tmp_path, *SPEECH, "--constraints ordered"
    )
    assert "OCTOBER" in found.best[0].split()


def test_speech_alignment_follows_the_words_in_time():
    found = generate(CLIPS, MEMBERS, *SPEECH, "--gen-subset dev --print-alignment")
    frames = [[int(pair.split("-")[0]) for pair in line.split()] for (line,) in found.alignments.values()]
    assert [len(aligned) for aligned in frames] == [len(tokens.split()) for (tokens,) in found.tokens.values()]
    assert sum(aligned[0] + 50 < aligned[-1] for aligned in frames) > 0.7 * len(frames)


@pytest.mark.parametrize("engine", ["generic", "auto"])
def test_members_of_different_features_widths_and_frame_rates(
    speech_data, stock_speech_members, asr_transformer_member, engine
):
    paths = [stock_speech_members[0], asr_transformer_member, stock_speech_members[2]]
    flags = (*SPEECH, "--max-len-b 10 --print-alignment soft --engine", engine)
    found = generate(speech_data, paths, *flags)
    generate(speech_data, paths[::-1], *flags, "--batch-size 1").assert_equals(found)
    frames = int((speech_data / "test.tsv").read_text().splitlines()[1].split("\t")[2])
    weights = [float(weight) for weight in found.alignments[0][0].split()[0].split(",")]
    assert len(weights) == pytest.approx(frames, abs=1) and sum(weights) == pytest.approx(1, abs=1e-3)
    generate(speech_data, paths, *flags, "--combiner-weights 0,1,0").assert_equals(
        generate(speech_data, paths[1:2], *flags)
    )
