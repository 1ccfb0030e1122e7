"""`--terms`: reading a list, finding near misses, and letting the members decide."""

from unittest import mock

import pytest
import torch
from scripted_members import CASED, SYMBOLS, Hears, decoded

from fairseq_ensemble import Ensemble, EnsembleError, System
from fairseq_ensemble.engine.inputs import build_dataset
from fairseq_ensemble.recordings.review import is_doubtful
from fairseq_ensemble.search.consensus import scoring
from fairseq_ensemble.search.consensus.network import ConfusionNetwork
from fairseq_ensemble.search.consensus.term_list import TermList
from fairseq_ensemble.search.consensus.terms import TermProposer
from fairseq_ensemble.search.hypothesis import Hypothesis
from fairseq_ensemble.search.pipeline import with_proposals
from fairseq_ensemble.search.words import ScoredWord, words_in

from helpers import CLIPS, MEMBERS, SPEECH, clip_rows, generate

_, AUDIO, TEXTS = zip(*clip_rows(), strict=True)


def proposals(terms, text, *drafts, log_prob=0.0):
    network = ConfusionNetwork(
        dict(enumerate(map(words_in, drafts))), tuple(ScoredWord(word, log_prob) for word in text.split())
    )
    proposer = TermProposer(TermList(terms), [CASED], CASED)
    return [(one.start, one.stop, " ".join(one.words)) for one in proposer.propose(network)]


@pytest.mark.parametrize(
    "content",
    [
        "lisinopril\nVitamin D\n",
        "\ufefflisinopril \r\n\r\n  Vitamin\u00a0D",
        '# Drugs\n- lisinopril,\n2. "Vitamin D"\t\nLISINOPRIL\n',
    ],
)
def test_a_list_as_people_save_it(tmp_path, content):
    (tmp_path / "terms.txt").write_text(content)
    assert TermList.of(str(tmp_path / "terms.txt")).terms == ["lisinopril", "Vitamin D"]


@pytest.mark.parametrize(
    "line",
    [
        "{} (drug)",
        "{} (10 mg)",
        "{} - for blood pressure",
        "**{}**",
        "\u201c{}\u201d",
        "{} # daily",
        "- [x] `{}`: daily",
    ],
)
def test_a_remark_or_emphasis_is_no_part_of_a_term(line):
    assert TermList(["Drugs:", "---", line.format("lisinopril")]).terms == ["lisinopril"]


def test_terms_keep_their_own_marks_in_any_encoding(tmp_path):
    terms = ["Müller", "C++", "C#", "401(k)", "2,4-D", "O\u2019Brien", "Smith, Kline"]
    (tmp_path / "terms.txt").write_text("\r\n".join([*terms[:-1], f'"{terms[-1]}"']), "cp1252")
    assert TermList.of(str(tmp_path / "terms.txt")).terms == terms


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["", "-"], "has 0 terms"),
        (["a", "%"], "line 2: '%' has no letters"),
        *((["a", line], "line 2: .* one term a line") for line in ("b, c, d", "b, c", "b,drug", "b;12", "b\t5")),
    ],
)
def test_what_is_not_a_list_is_refused(lines, message):
    with pytest.raises(EnsembleError, match=message):
        TermList(lines)


def test_a_term_may_sound_like_several_words_and_have_several():
    assert proposals(["lisinopril"], "I take lie sin april daily")[0] == (2, 5, "lisinopril")
    assert proposals(["Kathryn Phelps"], "ask Catherine Felps now")[0] == (1, 3, "Kathryn Phelps")
    assert proposals(["lisinopril"], "I take nothing") == []


def test_one_members_near_miss_is_enough():
    assert proposals(["lisinopril"], "I take daily", "I take um lysinopro daily")[0] == (2, 2, "um lisinopril")


def test_words_in_doubt_need_sound_less_alike():
    assert proposals(["warfarin"], "war fun") == [] != proposals(["warfarin"], "war fun", log_prob=-1)


@pytest.mark.parametrize(
    ("terms", "heard", "written"),
    [
        (["R&D", "C#"], "The R and D team likes C sharp.", "The R&D team likes C#."),
        ([".NET", "Vue.js"], "We use dot net and Vue JS.", "We use .NET and Vue.js."),
        (["C#", "B&S"], "The bands play in C now.", None),
        (["Marc", "Geoff"], "Ask Mark or Jeff, and mark it.", "Ask Marc or Geoff, and mark it."),
        (["M&A", "A+"], "Take plan M, and a day is a plus.", None),
        (["Hunt", "Julian"], "They hunted with Julianne.", None),
        (["Marc", "Mark"], "Ask Mark.", None),
        (["Marie", "Hannah"], "Ask Mary or Anna.", None),
        (["IT", "US"], "It's fine for us, so leave it.", None),
        (["Nowak"], "Both nowaks met nowak's son.", "Both Nowaks met Nowak's son."),
        (["nebulize", "allergy"], "She nebulized for allergies.", None),
    ],
)
@pytest.mark.parametrize("token_set", [CASED, SYMBOLS], ids=["without symbols", "with symbols"])
def test_a_term_changes_only_the_spelling_of_sure_words(terms, heard, written, token_set):
    members = Hears(heard, SYMBOLS, 0.9999), Hears(heard, token_set, 0.9999)
    assert decoded(*members, terms=TermList(terms))[0] == (written or heard)


