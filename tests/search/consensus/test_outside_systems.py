"""`--propose`: worked examples with scripted members, and each kind of file with the demo's."""

import json
import random
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from scripted_members import CAPITALS, SILENCE, Hears, decoded, scripted

from fairseq_ensemble import Ensemble, EnsembleError, System
from fairseq_ensemble.analysis import read_results
from fairseq_ensemble.cli.main import main
from fairseq_ensemble.combiners import combiner_names
from fairseq_ensemble.combiners.base import find_combiner
from fairseq_ensemble.engine.engine import Engine
from fairseq_ensemble.search.consensus import drafting
from fairseq_ensemble.search.consensus.outside import OutsideText, nearest_run
from fairseq_ensemble.search.pipeline import scored_networks
from fairseq_ensemble.search.sources import Origin
from fairseq_ensemble.search.words import text_of, words_in
from fairseq_ensemble.transcripts.outside_systems import open_outside_systems

from helpers import CLIPS, MEMBERS, ROOT, SPEECH, clip_rows, generate, joined, ours, words_of, write_table

TWO = MEMBERS[3:]
IDS, AUDIO, TEXTS = zip(*clip_rows(), strict=True)


class Says:
    def __init__(self, text, name="theirs", is_longer=False):
        self.name, self.text_for = name, lambda audio, origin: OutsideText("", text) if is_longer else OutsideText(text)


def disputes(drafts, *texts, **keywords):
    """Each dispute as a mapping from its alternatives to their writers."""
    systems = [Says(text, **keywords) for text in texts]
    (network,) = scored_networks(*scripted(*map(Hears, drafts), outside_systems=systems)).networks
    assert text_of(word for slot in network.slots for word in slot.alternatives[0].words) == drafts[0]
    return [{text_of(one.words): one.writers for one in slot.alternatives} for slot in network.disputes]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["We saw the ship come in."], [{"ship": (0, 2), "sheep": (1,)}]),
        (["WE SAW THE CHIP COME IN"], [{"ship": (0,), "sheep": (1,), "chip": (2,)}]),
        (["we saw a sheep come in"], [{"the ship": (0,), "the sheep": (1,), "a sheep": (2,)}]),
        (
            ["so we saw the sheep come"],
            [{"": (0, 1), "so": (2,)}, {"ship": (0,), "sheep": (1, 2)}, {"in": (0, 1), "": (2,)}],
        ),
        ([""], [{"ship": (0,), "sheep": (1,)}]),
        (
            ["we saw the chip come in", "we saw a chip come on in"],
            [{"the ship": (0,), "the sheep": (1,), "the chip": (2,), "a chip": (3,)}, {"": (0, 1, 2), "on": (3,)}],
        ),
    ],
)
def test_its_words_become_alternatives(texts, expected):
    assert disputes(["we saw the ship come in", "we saw the sheep come in"], *texts) == expected


def test_a_number_in_another_style_is_no_dispute():
    assert disputes(["it cost $25 then"] * 2, "IT COST TWENTY FIVE DOLLARS THEN") == []


def test_unrelated_words_do_not_join_the_members_disputes():
    drafts = ["a ship was here at dawn", "a sheep was here at down"]
    assert len(disputes(drafts, "nothing of the kind occurred today")) == 2
    assert disputes(drafts, "a chip is hair a town") == [
        {"ship was here at dawn": (0,), "sheep was here at down": (1,), "chip is hair a town": (2,)}
    ]


def test_a_skipped_phrase_stays_barred_in_a_longer_dispute(monkeypatch):
    monkeypatch.setattr(drafting, "_speech_in", lambda source: None)
    drafts = Hears("so then we all went home again", probability=0.9), Hears("so then home again")
    assert (
        decoded(*drafts, outside_systems=[Says("sow them we all want hone a gain")])[0]
        == "so then we all went home again"
    )


