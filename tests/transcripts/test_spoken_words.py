"""One reader gives a transcript's spoken words, whatever its format and layout."""

import docx
import pytest
from docx.oxml import parse_xml
from hypothesis import given
from hypothesis import strategies as st

from fairseq_ensemble import EnsembleError
from fairseq_ensemble.engine.results import Result, Word, text_of
from fairseq_ensemble.options import SubtitleOptions
from fairseq_ensemble.recordings.formats import FORMATS, Transcript
from fairseq_ensemble.transcripts import compare_files
from fairseq_ensemble.transcripts.joining import join_single_recording
from fairseq_ensemble.transcripts.one_recording import spoken_text
from fairseq_ensemble.transcripts.reading import read_transcripts

TURNS = [
    ("Prof. Amsel", "Is the kiln hot?"),
    ("Zoë", "Yes, since 10:30."),
    ("Prof. Amsel", "Good"),
    ("Zoë", "It\u2019s lit."),
]
SPOKEN = " ".join(text for _, text in TURNS).split()
LAYOUTS = [
    "{name}: {text}\n",
    "{name}: {text}. ",
    "**{name}:** {text}\n\n",
    ">> {name}: {text}\n",
    "{name} \u2013 {text}\n",
    "{name}:\n{text}\n",
    "[{name}] {text}\n",
    "{name}\t{text}\n",
    "00:0{n}\t{name}\t{text}\n",
    "00:00:0{n} {name}: {text}\n",
    "[00:00:0{n}] {name}: {text}\n",
    "{name}  0:0{n}\n{text}\n\n",
    "{name} (00:0{n}):\n{text}\n\n",
    "00:00:0{n} Speaker {n}\n{text}\n",
    "0:0{n} {text}\n",
    "0:0{n}\n{text}\n",
    "[00:0{n}.000 --> 00:0{n}.900]  {text}\n",
    "0:00:0{n}.000,0:00:0{n}.900\n{text}\n\n",
    "{role}. {text}\n",
    " {n}   {role}    {text}\n",
    "{n}\n00:00:0{n},000 --> 00:00:0{n},900\n{name}: {text}\n\n",
]


def words_by_each_reader(path, holds_references=True):
    """As `align` reads it, and as `compare` does beside subtitles, alone and in a folder."""
    (cue := path.parent.parent / "other.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\na\n")
    files = [read_transcripts(str(file), holds_references) for file in (path, path.parent, cue)]
    texts = [spoken_text(path, "transcript"), *(file.entries[0].text for file in join_single_recording(files)[:2])]
    return [text.split() for text in texts]


def written(folder, name, text, encoding="utf-8"):
    (folder / "one").mkdir(exist_ok=True)
    (folder / "one" / name).write_bytes(text if isinstance(text, bytes) else text.encode(encoding))
    return folder / "one" / name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_labels_times_and_line_numbers_are_not_spoken(tmp_path, layout, encoding):
    turns = (layout.format(name=name, text=text, n=n, role="AQ"[n % 2]) for n, (name, text) in enumerate(TURNS, 1))
    path = written(tmp_path, "a.txt", "".join(turns).replace("\n", "\r\n"), encoding)
    found = [[word.rstrip(".") for word in words] for words in words_by_each_reader(path)]
    assert found == [[word.rstrip(".") for word in SPOKEN]] * 3


@pytest.mark.parametrize(
    "text",
    [
        "Note: the kiln is hot.\nWe lit it at nine.\nIt cools by noon.",
        "10:30 suits me.\nAnd you?\nYes.",
        "He said: stop. She said: go. He said: why?",
        "A dog barked.\nA cat ran.\nA bird sang.",
        "1843 came\nand 1844 went",
        "Well - maybe.\nWe shall see.\nOr not.",
    ],
)
def test_speech_that_looks_like_a_layout_is_kept(text):
    assert spoken_text(text, "transcript") == text


def cues(*bodies, end="\n\n"):
    return "WEBVTT\n\n" + "".join(f"00:0{n}.000 --> 00:0{n}.900\n{body}{end}" for n, body in enumerate(bodies))


@pytest.mark.parametrize(
    ("captions", "spoken"),
    [
        (cues(" \na<00:00.500><c> b</c>", "a b\n ", "a\u00a0b\nc<c> d</c>", "c d\n ", "c d\ne"), "a b c d e"),
        (cues("No.", "No.", "No."), "No. No. No."),
        (cues("a", "b", end="\n"), "a b"),
        (cues("a\n \nb"), "a b"),
        (cues("10:30 suits me.", "11:30 is better."), "10:30 suits me. 11:30 is better."),
        (cues("1 egg", "2 cups", "3 spoons"), "1 egg 2 cups 3 spoons"),
        (cues("\nNOTE 2 -> 3", "2 -> 3"), "2 -> 3"),
        (cues("<ruby>\u6f22<rt>kan</rt></ruby>\n\u5b57 <mine>a</mine>"), "\u6f22\u5b57 a"),
        (cues("[Music]", "- Who?\n- Me.", ">> -5 degrees"), "Who? Me. -5 degrees"),
    ],
)
def test_captions_give_what_was_said(tmp_path, captions, spoken):
    assert words_by_each_reader(written(tmp_path, "a.vtt", captions)) == [spoken.split()] * 3


