"""Disputes as texts: for a combiner, in a file, against a reference, and with a language model."""

import json
import runpy
from dataclasses import asdict
from itertools import product

import pytest
import torch
import transformers
from scripted_members import Hears, decoded, scripted

from fairseq_ensemble import Combiner, Ensemble, EnsembleError, System, build_combiner
from fairseq_ensemble.analysis.error_rates import count_errors
from fairseq_ensemble.search.consensus.disputes import against_reference, words_with
from fairseq_ensemble.search.consensus.term_list import TermList
from fairseq_ensemble.search.pipeline import scored_networks
from fairseq_ensemble.search.words import text_of

from helpers import CLIPS, MEMBERS, ROOT, SPEECH, clip_rows, generate, joined, ours

TWO = MEMBERS[3:]
IDS, AUDIO, TEXTS = zip(*clip_rows(), strict=True)
DRAFTS = Hears("We saw the ship come in", probability=0.9), Hears("We saw the sheep come on in")


class Records(Combiner):
    takes_context = True

    def forward(self, log_probs, context):
        self.seen = [*getattr(self, "seen", []), *zip(context.disputes, log_probs.transpose(0, 1), strict=True)]
        return log_probs.mean(0)


@pytest.fixture(scope="module")
def ensemble():
    return Ensemble.load(TWO, CLIPS, search="consensus")


def test_a_combiner_gets_each_rows_texts_and_raw_scores():
    decoded(*DRAFTS, combiner=(combiner := Records()))
    (first, profile), (second, _) = combiner.seen
    assert (first.before, first.after, second.after) == ("We saw the", "come in", "in")
    assert [(one.text, one.proposers) for one in first.alternatives] == [
        ("ship", ("member 0",)),
        ("sheep", ("member 1",)),
    ]
    assert [one.text for one in second.alternatives] == ["", "on"] and 0.3 < first.start < first.end < second.start < 1
    raw = torch.tensor([one.scores for one in first.alternatives]).T
    torch.testing.assert_close(raw.log_softmax(1), profile)
    assert raw[0].max() < -1


def test_it_gets_them_for_terms_too():
    decoded(
        Hears("We saw Katherine", probability=0.5), combiner=(combiner := Records()), terms=TermList.of(["Catherine"])
    )
    assert ["Katherine", "Catherine"] in [[one.text for one in each.alternatives] for each, _ in combiner.seen]


def test_the_example_that_reads_words(tmp_path):
    (tmp_path / "words.txt").write_text("we saw the sheep come in")
    options = {"words": tmp_path / "words.txt", "penalty": 100}
    combiner = build_combiner(f"{ROOT}/examples/my_word_rule.py:KnownWords", options=options)
    assert decoded(*DRAFTS)[0] == "We saw the ship come in"
    assert decoded(*DRAFTS, combiner=combiner)[0] == "We saw the sheep come in"


def test_the_oracle_is_the_best_of_all_paths():
    encoded, setup = scripted(*DRAFTS)
    (network,) = scored_networks(encoded, setup).networks
    for reference in ("We saw the ship come on in", "We saw a sheep come in", "the on sheep"):
        disputes, oracle = against_reference(setup, network, reference)
        paths = (dict(zip(network.disputes, path, strict=True)) for path in product([0, 1], repeat=2))
        texts = [text_of(words_with(setup, network, path)) for path in paths]
        fewest = count_errors([reference] * 4, texts).errors.min()
        assert count_errors([reference], [oracle]).errors[0] == fewest
        assert {min(one.errors for one in dispute.alternatives) for dispute in disputes} == {fewest}
    assert [[one.errors for one in each.alternatives] for each in against_reference(setup, network, texts[1])[0]] == [
        [0, 1],
        [1, 0],
    ]


def test_the_file_has_what_the_combiner_and_fitting_get(ensemble, tmp_path):
    file, combiner = tmp_path / "disputes.jsonl", Records()
    decoded = ensemble.decode("test", {"mine": System(combiner)}, disputes=file)
    records = [json.loads(line) for line in file.open()]
    assert decoded.errors("oracle").rate < decoded.errors("mine").rate
    assert {record.pop("format") for record in records} == {1}
    assert [record["id"] for record in records] == sorted((record["id"] for record in records), key=IDS.index)
    for alternative in (one for record in records for one in record["alternatives"]):
        assert alternative["errors"] >= 0
        alternative["errors"] = None
    seen = [dispute for dispute, _ in combiner.seen]
    assert sorted(map(json.dumps, records)) == sorted(json.dumps(asdict(dispute)) for dispute in seen)
    data = ensemble.fit_data("test").split()[0]
    for batch in data:
        assert {(one.id, one.before) for one in batch.context.disputes} < {(one.id, one.before) for one in seen}
        for dispute, profile in zip(batch.context.disputes, batch.log_probs.transpose(0, 1), strict=True):
            torch.testing.assert_close(
                torch.tensor([one.scores for one in dispute.alternatives]).T.log_softmax(1), profile
            )


