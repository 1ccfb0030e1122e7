"""`average` must give what stock fairseq gives, through every search flag."""

import itertools
import shutil

import pytest
import soundfile
import torch
from scipy.signal import resample_poly

from fairseq_ensemble import Ensemble
from fairseq_ensemble.data.checkpoints import read_checkpoint

from cmudict_data import SOURCE, TARGET, read_pronunciations, write_corpus
from helpers import (
    SPEECH,
    TEXT_ARCHITECTURES,
    TRANSLATION,
    clip_rows,
    fairseq,
    generate,
    interactive,
    train,
    write_table,
)

SEARCHES = [
    "--beam 1",
    "--beam 5 --nbest 5",
    "--beam 3 --nbest 2 --lenpen 0.5 --unkpen 1 --min-len 4 --temperature 1.7",
    "--beam 3 --unnormalized --max-len-a 0.5 --max-len-b 1",
    "--beam 3 --nbest 3 --sampling --sampling-topp 0.9 --seed 3",
    "--beam 4 --nbest 4 --diverse-beam-groups 2",
    "--prefix-size 2 --no-repeat-ngram-size 2",
    "--match-source-len",
    "--score-reference",
]


@pytest.fixture(scope="module")
def language_model(text_data):
    data = text_data.parent / "lm-data"
    texts = ("--trainpref", text_data.parent / "train.tgt", "--validpref", text_data.parent / "valid.tgt")
    fairseq("preprocess", "--only-source --srcdict", text_data / "dict.tgt.txt", *texts, "--destdir", data)
    shape = "--decoder-layers 1 --decoder-embed-dim 16 --decoder-input-dim 16 --decoder-output-dim 16"
    flags = "--task language_modeling --arch transformer_lm --sample-break-mode eos --batch-size 32"
    return train(data, text_data.parent / "lm", 10, flags, shape, "--decoder-ffn-embed-dim 16")


@pytest.mark.parametrize("search", SEARCHES)
def test_mixed_architectures(text_data, text_members, search):
    paths = text_members.values()
    # Stock's scorer shares fconv's beam setting with the search, and cannot take another.
    flags = f"{search} --batch-size 8" + " --beam 1" * ("reference" in search)
    stock = generate(text_data, paths, flags)
    generate(text_data, paths, *TRANSLATION, flags).assert_equals(stock)
    if search in SEARCHES[:4]:  # for the other flags both engines use fairseq's loop
        generate(text_data, paths, *TRANSLATION, flags, "--engine generic").assert_equals(stock)


@pytest.mark.parametrize(
    "flags", ["--print-alignment", "--print-alignment soft", "--print-alignment --score-reference"]
)
def test_alignments(text_data, text_members, flags):
    paths = [text_members[name] for name in ("post_norm", "post_norm_twin", "lstm")]
    # In a batch, stock shifts an LSTM's attention by the padding.
    stock, found = generate(text_data, paths, flags, "--batch-size 1"), generate(text_data, paths, *TRANSLATION, flags)
    for sentence, (expected,) in stock.alignments.items():
        if "soft" in flags:
            ours, other = (
                list(map(float, text.replace(",", " ").split())) for text in (*found.alignments[sentence], expected)
            )
            assert ours == pytest.approx(other, abs=1e-4)
        else:
            assert found.alignments[sentence] == [expected]
    assert len(stock.alignments) == 21


def test_constraints(text_data, text_members, tmp_path):
    lines, flags = ["a b c d\tN", "f g h\tK L"], "--constraints ordered --beam 6 --max-len-b 12"
    stock = interactive(text_data, text_members.values(), lines, tmp_path, flags)
    interactive(text_data, text_members.values(), lines, tmp_path, flags, *TRANSLATION).assert_equals(stock)
    assert "K L" in stock.best[1]


def test_language_model_fusion(text_data, text_members, language_model, tmp_path):
    paths, flags = [text_members["pre_norm"], text_members["lstm"]], ("--lm-path", language_model, "--lm-weight 0.4")
    found = generate(text_data, paths, *TRANSLATION, *flags)
    sources = (text_data.parent / "test.src").read_text().splitlines()
    interactive(text_data, paths, sources, tmp_path, *TRANSLATION, *flags).assert_equals(found)
    assert found.scores != generate(text_data, paths, *TRANSLATION).scores

    for file in text_data.iterdir():  # stock needs a dict.txt beside the data
        (tmp_path / file.name).symlink_to(file)
    (tmp_path / "dict.txt").symlink_to(text_data / "dict.tgt.txt")
    found.assert_equals(generate(tmp_path, paths, *flags))


