import json
import subprocess
import sys

import pytest

from fairseq_ensemble import EnsembleError
from fairseq_ensemble.transcripts import compare_files
from fairseq_ensemble.transcripts.joining import as_references, texts_by_row
from fairseq_ensemble.transcripts.reading import read_transcripts

from helpers import ours

TRUE = {"a-1": "the cat sat", "a-2": "on the mat", "b-1": 'he said "no"', "b-2": "déjà vu"}
SAID = {"a-1": "the cat sang", "a-2": "", "b-1": 'he said "no"', "b-2": "déjà vu (again)"}
BACKWARDS = list(SAID.items())[::-1]
FORMS = {
    "kaldi": [f"{name} {text}" for name, text in BACKWARDS],
    "lines": list(SAID.values()),
    "table": ["Text\tID", *(f"{text}\t{name}" for name, text in BACKWARDS)],
    "csv": ["id,hypothesis", *(f'{name},"{text.replace(chr(34), 2 * chr(34))}"' for name, text in BACKWARDS)],
    "transcribe": [f"my clips/{name}.wav\t{text}" for name, text in BACKWARDS],
    "jsonl": [json.dumps({"id": name, "reference": "x", "text": text}) for name, text in BACKWARDS],
    "nemo": [
        json.dumps({"audio_filepath": f"/{name}.wav", "text": "x", "pred_text": text}) for name, text in BACKWARDS
    ],
    "trn": [f"{text} ({name})" for name, text in BACKWARDS],
    "ctm": [";; a comment"]
    + [
        f"{name} 1 {place}.50 0.25 {word} 0.9"
        for name, text in BACKWARDS
        for place, word in reversed(list(enumerate(text.split() or "@")))
    ],
    "log": ["| loading"]
    + [
        line
        for row, text in reversed(list(enumerate(SAID.values())))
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
    assert texts_by_row(read_transcripts(references, True), file) == (dict(enumerate(SAID.values())), [])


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
        ([*FORMS["jsonl"], '{"id": "c", "te'], "line 5: each line of JSON"),
        (['{"id": "a-1", "words": "x"}'], "there is no text"),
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
    assert as_references(read_transcripts(references, True), speakers).speakers == list("aabb")
    with pytest.raises(EnsembleError, match="no speaker for 'a-2'"):
        as_references(read_transcripts(references, True), write(tmp_path / "few", ["a-1 a"]))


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
