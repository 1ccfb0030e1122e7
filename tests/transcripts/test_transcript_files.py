import json
import subprocess
import sys

import pytest

from fairseq_ensemble import EnsembleError
from fairseq_ensemble.data.tables import read_equivalents
from fairseq_ensemble.transcripts import compare_files
from fairseq_ensemble.transcripts.joining import entries_by_row
from fairseq_ensemble.transcripts.reading import read_transcripts

from helpers import ours

TRUE = {"a-1": "the cat sat", "a-2": "on the mat", "b-1": 'he said "no"', "b-2": "déjà vu"}
OUTPUT = {"a-1": "the cat sang", "a-2": "", "b-1": 'he said "no"', "b-2": "déjà vu (again)"}
BACKWARDS = list(OUTPUT.items())[::-1]
FORMS = {
    "kaldi": [f"{name} {text}" for name, text in BACKWARDS],
    "lines": list(OUTPUT.values()),
    "table": ["Text\tID", *(f"{text}\t{name}" for name, text in BACKWARDS)],
    "csv": ["id,hypothesis", *(f'{name},"{text.replace(chr(34), 2 * chr(34))}"' for name, text in BACKWARDS)],
    "transcribe": [f"my clips/{name}.wav\t{text}" for name, text in BACKWARDS],
    "jsonl": [json.dumps({"id": name, "reference": "x", "text": text}) for name, text in BACKWARDS],
    "nemo": [
        json.dumps({"audio_filepath": f"/{name}.wav", "text": "x", "pred_text": text}) for name, text in BACKWARDS
    ],
    "json list": json.dumps([{"id": name, "text": text} for name, text in BACKWARDS], indent=1).splitlines(),
    "other columns": ["id,text,speaker,score", *(f"{name},{text},Ann Lee,1e-3" for name, text in BACKWARDS)],
    "trn": [f"{text} ({name})" for name, text in BACKWARDS],
    "ctm": [";; a comment"]
    + [
        f"{name} 1 {index}.50 0.25 {word} 0.9"
        for name, text in BACKWARDS
        for index, word in reversed(list(enumerate(text.split() or "@")))
    ],
    "log": ["| loading"]
    + [
        line
        for row, text in reversed(list(enumerate(OUTPUT.values())))
        for line in (f"T-{row}\tx", f"H-{row}\t-1\t_x", f"D-{row}\t-1\t{text}", f"D-{row}\t-2\tsecond best")
    ],
}


def write(path, lines, encoding="utf-8", end="\n"):
    path.write_bytes("".join(line + end for line in lines).encode(encoding))
    return str(path)


