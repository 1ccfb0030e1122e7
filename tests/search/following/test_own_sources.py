"""`DATA=a:b`: a source for each text member."""

import pytest
import torch

from fairseq_ensemble import Ensemble, EnsembleError

from helpers import TRANSLATION, fairseq, generate, interactive, ours

SHIFT = str.maketrans("abcdefghijklmn", "opqrstuvwxyzäö")


@pytest.fixture(scope="module")
def shifted(text_data, text_members, tmp_path_factory):
    """The same data in another source language, whose dictionary has the same order. So the twin member reads it."""
    folder = tmp_path_factory.mktemp("shifted")
    (folder / "dict.txt").write_text(
        "".join(line if "madeup" in line else line.translate(SHIFT) for line in (text_data / "dict.src.txt").open())
    )
    for subset, lines in (("test", 21), ("valid", 59)):
        for language, other, table in (("alt", "src", SHIFT), ("tgt", "tgt", {})):
            kept = (text_data.parent / f"{subset}.{other}").read_text().splitlines(keepends=True)[:lines]
            (folder / f"{subset}.{language}").write_text("".join(kept).translate(table))
    dictionaries = ("--srcdict", folder / "dict.txt", "--tgtdict", text_data / "dict.tgt.txt")
    splits = ("--testpref", folder / "test", "--validpref", folder / "valid")
    fairseq("preprocess", "-s alt -t tgt --destdir", folder / "data", *splits, *dictionaries)
    return folder / "data"


def test_each_member_reads_its_own_folder_by_every_way_in(text_data, text_members, shifted, tmp_path):
    paths, data = [text_members["post_norm"], text_members["post_norm_twin"]], f"{text_data}:{shifted}"
    expected = generate(text_data, paths, *TRANSLATION, "--scoring wer")
    joined = generate([data], paths, *TRANSLATION, "--scoring wer")
    joined.assert_equals(expected)
    assert joined.summary == expected.summary
    ensemble = Ensemble.load(paths, [text_data, shifted])
    assert ensemble.decode("test") == Ensemble.load(paths, text_data).decode("test")
    text = Ensemble.load(paths, text_data).translate("a b e")[0].text
    assert ensemble.translate([("a b e", "o p s")])[0].text == text
    assert interactive([data], paths, ["a b e\to p s"], tmp_path, *TRANSLATION).best == [text]
    (tmp_path / "in").write_text("a b e\to p s\n\n")
    assert ours("translate --data", [data], "--path", [f"{paths[0]}:{paths[1]}"], tmp_path / "in") == f"{text}\n\n"


def test_what_cannot_be_joined_is_refused(text_data, text_members, shifted):
    paths = [text_members["post_norm"], text_members["lstm"]]
    ensemble = Ensemble.load(paths, [text_data, shifted])
    with pytest.raises(EnsembleError, match=r"joined line by line, but 'valid' has 60 in .*, 59 in"):
        ensemble.decode("valid")
    with pytest.raises(EnsembleError, match="Sentence 1 has 1 parts"):
        ensemble.translate("a b")
    with pytest.raises(EnsembleError, match="DATA names 2 folders, for 3 members"):
        Ensemble.load([*paths, paths[0]], [text_data, shifted])


def test_a_fairseq_member_and_a_pretrained_one_decode_together(text_data, text_members, tiny, tmp_path):
    (tmp_path / "test.en").write_text("Some text.\n" * 21)
    paths, data = [text_members["post_norm"], tiny("bart")], [text_data, tmp_path]
    flags = {"source_lang": "src:en", "combiner": "geometric", "beam": 1}
    alone = Ensemble.load(paths[0], text_data, beam=1).decode("test")
    assert Ensemble.load(paths, data, combiner_weights=[1, 1e-9], **flags).decode("test") == alone
    ensemble = Ensemble.load(paths, data, **flags)
    first, second = ensemble.profiles([("a b", "Some text."), ("a b", "Other words")], ["A B"] * 2)
    assert torch.allclose(first[0], second[0], atol=1e-5) and not torch.allclose(first[1], second[1], atol=1e-2)