def test_the_members_judge_them():
    """Each member has one letter wrong, and a different one."""
    drafts = Hears("we met Katherine then", probability=0.9), Hears("we met Catharine then", probability=0.9)
    for heard, written, other in zip(drafts, ("we met K", "we met Catha"), "Ce", strict=True):
        frame = 2 * len(heard.token_set.encode(written)) - 2
        heard.probs[frame, heard.token_set.symbols.index(other)] = 0.5
    text, words = decoded(*drafts, outside_systems=[Says("WE MET CATHERINE THEN")])
    assert text == "we met Catherine then" and words[2].agreement == 0 and 0 < words[2].confidence < 1
    assert {one.text: one.members for one in words[2].alternatives} == {
        "Katherine": ("member 0",),
        "Catharine": ("member 1",),
    }


def test_an_alternative_names_who_proposed_it():
    _, words = decoded(Hears("A SHIP", CAPITALS), Hears("A SHIP", CAPITALS), outside_systems=[Says("A chip.")])
    assert [(one.text, one.members) for one in words[1].alternatives] == [("CHIP", ("theirs",))]


def test_any_words_leave_sure_members_text_as_it_is():
    choose, vocabulary = random.Random(0), ["a", "the", "ship", "sheep", "5", "five", "um", "Dr.", "-", "東京", "$3"]
    for _ in range(60):
        drafts = [Hears(" ".join(choose.choices(vocabulary[:6], k=choose.randint(0, 6))))] * 2
        texts = (" ".join(choose.choices(vocabulary, k=choose.randint(0, 9))) for _ in range(2))
        systems = [Says(text, is_longer=choose.random() < 0.5) for text in texts]
        assert decoded(*drafts, outside_systems=systems)[0] == decoded(*drafts)[0]


def test_a_chunks_part_of_a_long_text_is_found():
    words = words_in("it was late and we saw the ship come in at last so we all went home")
    assert text_of(words[nearest_run(words, words_in("he saw a ship um come inn"))]) == "we saw the ship come in"
    assert disputes(["we saw the sheep come"] * 2, text_of(words), is_longer=True) == [{"sheep": (0, 1), "ship": (2,)}]


@pytest.mark.parametrize(
    ("outside", "expected"),
    [
        (OutsideText("", "I think so yeah and what about you then"), []),
        (OutsideText("yeah", "I think so", "and yes"), [["yes", "yeah"]]),
        (OutsideText("oh [noise] yes <unk>", "I think so", "and you"), [["", "oh"]]),
        (OutsideText("", "I think so yes", "and you"), []),
    ],
)
def test_a_short_chunk_gets_only_words_that_can_be_its_own(outside, expected):
    system = SimpleNamespace(name="theirs", text_for=lambda *_: outside)
    (network,) = scored_networks(*scripted(Hears("yes"), outside_systems=[system])).networks
    assert [[text_of(one.words) for one in slot.alternatives] for slot in network.disputes] == expected


def texts_from(file, *origins):
    (system,) = open_outside_systems([str(file)])
    system.require(origins)
    return [system.text_for(SILENCE, origin).text for origin in origins]


def test_recordings_of_one_name_get_their_own_transcripts(tmp_path):
    origins = [Origin.of(name, name) for name in ("/data/day1/talk.wav", "/data/day2/talk.wav")]
    rows = ("id", "text"), ("day2/talk.wav", "two"), ("day1/talk", "one")
    assert texts_from(write_table(tmp_path / "both.tsv", *rows), *origins) == ["one", "two"]
    with pytest.raises(EnsembleError, match="has one transcript for"):
        texts_from(write_table(tmp_path / "one.tsv", *rows[:2]), *origins)


def test_ids_that_look_like_words_are_ids_and_plain_lines_serve_once(tmp_path):
    origins = [Origin.of(name, f"{index}.wav", is_row=True) for index, name in enumerate(("anna", "bob"))]
    (tmp_path / "text").write_text("bob good night\nanna good day\n")
    assert texts_from(tmp_path / "text", *origins) == ["good day", "good night"]
    (system,) = open_outside_systems([f"lines:{tmp_path}/text"])
    system.require(origins)
    with pytest.raises(EnsembleError, match="none is for 'carl', 'dora'"):
        system.require([Origin.of(name, name, is_row=True) for name in ("carl", "dora")])


