import csv
import errno
from pathlib import Path
from unittest import mock

import pytest
import sentencepiece
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from fairseq_ensemble import EnsembleError
from fairseq_ensemble.cli.main import main
from fairseq_ensemble.data import raw_corpora
from fairseq_ensemble.data.folder import DataFolder
from fairseq_ensemble.data.raw_corpora import read_table_corpus
from fairseq_ensemble.data.tables import read_table

from helpers import clip_rows, ours, write_table

ROWS = clip_rows()
CLIP = ROWS[0][1]


@pytest.fixture
def table(tmp_path):
    rows = [(audio, text, f"speaker{index % 10}") for index, (_, audio, text) in enumerate(ROWS)]
    return write_table(tmp_path / "table.tsv", ("path", "sentence", "speaker"), *rows)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lengths.jsonl"}


def test_a_table_is_split_by_speaker(table, tmp_path):
    ours("prepare table", table, tmp_path / "data")
    folder = DataFolder(tmp_path / "data")
    subsets = [folder.utterances(name) for name in ("train", "dev", "test")]
    assert [len({u.speaker for u in rows}) for rows in subsets] == [8, 1, 1]
    assert sorted(u.text for rows in subsets for u in rows) == sorted(text for *_, text in ROWS)
    assert folder.vocabulary().decode(folder.vocabulary().encode("ONE TWO").tolist()) == "ONE TWO"


@pytest.mark.parametrize(("given", "count"), [("speaker3, speaker7", 2), ("4", 4)])
def test_the_test_speakers_can_be_chosen(table, given, count):
    speakers = {name: {u.speaker for u in rows} for name, rows in read_table_corpus(table, given).subsets.items()}
    assert len(speakers["test"]) == count and sum(map(len, speakers.values())) == 10
    assert given.isdecimal() or speakers["test"] == {"speaker3", "speaker7"}


@pytest.mark.parametrize(("given", "cause"), [("speaker33", "nearest is 'speaker3'"), ("10", "leave one")])
def test_impossible_test_speakers_are_refused(table, tmp_path, capsys, given, cause):
    assert main(["prepare", "table", str(table), str(tmp_path / "data"), "--test-speakers", given]) == 1
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    "content",
    [
        f'audio,text,split\n{CLIP},"Oui, ""déjà""; bon",train\n',
        f'Recordings;;\r\n"Split";"File name";"Transcript";\r\nTrain;{CLIP};"Oui, ""déjà"";\nbon";\r\n;;;\r\n',
        f'text, audio, subset\n"Oui, ""déjà""; bon", {CLIP}, train',
        f'audio,text,split,"Notes, if any"\n{CLIP},"Oui, ""déjà""; bon",train,\n',
        f'audio\ttext\tsubset\n{CLIP}\tOui, "déjà"; bon\ttrain\n',
        f'audio\ttext\tsubset\r\n{CLIP}\t"Oui, ""déjà""; bon"\ttrain\r\n',
    ],
)
def test_commas_semicolons_and_quotes(tmp_path, content):
    (tmp_path / "table.csv").write_text(content, newline="")
    assert [u.text for u in read_table_corpus(tmp_path / "table.csv").subsets["train"]] == ['Oui, "déjà"; bon']


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"audio,text\n{CLIP},one, two\n", "line 2: 3 fields.*quotes"),
        (f'audio,text\n{CLIP},"one\n{CLIP},two\n', "line 2: .*quotes"),
        (
            f'audio,text\n{CLIP},"one\nb.wav,two\nc.wav,three"\n',
            "line 2: a quote opens here and takes in the row of b.wav",
        ),
        (
            f"audio,text,split\n{CLIP},one,train\n{ROWS[1][1]},two,tset\n",
            "line 3: .*'tset', which looks like a slip for 'test'",
        ),
        (f"audio,text,split\n{CLIP},one,trainn\n", "slip for 'train'"),
        (f"audio,words\n{CLIP},one\n", "no transcript column"),
        (f"audio,text\n{CLIP},one\n{CLIP},two\n", "line 3: the id .* is already used"),
        (f"audio,text,split\n{CLIP},one,../x\n", "plain name"),
    ],
)
def test_faults_in_a_table_are_named(tmp_path, content, message):
    (tmp_path / "table.csv").write_text(content)
    with pytest.raises(EnsembleError, match=message):
        read_table_corpus(tmp_path / "table.csv")


def test_librispeech_with_a_given_model(tmp_path):
    for subset, rows in (("train-x", ROWS[:4]), ("test-x", ROWS[4:6])):
        chapter = tmp_path / "LibriSpeech" / subset / "19" / "198"
        chapter.mkdir(parents=True)
        for index, (_, audio, _) in enumerate(rows):
            soundfile.write(chapter / f"19-198-{index}.flac", *soundfile.read(audio))
        (chapter / "19-198.trans.txt").write_text("".join(f"19-198-{i} {row[2]}\n" for i, row in enumerate(rows)))
    # Its special tokens are SentencePiece's defaults, which are not fairseq's.
    texts, prefix = iter(row[2] for row in ROWS), str(tmp_path / "given")
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=texts, model_prefix=prefix, vocab_size=40, minloglevel=2)
    ours("prepare librispeech", tmp_path, tmp_path / "data", f"--subsets test-x --sentencepiece-model {prefix}.model")
    folder = DataFolder(tmp_path / "data")
    utterances, vocabulary = folder.utterances("test-x"), folder.vocabulary()
    assert [(u.id, u.speaker, u.text) for u in utterances] == [(f"19-198-{i}", "19", ROWS[4 + i][2]) for i in (0, 1)]
    assert len(vocabulary.symbols) == 41 and vocabulary.decode(vocabulary.encode(ROWS[0][2]).tolist()) == ROWS[0][2]
    assert not (tmp_path / "data" / "train-x.tsv").exists()