def test_the_example_that_learns_from_the_file(ensemble, tmp_path):
    example, file, rule = ROOT / "examples" / "my_learned_rule.py", tmp_path / "disputes.jsonl", tmp_path / "rule.json"
    flags = ("decode", CLIPS, "--path", joined(TWO), "--search consensus --output", tmp_path / "out.jsonl")
    assert "oracle WER" in ours(*flags, "--gen-subset dev --disputes", file)
    runpy.run_path(example)["learn"](file, rule)
    ours(*flags, f"--combiner {example}:Learned --combiner-options file={rule}")
    texts = [json.loads(line)["text"] for line in (tmp_path / "out.jsonl").open()]
    alone = ensemble.decode("test", {str(member): System(members=[member]) for member in (0, 1)})
    assert count_errors(TEXTS, texts).rate < min(alone.errors(name).rate for name in "01")


def test_transcribe_writes_all_the_disputes_when_it_resumes(tmp_path):
    flags = ("transcribe --search consensus --path", joined(TWO), "--output-dir", tmp_path / "out", "--disputes")
    ours(*flags, tmp_path / "first.jsonl", *AUDIO[:8])
    ours(*flags, tmp_path / "again.jsonl", *AUDIO[:8])
    records = [json.loads(line) for line in (tmp_path / "again.jsonl").open()]
    assert (tmp_path / "first.jsonl").read_text() == (tmp_path / "again.jsonl").read_text()
    assert records and {record["id"] for record in records} <= {audio.stem for audio in AUDIO}


def test_the_file_is_refused_under_beam_search_and_over_another_file(ensemble, tmp_path):
    with pytest.raises(EnsembleError, match="beam search has none"):
        Ensemble.load(TWO).transcribe(AUDIO[0], disputes=tmp_path / "disputes.jsonl")
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(EnsembleError, match=r"notes\.txt"):
        ensemble.decode("test", disputes=tmp_path / "notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_language_model_scores_as_in_transformers(tiny):
    language_model = Ensemble.load(TWO, lm_path=tiny("gpt2"), lm_weight=1).engine.language_model
    decoded(*DRAFTS, combiner=(combiner := Records()), language_model=language_model)
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny("gpt2"))
    tokenizer, (dispute, _) = transformers.AutoTokenizer.from_pretrained(tiny("gpt2")), combiner.seen[0]
    for alternative in dispute.alternatives:
        tokens = tokenizer.encode(f"{dispute.before} {alternative.text} {dispute.after}")
        ids = torch.tensor([[tokenizer.eos_token_id, *tokens, tokenizer.eos_token_id]])
        assert alternative.lm_score == pytest.approx(-model(ids, labels=ids).loss.item() * (len(tokens) + 1), abs=0.01)


def test_its_weight_and_the_word_bonus_decide_and_are_fitted(ensemble, tiny, tmp_path):
    with_model = Ensemble.load(TWO, CLIPS, search="consensus", lm_path=tiny("gpt2"), lm_weight=50)
    texts = with_model.decode("test").hypotheses["ensemble"]
    flags = ("--search consensus --lm-weight 50 --lm-path", tiny("gpt2"))
    assert generate(CLIPS, TWO, *SPEECH, *flags).best == texts != ensemble.decode("test").hypotheses["ensemble"]
    fewer, more = (" ".join(ensemble.decode("test", word_bonus=bonus).hypotheses["ensemble"]) for bonus in (-99, 99))
    assert len(fewer.split()) < len(more.split())
    tuning = with_model.tune("dev", tmp_path / "tuned.yaml")  # the model has random weights
    assert tuning.after < tuning.before and tuning.settings["lm_weight"] < 1
    assert Ensemble.load(tmp_path / "tuned.yaml", CLIPS).decode("dev").errors("ensemble").rate == tuning.after