@pytest.mark.parametrize("line", ["call {} {} 0.4 {}\n", "call {} speaker {} {end} {}\n"], ids=["ctm", "stm"])
def test_a_span_of_a_call_gets_its_own_channel_and_times(tmp_path, line):
    words = ("A", 0.2, "hello"), ("B", 0.3, "hi"), ("A", 5.2, "well"), ("B", 5.3, "yes")
    (tmp_path / "theirs").write_text("".join(line.format(*word, end=word[1] + 0.4) for word in words))
    locations = "call.wav#t=0,1&channel=2", "call.wav#t=5,6&channel=1"
    assert texts_from(tmp_path / "theirs", *(Origin.of(one, one, is_row=True) for one in locations)) == ["hi", "well"]


def test_a_folder_of_proposals_is_not_written_over(tmp_path, capsys):
    (file := tmp_path / f"{IDS[0]}.txt").write_text("THEIR WORDS")
    assert (
        main(
            words_of(
                ["transcribe --force --path", MEMBERS[0], "--propose", tmp_path, "--output-dir", tmp_path, AUDIO[0]]
            )
        )
        == 1
    )
    assert file.read_text() == "THEIR WORDS" and "input" in capsys.readouterr().err


def test_compare_gives_proposals_only_to_the_systems_that_had_them(references, few_clips, tmp_path):
    flags = "--combiners max --no-member-selection"
    ours("compare", few_clips, "--path", joined(TWO), "--propose", references, flags, "--output", tmp_path)
    results = read_results(tmp_path / "results.json")
    chosen = results.recommendation
    assert ("--propose" in chosen.command) == ("--propose" in chosen.own_rules) == chosen.system.startswith("consensus")
    assert "truth.jsonl" in results.checksums and any("words of truth" in note for note in results.notes)


def errors(**options):
    return Ensemble.load(TWO, CLIPS, search="consensus", **options).decode("test").errors("ensemble").errors.sum()


@pytest.fixture(scope="module")
def references(tmp_path_factory):
    path = tmp_path_factory.mktemp("proposals") / "truth.jsonl"
    rows = (*clip_rows("dev"), *clip_rows())
    path.write_text("".join(json.dumps({"id": name, "text": text}) + "\n" for name, _, text in rows))
    return path


def test_the_truth_helps_and_other_texts_do_no_harm(references, tmp_path):
    (tmp_path / "lines.txt").write_text("\n".join(TEXTS))
    (tmp_path / "others.txt").write_text("\n".join(TEXTS[1:] + TEXTS[:1]))
    without, with_truth = errors(), errors(propose=references)
    assert errors(propose=[tmp_path / "others.txt", tmp_path / "lines.txt"]) <= with_truth < without
    assert errors(propose=tmp_path / "lines.txt") == with_truth and errors(propose=tmp_path / "others.txt") <= without


def test_the_commands_agree_and_the_flag_can_be_repeated(references, tmp_path):
    (tmp_path / "it's.py").write_text("def guess(samples, rate):\n    return 'ONE'\n")
    flags = ["--propose", references, "--propose", f"{tmp_path}/it's.py:guess"]
    output, file = tmp_path / "out.jsonl", tmp_path / "disputes.jsonl"
    ours("decode", CLIPS, "--path", joined(TWO), flags, "--output", output, "--disputes", file)
    assert generate(CLIPS, TWO, *SPEECH, flags).best == [json.loads(line)["text"] for line in output.open()]
    proposers = {name for line in file.open() for one in json.loads(line)["alternatives"] for name in one["proposers"]}
    assert proposers == {"cqt", "group_delay", "truth", "guess"}
    assert "(truth)" in ours(
        "explain --data", CLIPS, "--path", joined(TWO), flags, "--id", json.loads(next(file.open()))["id"]
    )