def test_the_real_librispeech(real_data, tmp_path):
    ours("prepare librispeech", real_data / "librispeech", tmp_path)
    assert [len(DataFolder(tmp_path).utterances(name)) for name in ("train-clean-5", "test-clean")] == [60, 93]


def test_a_stopped_run_resumes(table, tmp_path):
    ours("prepare table", table, tmp_path / "whole")
    measure, calls = raw_corpora.measure_frames, []

    def stopping_once(location):
        calls.append(location)
        if len(calls) == 21:
            raise KeyboardInterrupt
        return measure(location)

    with mock.patch.multiple(raw_corpora, _FILES_PER_NOTE=10, measure_frames=stopping_once):
        assert main(["prepare", "table", str(table), str(tmp_path / "data"), "--jobs", "1"]) == 130
        assert contents(tmp_path / "data") == {}
        before = len(calls)
        ours("prepare table", table, tmp_path / "data")
    assert len(calls) - before == 10 and contents(tmp_path / "data") == contents(tmp_path / "whole")


def test_a_full_disk_leaves_the_earlier_folder_whole(table, tmp_path, capsys):
    ours("prepare table", table, tmp_path / "data")
    earlier, write = contents(tmp_path / "data"), Path.write_bytes

    def filling_up(path, content):
        write(path, content[:5] if "config" in path.name else content)
        if "config" in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")

    with mock.patch.object(Path, "write_bytes", filling_up):
        assert main(["prepare", "table", str(table), str(tmp_path / "data"), "--vocab-type", "word"]) == 1
    assert "config.yaml: No space left" in capsys.readouterr().err and contents(tmp_path / "data") == earlier


CELLS = st.lists(st.text("ab é中,;\"'", min_size=1, max_size=8).map(str.strip).filter(bool), min_size=1, max_size=5)


@given(CELLS, st.sampled_from("\t,;"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_a_table_as_a_spreadsheet_saves_it_gives_its_cells(tmp_path_factory, texts, delimiter, encoding):
    path, rows = tmp_path_factory.getbasetemp() / "saved.csv", [(f"{i}.wav", text) for i, text in enumerate(texts)]
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("Audio", "Text"), *rows])
    assert [(row["audio"], row["text"]) for _, row in read_table(path, ["audio"], "\t,;")] == rows


@pytest.mark.parametrize("texts", [['"Yes."', "no"], ['"Yes, sir."', "no, sir"], ['"Well', 'no"'], ['"a" or "b"']])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_typed_quotes_between_tabs_stay(tmp_path, texts, ending):
    (tmp_path / "a.tsv").write_bytes(ending.join(["audio\ttext", *(f"a.wav\t{text}" for text in texts)]).encode())
    assert [row["text"] for _, row in read_table(tmp_path / "a.tsv", ["audio"])] == texts


def test_a_weak_split_is_remarked_and_an_earlier_manifest_is_removed(table, tmp_path, caplog):
    ours("prepare table", table, tmp_path / "data")
    assert not caplog.records
    handwritten = write_table(tmp_path / "data" / "mine.tsv", ("audio",), (CLIP,))
    rows = [(audio, text, "ann", split) for (_, audio, text), split in zip(ROWS, ("train", "test2"), strict=False)]
    ours("prepare table", write_table(table, ("audio", "text", "speaker", "split"), *rows), tmp_path / "data")
    assert "no dev subset" in caplog.text and "test2 shares 1 of its speakers with training, such as ann" in caplog.text
    names = sorted(path.name for path in handwritten.parent.glob("*.tsv*"))
    assert names == ["mine.tsv", "test2.tsv", "train.tsv"]


def test_a_name_that_a_manifest_cannot_hold_is_refused(tmp_path, capsys):
    (tmp_path / "a\tb.ogg").symlink_to(CLIP)
    (tmp_path / "table.csv").write_text("audio,text,split\na\tb.ogg,one,train\n")
    assert main(["prepare", "table", str(tmp_path / "table.csv"), str(tmp_path / "data")]) == 1
    assert "line 2: a manifest cannot hold the name 'a\\tb.ogg'" in capsys.readouterr().err


def test_a_damaged_journal_is_passed_over(table, tmp_path):
    (journal := tmp_path / "lengths.jsonl").write_bytes(b"\xff\xfe\x80 what a crash left")
    raw = read_table_corpus(table)
    raw.measure(journal)
    assert all(utterance.frames for utterance in raw.subsets["train"])