@pytest.fixture
def references(tmp_path):
    return write(tmp_path / "text", [f"{name} {text}" for name, text in TRUE.items()])


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
@pytest.mark.parametrize("form", FORMS)
def test_every_format_gives_the_same_texts(references, tmp_path, form, encoding, end):
    file = read_transcripts(write(tmp_path / "output", FORMS[form], encoding, end), known_ids=TRUE)
    found, extra = entries_by_row(read_transcripts(references, True), file)
    assert {row: entry.text for row, entry in found.items()} == dict(enumerate(OUTPUT.values())) and not extra


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (FORMS["kaldi"][1:], "lacks 'b-2'.*--unmatched"),
        ([*FORMS["kaldi"], "c-9 more"], "has 'c-9', which the references lack"),
        ([*FORMS["kaldi"], "a-1 more"], "line 5: the id 'a-1' is repeated from line 4"),
        (FORMS["lines"][1:], "has 3 lines with no ids.*4 utterances"),
        (["x1 a", "x2 b", "x3 c", "so on"], "start with ids or with words"),
        (["x1 a", "x2 b", "x3 c", "x4 d"], "No id matches"),
        ([*FORMS["trn"], "no id"], "line 5: a TRN line"),
        ([*FORMS["ctm"], "a-1 1 soon 1.0 word"], "a CTM line"),
        ([line for line in FORMS["log"] if "-1\t" not in line[:4]], "lacks sentence 1"),
        (FORMS["log"] * 2, "several runs"),
        ([*FORMS["jsonl"], '{"id": "c", "te'], "line 5: the JSON that starts here"),
        (['{"id": "a-1", "words": "x"}'], "there is no text"),
        (["id,text,predicted", "a-1,the cat sat,a hat"], "ambiguous.*'text' or in 'predicted'.*output:predicted"),
        (["id,text,mine", "a-1,the cat sat,a cat sat"], "ambiguous"),
        (["a-1 the cat", "on", "he", "vu"], "start with ids or with words"),
        (["one the cat sat", "two on the mat", "three he said no", "four déjà vu"], "start with ids or with words"),
        (["{ a / b } (a-2)", "{ a / b } { c (b-1)"], "line 2: its braces"),
        ([*FORMS["ctm"], "a-1 1 * * <ALT_BEGIN>"], "no <ALT_END>"),
        (["1", "00:00:01,000 --> 00:00:02,000", "a", "", "2", "00:00:03 --> soon", "b"], "line 6: a cue's times"),
        ([], "holds no transcripts"),
        (["a-1 " + "word " * 20_001], "over the limit"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_with_the_cause(references, tmp_path, lines, message):
    with pytest.raises(EnsembleError, match=message):
        compare_files(references, [references, write(tmp_path / "output", lines)], tmp_path / "report")
    assert not (tmp_path / "report").exists()


def test_a_prefix_settles_the_format(tmp_path):
    path = write(tmp_path / "numbers", ["1843 came", "1844 went"])
    assert [entry.text for entry in read_transcripts(path).entries] == ["came", "went"]
    assert [entry.text for entry in read_transcripts(f"lines:{path}").entries] == ["1843 came", "1844 went"]


def test_speakers_come_from_a_file(references, tmp_path):
    speakers = write(tmp_path / "utt2spk", [f"{name} {name[0]}" for name in reversed(TRUE)])
    assert compare_files(references, references, tmp_path / "report", speakers=speakers).tests[0].speakers == 2
    with pytest.raises(EnsembleError, match="no speaker for 'a-2'"):
        compare_files(references, references, tmp_path / "report", speakers=write(tmp_path / "few", ["a-1 a"]))


def test_columns_of_one_table_are_systems(tmp_path):
    table = write(tmp_path / "all.csv", ["id,Truth,old,new one", "u1,a b,x y,a y"])
    found = compare_files(f"{table}:Truth", [f"{table}:old", f"{table}:new one"], tmp_path / "report")
    assert [(row.system, row.scores["wer"]) for row in found.tests[0].rows[:2]] == [("old", 100), ("new one", 50)]


SEGMENTS = [{"id": 0, "start": 1.0, "end": 2.0, "text": " 1 a"}, {"id": 1, "start": 3, "end": 4, "text": " b & c"}]
RECORDINGS = {
    "a.srt": [
        "My talk",
        "1",
        "00:00:01,000 --> 00:00:02,000",
        "1",
        "<i>a</i>",
        "",
        "2",
        "00:00:03,000 --> 00:00:04,000",
        "{\\an8}b & c",
    ],
    "tight.srt": ["1", "0:00:01.0 --> 0:00:02.0 X1:4", "1 a", "2", "00:00:03,000 --> 00:00:04,000", "b & c"],
    "a.vtt": [
        "WEBVTT",
        "",
        "first",
        "00:01.000 --> 00:02.000 align:start",
        "<v Ann>1 a",
        "",
        "NOTE x",
        "",
        "00:03.000 --> 00:04.000",
        "b <00:03.500>&amp; c",
    ],
    "whisper.json": json.dumps({"text": " 1 a b & c", "segments": SEGMENTS}, indent=1).splitlines(),
    "segments.json": [json.dumps({"segments": SEGMENTS})],
    "chunks.json": [
        json.dumps({"chunks": [{"timestamp": [s["start"], s["end"]], "text": s["text"]} for s in SEGMENTS]})
    ],
}


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")])
@pytest.mark.parametrize("name", RECORDINGS)
def test_a_recordings_own_file_gives_its_words_and_times(tmp_path, name, encoding, end):
    file = write(tmp_path / name, RECORDINGS[name], encoding, end)
    for given in (file, str(tmp_path)):
        (entry,) = read_transcripts(given).entries
        assert (entry.id, entry.text) == (name.partition(".")[0], "1 a b & c")
        assert [(part.start, part.end) for part in entry.timed] == [(1, 2), (3, 4)]


def test_plain_text_beside_subtitles_is_one_recording(tmp_path):
    truth, subtitles = write(tmp_path / "ref.txt", ["1 a", "", "b & d"]), write(tmp_path / "a.srt", RECORDINGS["a.srt"])
    assert compare_files(truth, subtitles, tmp_path / "report").tests[0].rows[0].scores["wer"] == 20


@pytest.mark.parametrize(
    "lines",
    [["okay,OK", "alright,all right"], ["My list", "from;to", '"okay";"OK";', "", "alright;all  right;"],
     ["# ours", "okay\tOK", "alright => all right"]],
)  # fmt: skip
def test_equivalent_spellings(tmp_path, lines):
    listed = write(tmp_path / "same", lines, "utf-16", "\r\n")
    assert read_equivalents(listed) == [["okay", "OK"], ["alright", "all right"]]
    truth, output = write(tmp_path / "ref", ["OK, all right look"]), write(tmp_path / "hyp", ["Okay, alright lookay"])
    assert (
        compare_files(truth, output, tmp_path / "report", equivalents=listed).tests[0].rows[0].edits["substitutions"]
        == 1
    )
    with pytest.raises(EnsembleError, match="line 1: give two or more spellings with commas"):
        read_equivalents(write(tmp_path / "unclear", ["all right alright"]))
    assert read_equivalents(write(tmp_path / "quoted", ['"1,000",1000'])) == [["1,000", "1000"]]


def test_equivalents_that_the_normalizer_drops_are_passed_over(tmp_path):
    listed = write(tmp_path / "same", ["[noise],(noise)", "okay,OK"])
    files = write(tmp_path / "ref", ["OK [noise] then"]), write(tmp_path / "hyp", ["okay then"])
    found = compare_files(*files, tmp_path / "report", equivalents=listed, normalizer="basic")
    assert found.tests[0].rows[0].scores["wer"] == 0


def test_a_column_of_numbers_with_exponents_is_no_text(tmp_path):
    table = write(tmp_path / "output.csv", ["id,text,asr_score", "u1,a b,1e-05", "u2,c d,0.5"])
    assert [entry.text for entry in read_transcripts(table).entries] == ["a b", "c d"]


def test_words_without_times_or_confidences_are_kept(tmp_path):
    """WhisperX gives a number no times."""
    words = [{"word": "in", "start": 0, "end": 1, "confidence": ""}, {"word": "1984"}]
    segments = [{"text": "in 1984", "words": words}, {"text": "we met"}]
    truth, output = write(tmp_path / "ref.txt", ["in 1984 we met"]), write(tmp_path / "a.json", [json.dumps(segments)])
    found = compare_files(truth, [output, write(tmp_path / "b.txt", ["in 1984 we sat"])], tmp_path / "report")
    assert [row.scores["wer"] for row in found.tests[0].rows[:2]] == [0, 25]


def test_a_folder_whose_files_all_lack_a_text_is_refused(tmp_path):
    for name in ("a.json", "a.txt"):
        write(tmp_path / name, ['{"seconds": 3}'])
    with pytest.raises(EnsembleError, match="there is no text"):
        read_transcripts(str(tmp_path))


@pytest.mark.parametrize(("rule", "utterances", "wer"), [("empty", 4, 100 * 6 / 11), ("skip", 3, 100 * 4 / 9)])
def test_missing_ids_on_request(references, tmp_path, rule, utterances, wer):
    short = write(tmp_path / "short", FORMS["kaldi"][1:])
    found = compare_files(references, [references, short], tmp_path / "report", unmatched=rule)
    assert found.tests[0].utterances == utterances and found.tests[0].row("short").scores["wer"] == pytest.approx(wer)
    assert "lacks 'b-2'" in found.notes[0]


def test_the_command_imports_neither_torch_nor_fairseq(references, tmp_path):
    program = (
        "import sys; from fairseq_ensemble.cli.main import main; main(); print({'torch', 'fairseq'} & {*sys.modules})"
    )
    flags = ["--references", references, "--hypotheses", references, write(tmp_path / "b.trn", FORMS["trn"])]
    command = [sys.executable, "-c", program, "compare", *flags, "--normalizer", "basic"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert printed.endswith("report.html\nset()\n")


def test_flags_for_members_are_refused(references, capsys):
    with pytest.raises(AssertionError):
        ours("compare --beam 3 --references", references, "--hypotheses", references, references)
    assert "--beam is for comparing members" in capsys.readouterr().err