@pytest.mark.parametrize("suffix", ["txt", "srt", "ctm"])
def test_a_long_recordings_transcript_is_shared_among_its_chunks(tmp_path, suffix):
    parts = [np.pad(soundfile.read(audio)[0], (0, 32_000)) for audio in AUDIO[:8]]
    soundfile.write(tmp_path / "talk.wav", np.concatenate(parts), 16_000)
    edges = np.cumsum([0, *map(len, parts)]) / 16_000
    timed = list(zip(edges, edges[1:] - 2, TEXTS, strict=False))
    contents = {
        "txt": " ".join(TEXTS[:8]),
        "srt": "".join(f"1\n00:00:{a:06.3f} --> 00:00:{b:06.3f}\n{text}\n\n" for a, b, text in timed),
        "ctm": "".join(f"talk 1 {a:.2f} {b - a:.2f} {word}\n" for a, b, text in timed for word in text.split()),
    }
    (file := tmp_path / f"theirs.{suffix}").write_text(contents[suffix])
    (result,) = Ensemble.load(TWO, propose=file).transcribe(tmp_path / "talk.wav")
    theirs = [
        (one.start, other.text) for one in result.disputes for other in one.alternatives if "theirs" in other.proposers
    ]
    assert len(theirs) == len(result.disputes) > 2
    assert [
        (start, said)
        for start, said in theirs
        if not any(a - 1 < start < b + 1 and said.partition(" ")[0] in text for a, b, text in timed)
    ] == []


def test_a_missing_id_is_named_before_any_work(tmp_path, monkeypatch):
    file = write_table(tmp_path / "theirs.tsv", ("id", "text"), *zip(IDS[:-1], TEXTS, strict=False))
    ensemble = Ensemble.load(TWO, CLIPS, propose=file)
    monkeypatch.setattr(Engine, "encode", None)
    with pytest.raises(EnsembleError, match=f"theirs.tsv has no transcript for '{IDS[-1]}'"):
        ensemble.decode("test")
    with pytest.raises(EnsembleError, match=f"has no transcript for '.*{IDS[-1]}.ogg'"):
        ensemble.transcribe(AUDIO)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"propose": lambda samples, rate: "", "search": "beam"}, "beam search has none"),
        ({"propose": lambda samples, rate: "", "beam": 2}, "--beam would have no effect"),
        ({"propose": lambda samples, rate: None}, "must return a text"),
        ({"propose": "mine.py"}, "names no function"),
        ({"propose": "missing.jsonl"}, "missing.jsonl"),
        ({"propose": 3}, "a file or a function"),
    ],
)
def test_what_cannot_act_is_refused(options, message):
    with pytest.raises(EnsembleError, match=message):
        Ensemble.load(TWO, **options).transcribe(AUDIO[0])


def test_changed_proposals_do_not_resume_a_run(tmp_path):
    digests = set()
    for text in ("ONE", "TWO"):
        (tmp_path / "theirs.txt").write_text(text)
        digests.add(Ensemble.load(TWO, propose=tmp_path / "theirs.txt").engine.spec.digest())
    assert len(digests) == 2


@pytest.mark.parametrize("is_fitted_with_them", [False, True])
def test_every_fitted_state_serves_with_more_or_fewer_alternatives(references, is_fitted_with_them):
    with_them = Ensemble.load(TWO, CLIPS, propose=[references, lambda samples, rate: "ONE TWO"])
    without = Ensemble.load(TWO, CLIPS, search="consensus")
    fitting, decoding = (with_them, without) if is_fitted_with_them else (without, with_them)
    data = fitting.fit_data("dev")
    assert len(data.samples.context.disputes) == data.tokens and data.vocabulary_size == 2 + 2 * is_fitted_with_them
    fitting.fit_data = lambda *_, **__: data
    names = [name for name in combiner_names() if find_combiner(name).can_fit()]
    names.append(f"{ROOT}/examples/my_combiner.py:BestPerToken")
    decoded = decoding.decode("test", {name: System(fitting.fit("dev", name)) for name in names})
    assert max(decoded.errors(name).rate for name in names) < 0.5