@pytest.mark.parametrize(
    ("heard", "proposed"),
    [
        ("Kowalsky's", ["Kowalski's"]),
        ("Kowalskys'", ["Kowalski's", "Kowalskis'"]),
        ("Kowalskys", ["Kowalski", "Kowalskis"]),
    ],
)
def test_a_term_takes_the_ending_of_the_word_that_it_replaces(heard, proposed):
    assert [text for _, _, text in proposals(["Kowalski"], heard)] == proposed


def test_a_short_term_that_a_member_knows_replaces_only_one_word_unless_it_has_symbols():
    with mock.patch("fairseq_ensemble.search.consensus.terms._is_one_token", return_value=True):
        assert proposals(["Noah"], "no a", log_prob=-1) == [(0, 1, "Noah")]
        assert (0, 2, ".NET") in proposals([".NET"], "dot net")


def test_sure_words_take_more_evidence_to_replace_than_unsure_ones():
    def bonus(log_prob):
        network = ConfusionNetwork({0: words_in("Julie")}, (ScoredWord("Julie", log_prob),))
        (proposal,) = TermProposer(TermList(["Juliet"]), [CASED], CASED).propose(network)
        return proposal.bonuses[0]

    assert bonus(0.0) < bonus(-1.0) / 2


@pytest.mark.parametrize("search", ["beam", "consensus"])
def test_terms_that_were_said_are_won_back_and_others_not_written(search):
    ensemble = Ensemble.load(MEMBERS[3:], search=search)
    plain = [result.text for result in ensemble.transcribe(AUDIO, vad=False)]
    wrong = [at for at, text in enumerate(plain) if text != TEXTS[at] and len(TEXTS[at].split()) <= 12]
    results = ensemble.transcribe([AUDIO[at] for at in wrong], vad=False, terms=[TEXTS[at].lower() for at in wrong])
    mended = [result for at, result in zip(wrong, results, strict=True) if result.text == TEXTS[at]]
    assert len(mended) >= len(wrong) / 2 > 1 and all(
        any(word.alternatives or word.phrase_alternatives for word in one.words) for one in mended
    )
    unwritten = [word for one in results for word in one.words if not word.agreement]
    assert unwritten and all(map(is_doubtful, unwritten))
    unsaid = ["EIGHTY", "SIXTEEN", "ERASE", "FORTY", "NINETEEN", "zebra"]
    unsaid = [term for term in unsaid if term not in " ".join(TEXTS[:8])]
    assert [result.text for result in ensemble.transcribe(AUDIO[:8], vad=False, terms=unsaid)] == plain[:8]


def test_sparing_members_the_lost_terms_changes_no_text(monkeypatch):
    ensemble, terms = Ensemble.load(MEMBERS[2:], search="consensus"), sorted(set(" ".join(TEXTS).split()))[::2]
    found = []
    for prune in (scoring.prune_by_upper_bound, lambda setup, networks, disputes: disputes):
        monkeypatch.setattr(scoring, "prune_by_upper_bound", prune)
        with mock.patch.object(scoring, "_score", wraps=scoring._score) as score:
            texts = [result.text for result in ensemble.transcribe(AUDIO[:10], vad=False, terms=terms)]
        found.append((texts, sum(len(call.args[-1]) for call in score.call_args_list)))
    (texts, asked), (full_texts, all_asked) = found
    assert texts == full_texts and asked < all_asked


def test_a_member_on_demand_scores_terms_on_its_own_rows_whatever_ran_between():
    ensemble = Ensemble.load(MEMBERS[:3], CLIPS, on_demand=MEMBERS[2], doubt=0.01)
    with_terms = System(terms=TermList(sorted(set(" ".join(TEXTS).split()))[::2]))
    systems = {"first": with_terms, "other rows": System(members=[0, 2]), "again": with_terms}
    texts = ensemble.decode("test", systems).hypotheses
    assert texts["again"] == texts["first"]


def test_fairseq_generate_reads_the_file(tmp_path):
    (tmp_path / "terms.txt").write_text("\n".join(text for text in TEXTS if len(text.split()) <= 12))
    found = generate(CLIPS, MEMBERS[3:], *SPEECH, "--nbest 2 --terms", tmp_path / "terms.txt").best
    ensemble = Ensemble.load(MEMBERS[3:], CLIPS, terms=tmp_path / "terms.txt")
    assert found == ensemble.decode("test").hypotheses["ensemble"] != generate(CLIPS, MEMBERS[3:], *SPEECH).best
    with pytest.raises(EnsembleError, match="--terms could change the tokens"):
        ensemble.decode("test", prefix_size=1)


def test_a_term_keeps_its_case(tiny):
    engine = Ensemble.load(tiny("whisper")).engine
    setup = engine.setup(System(terms=TermList(["McEnter", "ask", "SEVEN One"])))
    (batch,) = engine.batches(build_dataset(engine.corpus, AUDIO[:1]))
    tokens = setup.token_set.tokenizer.encode("Ask mcEnter, or seven one.")
    (changed,) = with_proposals(batch.encoded, setup, [Hypothesis(tokens, 0.0, torch.zeros(len(tokens)))])
    assert setup.text_of(changed) == "Ask McEnter, or SEVEN One."
