import contextlib
import re
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.data.folder import DataFolder
from fairseq_ensemble.data.manifest import read_manifest
from fairseq_ensemble.data.sentences import Sentence, SentenceDataset
from fairseq_ensemble.data.vocabulary import Vocabulary, join_subwords, read_symbols
from fairseq_ensemble.members.checkpoints.fairseq_data import stock_transform

from helpers import MEMBERS, SPEECH, clip_rows, generate, write_table

_, CLIP, _ = clip_rows()[1]
TEXT = '"Déjà" vu, 你好'
CLEAN = f"id\taudio\ttgt_text\na\t{CLIP}\t{TEXT}\nb\t{CLIP}\tTWO\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", "\n\n\t\t\n").encode(),
        CLEAN.replace("\n", "\t\t\n").encode(),
        CLEAN.rstrip().encode(),
        CLEAN.replace("vu, ", "vu,\xa0").encode(),
        re.sub(r"[^\t\n]+", lambda cell: '"' + cell[0].replace('"', '""') + '"', CLEAN).encode(),
        f"My recordings\n\n{CLEAN}".encode(),
        f"Note\tTGT_TEXT\tAudio\tID\nx\t{TEXT}\t{CLIP}\ta\n\tTWO\t{CLIP}\tb\n".encode(),
    ],
)
def test_as_editors_and_spreadsheets_save_it(tmp_path, content):
    (tmp_path / "test.tsv").write_bytes(content)
    assert [(u.id, u.audio, u.text) for u in read_manifest(tmp_path / "test.tsv")] == [
        ("a", str(CLIP), TEXT),
        ("b", str(CLIP), "TWO"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("\nb", "\na").encode(), "line 3: the id 'a' is already used at .*line 2"),
        (CLEAN.replace("\tTWO", "").encode(), "line 3: 2 fields, but the header has 3"),
        (CLEAN.replace("TWO", "T\tWO").encode(), "line 3: 4 fields"),
        (CLEAN.replace(".ogg\tTWO", ".wav\tTWO").encode(), "line 3: there is no file"),
        (bytes(range(256)), "is not a text file"),
        (b"id\taudio\n", "no rows"),
        (b"", "no header"),
    ],
)
def test_faults_are_named_with_their_line(tmp_path, content, message):
    (tmp_path / "test.tsv").write_bytes(content)
    with pytest.raises(EnsembleError, match=message):
        read_manifest(tmp_path / "test.tsv")


@given(st.lists(st.sampled_from(["id", "audio", "n_frames", "\t", "\n", "\r", "\0", '"', "-1", "x" * 300, str(CLIP)])))
def test_any_text_is_read_or_refused(tmp_path_factory, fragments):
    path = tmp_path_factory.getbasetemp() / "fuzzed.tsv"
    path.write_text("id\taudio\n" + "".join(fragments))
    with contextlib.suppress(EnsembleError):
        assert all(utterance.frames > 0 for utterance in read_manifest(path))


@pytest.mark.parametrize("audio_root", ["", "sound", "/where/it/used/to/be"])
def test_relative_paths_survive_a_move(tmp_path, audio_root):
    (tmp_path / "sound").mkdir()
    shutil.copy(CLIP, tmp_path / "sound" / "a.ogg")
    (tmp_path / "config.yaml").write_text(f"audio_root: '{audio_root}'")
    write_table(tmp_path / "test.tsv", ("id", "audio"), ("a", "a.ogg" if audio_root == "sound" else "sound/a.ogg"))
    assert DataFolder(tmp_path).utterances("test")[0].audio == str(tmp_path / "sound" / "a.ogg")


@pytest.mark.parametrize("flags", ["", "--post-process sentencepiece"])
def test_words_are_scored_as_typed(tmp_path, flags):
    words = Ensemble.load(MEMBERS).transcribe(CLIP)[0].text.split()
    write_table(tmp_path / "test.tsv", ("audio", "tgt_text"), (CLIP, " ".join([words[0], "zèbre", *words[2:-1]])))
    assert (
        f"WER: {200 / (len(words) - 1):.2f} CER: "
        in generate(tmp_path, MEMBERS, *SPEECH, "--scoring wer", flags).summary
    )


def test_missing_and_empty_references_get_no_score(tmp_path):
    write_table(tmp_path / "test.tsv", ("id", "audio"), ("a", CLIP))
    found = generate(tmp_path, MEMBERS[:1], *SPEECH, "--scoring wer")
    assert found.best[0] and not found.summary
    write_table(tmp_path / "test.tsv", ("id", "audio", "tgt_text"), ("a", CLIP, ""))
    assert "WER: undefined" in generate(tmp_path, MEMBERS[:1], *SPEECH, "--scoring wer").summary