def test_a_word_document_is_read_with_its_changes_accepted(tmp_path):
    document, names = docx.Document(), 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
    for name, text in TURNS:
        paragraph = document.add_paragraph(f"{name}: {text}")._p
    paragraph.append(parse_xml(f'<w:del {names}><w:r><w:delText xml:space="preserve"> Old</w:delText></w:r></w:del>'))
    paragraph.append(parse_xml(f'<w:ins {names}><w:r><w:t xml:space="preserve"> New</w:t></w:r></w:ins>'))
    document.save(path := written(tmp_path, "a.docx", ""))
    assert words_by_each_reader(path) == [[*SPOKEN, "New"]] * 3


WORDS = [
    "so",
    "No.",
    "Dr.",
    "it's",
    "10:30",
    "2",
    "-5",
    "R&D",
    "&amp;",
    "<b>",
    "a<b",
    "-->",
    "{\\x}",
    "café,",
    "$1,205",
]


@given(
    st.lists(st.lists(st.sampled_from(WORDS), max_size=20).map(lambda turn: [*turn, "end"]), min_size=1, max_size=4),
    st.booleans(),
)
def test_every_format_of_ours_gives_every_reader_the_same_words(tmp_path_factory, turns, is_a_call):
    words, seconds = [], 0.0
    for number, turn in enumerate(turns):
        channel = 1 + number % 2 if is_a_call else None
        words += [
            Word(text, 0.9, 1, seconds + index / 2, seconds + index / 2 + 0.4, channel)
            for index, text in enumerate(turn)
        ]
        seconds = words[-1].end + 1
    transcript = Transcript(Result(text_of(words), 0, tuple(words)), "my calls/a.wav", "a", SubtitleOptions())
    outputs = {f"a{form.suffix}": form.write(transcript) for form in FORMATS.values()}
    for name, text in (outputs | {"printed.txt": f"my calls/a.wav\t{outputs['a.txt']}"}).items():
        path = written(tmp_path_factory.mktemp("format"), name, text)
        if name == "a.html":  # in a folder it counts only by the record
            path.with_suffix(".txt").write_text(outputs["a.txt"])
        assert words_by_each_reader(path, holds_references=False) == [[word.text for word in words]] * 3, name


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"file": "in/a.wav", "text": "one two three for"}'),
        ("a.ctm", "a 1 0.1 0.1 one\na 1 0.3 0.1 two\na 2 2.1 0.1 three\na 2 2.3 0.1 for"),
        ("printed.txt", "in/a.wav\tone two three for\n"),
        ("a.txt", "one two three for\n"),
    ],
)
@pytest.mark.parametrize("reference", ["one two three four", "one two\nthree four\n"])
def test_one_recording_is_scored_against_one_recording(tmp_path, name, text, reference):
    files = written(tmp_path, "corrected.txt", reference), written(tmp_path, name, text)
    assert compare_files(*files, tmp_path / "report").tests[0].rows[0].scores["wer"] == 25


def test_a_run_that_stopped_after_one_line_is_not_one_recording(tmp_path):
    files = written(tmp_path, "ref.txt", "one two\nthree four\nfive six"), written(tmp_path, "hyp.txt", "one two")
    with pytest.raises(EnsembleError, match="has 1 lines with no ids"):
        compare_files(*files, tmp_path / "report")


def test_labels_are_text_in_a_translation(tmp_path):
    path = written(tmp_path, "a.txt", "".join(f"{name}: {text}\n" for name, text in TURNS))
    assert read_transcripts(str(path), is_speech=False).entries[1].text == "Zoë: Yes, since 10:30."


@pytest.mark.parametrize("label", ["<NA>", "<F0>", "<o>"])
def test_an_stm_has_any_label_and_times_as_sclite_reads_them(tmp_path, label):
    reference = written(tmp_path, "a.stm", f"a 1 ann 0 5. {label} one two\na 1 ann 5. 9 {label} three\n")
    output = written(tmp_path, "a.ctm", "a 1 -0.01 1 one\na 1 2 1 two\na 1 6 1 three\n")
    assert compare_files(reference, output, tmp_path / "report").tests[0].rows[0].scores["wer"] == 0


def test_real_layouts_and_captions(real_data, tmp_path):
    layouts, captions = real_data / "cases/align/layouts", real_data / "cases/compare"
    for path in layouts.iterdir():
        assert spoken_text(path, "transcript").split() == (layouts / "plain.txt").read_text().split(), path.name
        assert compare_files(path, layouts / "plain.txt", tmp_path).tests[0].rows[0].scores["wer"] == 0, path.name
    for name in ("rolling.vtt", "zoom.vtt"):
        found = compare_files(captions / "rolling-ref.txt", captions / name, tmp_path, normalizer="basic")
        assert found.tests[0].rows[0].scores["wer"] == 0