def test_weights_one_and_zero_give_the_first_member(text_data, text_members, caplog):
    paths = [text_members["lstm"], text_members["pre_norm"]]
    with caplog.at_level("INFO"):
        found = generate(text_data, paths, *TRANSLATION, "--combiner-weights 1,0")
    found.assert_equals(generate(text_data, paths[:1]))
    assert f"not run: {paths[1]}" in caplog.text and "combiner: average (weights 1,0)" in caplog.text
    generate(text_data, paths, *TRANSLATION, "--combiner-weights 2,2").assert_equals(generate(text_data, paths))


@pytest.mark.parametrize("search", ["--beam 1", "--beam 4 --nbest 4", "--score-reference"])
def test_stock_speech_members_in_any_batch(speech_data, stock_speech_members, search):
    flags = f"{search} --max-len-b 12"
    stock = generate(speech_data, stock_speech_members, "--task speech_to_text --batch-size 1", flags)
    for engine in ("generic", "stacked"):
        generate(speech_data, stock_speech_members, *SPEECH, flags, "--engine", engine).assert_equals(stock)


def test_cmudict(real_data, tmp_path):
    pronunciations = read_pronunciations(real_data / "cmudict" / "cmudict.dict.gz")
    write_corpus(dict(itertools.islice(pronunciations.items(), 0, None, 40)), tmp_path)
    splits = [item for split in ("train", "valid", "test") for item in (f"--{split}pref", tmp_path / split)]
    fairseq("preprocess", "-s", SOURCE, "-t", TARGET, "--destdir", tmp_path, *splits)
    names = ("post_norm", "lstm", "fconv")
    paths = [train(tmp_path, tmp_path / name, 60, "--batch-size 32", TEXT_ARCHITECTURES[name]) for name in names]
    flags = "--max-len-b 30 --nbest 3"
    generate(tmp_path, paths, *TRANSLATION, flags).assert_equals(generate(tmp_path, paths, flags))


def test_a_checkpoint_from_an_older_fairseq(real_data):
    folder = real_data / "old-checkpoint"
    paths, flags = [folder / "checkpoint_best.pt"], "--beam 2 --max-len-b 15 --batch-size 4"
    stock = generate(folder / "data-bin", paths, flags, "--distributed-world-size 1000")
    generate(folder / "data-bin", paths, flags, *TRANSLATION, "--num-shards 1000").assert_equals(stock)


def test_a_stock_member_of_8_khz_audio_is_fed_8_khz(speech_data, stock_speech_members, tmp_path):
    for name in ("dict.txt", "sentencepiece.model", "config.yaml"):
        shutil.copy(speech_data / name, tmp_path)
    rows = []
    for name, audio, text in clip_rows()[:3]:
        samples = resample_poly(soundfile.read(audio)[0], 1, 2)
        soundfile.write(tmp_path / f"{name}.wav", samples, 8000)
        rows.append((name, tmp_path / f"{name}.wav", len(samples) // 80, text))
    for subset in ("train", "test"):
        write_table(tmp_path / f"{subset}.tsv", ("id", "audio", "n_frames", "tgt_text"), *rows)
    stock = generate(tmp_path, stock_speech_members[:1], "--task speech_to_text --batch-size 1 --max-len-b 5")
    generate(tmp_path, stock_speech_members[:1], *SPEECH, "--max-len-b 5").assert_equals(stock)


def test_a_language_model_whose_dictionary_is_gone_is_remarked(
    text_data, text_members, language_model, tmp_path, caplog
):
    state = read_checkpoint(language_model)
    state["cfg"]["task"]["data"] = str(tmp_path)
    torch.save(state, tmp_path / "lm.pt")
    Ensemble.load(text_members["lstm"], text_data, lm_path=tmp_path / "lm.pt", lm_weight=0.1)
    assert "Cannot check that the language model" in caplog.text