@pytest.mark.parametrize("limit", ["--max-source-positions 100", "--max-tokens 100"])
def test_a_long_row_is_named_by_its_true_length(tmp_path, limit):
    write_table(tmp_path / "test.tsv", ("id", "audio", "n_frames"), ("long one", CLIP, 5))
    with pytest.raises(EnsembleError, match=r"line 2: 'long one' has \d{3} frames"):
        generate(tmp_path, MEMBERS[:1], *SPEECH, limit)


@pytest.mark.parametrize(
    "transforms",
    [
        "transforms: {'*': [global_cmvn, utterance_cmvn], _train: [specaugment]}",
        "feature_transforms: {_eval: [global_cmvn, utterance_cmvn], '*': []}",
        "transforms: {test: [global_cmvn]}\nfeature_transforms: {'*': [utterance_cmvn]}",
    ],
)
def test_stock_transforms_as_either_fairseq_writes_them(tmp_path, transforms):
    np.savez(tmp_path / "stats.npz", mean=[0.0], std=[2.0])
    settings = "global_cmvn: {stats_npz_path: /moved/stats.npz}\nutterance_cmvn: {norm_vars: false}"
    (tmp_path / "config.yaml").write_text(f"{transforms}\n{settings}")
    assert stock_transform(DataFolder(tmp_path), "test")(np.array([[2.0], [6.0]])).tolist() == [[-1], [1]]


@pytest.mark.parametrize(
    ("config", "message"),
    [("transforms: {'*': [cmvn]}", "'cmvn'. fairseq has"), ("waveform_transforms: {'*': [noiseaugment]}", "waveform")],
)
def test_transforms_that_cannot_be_applied_are_refused(tmp_path, config, message):
    (tmp_path / "config.yaml").write_text(config)
    with pytest.raises(EnsembleError, match=message):
        stock_transform(DataFolder(tmp_path), "test")


@pytest.mark.parametrize(
    ("config", "dictionary", "message"),
    [
        ("fairseq_ensemble_format: 3", "a 1", "format version 3"),
        ("fairseq_ensemble_format: '1'", "a 1", "plain whole number"),
        ("bpe_tokenizer: {bpe: SentencePiece}", "a 1", "Choose from: .*sentencepiece"),
        ("bpe_tokenizer: {sentencepiece_model: a.model}", "a 1", "bpe is None"),
        ("", "\n", "is empty"),
    ],
)
def test_faults_in_a_folder_are_named(tmp_path, config, dictionary, message):
    (tmp_path / "config.yaml").write_text(config)
    (tmp_path / "dict.txt").write_text(dictionary)
    with pytest.raises(EnsembleError, match=message):
        DataFolder(tmp_path).vocabulary()


@pytest.mark.parametrize(("max_tokens", "max_sentences"), [(40, None), (300, None), (None, 3), (120, 5), (None, None)])
def test_batches_are_those_that_fairseq_would_cut(max_tokens, max_sentences):
    data_utils = pytest.importorskip("fairseq.data.data_utils", reason="fairseq is not installed")
    sizes = np.random.default_rng(0).integers(0, 41, 200)
    dataset = SentenceDataset([Sentence(str(row), "") for row in range(len(sizes))], sizes, encode=None)
    for rows in (dataset.ordered_indices(), np.arange(len(sizes))):
        expected = data_utils.batch_by_size(rows, dataset.num_tokens, None, max_tokens, max_sentences)
        assert list(map(list, dataset.batch_by_size(rows, max_tokens, max_sentences))) == list(map(list, expected))


@pytest.mark.parametrize("scheme", ["sentencepiece", "wordpiece", "letter", "_EOW", "subword_nmt", "@@", "silence"])
def test_subwords_are_joined_as_fairseq_joins_them(scheme):
    data_utils = pytest.importorskip("fairseq.data.data_utils", reason="fairseq is not installed")
    for text in ("", "▁a b ▁c", "_a b _c", "a b | c |", "a b_EOW c_EOW", "a@@ b c@@", "<SIL> a <SIL> b"):
        assert join_subwords(text, scheme) == data_utils.post_process(text, scheme)


def test_a_dictionary_file_is_read_as_fairseq_reads_it(tmp_path):
    data = pytest.importorskip("fairseq.data", reason="fairseq is not installed")
    (tmp_path / "dict.txt").write_text("a 9\nb c 3\n7 -1\na 2 #fairseq:overwrite\n<unk> 1 #fairseq:overwrite\nd 0 \n")
    stock, vocabulary = (
        data.Dictionary.load(str(tmp_path / "dict.txt")),
        Vocabulary(read_symbols(tmp_path / "dict.txt")),
    )
    assert vocabulary.symbols == stock.symbols
    assert vocabulary.encode("a d z 7").tolist() == stock.encode_line("a d z 7", add_if_not_exist=False).tolist()
    assert vocabulary.decode(range(12)) == stock.string(range(12))
