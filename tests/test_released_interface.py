"""What the manuals of the releases show keeps working. Each release adds a fixture with what its own shows."""

import argparse
import dataclasses
import inspect
import json
from pathlib import Path
from pkgutil import resolve_name

import pytest
from fairseq.tasks import TASK_REGISTRY

import fairseq_ensemble.tasks  # noqa: F401
from fairseq_ensemble.cli.main import build_parser
from fairseq_ensemble.combiners.base import combiner_names, find_combiner

MANUALS = {path.stem: json.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("fixtures/manual-*"))}
each_manual = pytest.mark.parametrize("manual", MANUALS.values(), ids=MANUALS)
# Each name with what is shown of it: parameters in order, `keywords=` and `.attributes`. These are 87816b7's.
NAMES = {
    "Ensemble.load": "paths data",
    "Ensemble.transcribe": "recordings sample_rate",
    "Ensemble.stream": "recordings on_error= on_progress=",
    "Ensemble.translate": "sentences",
    "Ensemble.score": "sources texts",
    "Ensemble.profiles": "sources texts",
    "Ensemble.fit": "subset combiner options output damage=",
    "Ensemble.fit_selector": "subset selector output= damage=",
    "Ensemble.tune": "subset output damage=",
    "Ensemble.fit_data": "subset damage=",
    "Ensemble.save": "combiner path subset",
    "Ensemble.decode": "subset systems",
    "Ensemble.compare": "fit_subset test_subsets output",
    "Ensemble": ".tokens",
    "EnsembleError": "",
    "System": "combiner members= selector=",
    "build_combiner": "name options= state=",
    "save_combiner": "combiner path",
    "register_combiner": "name",
    "register_selector": "name",
    "Combiner": ".takes_weights .uses_order_only .takes_context .fitting_is_optional .member_weights .remember",
    "Selector": ".choose",
    "FitData": ".from_log_probs .members .vocabulary_size .tokens .error_rates .corrupted .split .utterance_ids",
    "combiners.ProfileBatch": ".log_probs .targets .labels .target_log_probs .utterances .compact",
    "combiners.Context": ".doubt .disagreement",
    "selection.Pool": ".hypotheses .member_scores .own_best .member_weights .lm_weight .word_bonus .normalize .losses",
    "ensemble.Result": ".text .score .words .nbest .segments",
    "ensemble.Word": ".text .start .end .confidence .agreement",
    "ensemble.Segment": ".start .end",
    "ensemble.ScoredText": ".text .score .member_scores .lm_score",
    "ensemble.Decoded": ".ids .references .hypotheses .nbest .errors",
    "transcripts.compare_files": "references hypotheses output",
    "analysis.diversity_of_probabilities": "",
    "analysis.read_results": "path",
    "features.extract": "",
    "testing.CONTRACT": "",
    "testing.ready_combiner": "",
    "selection.testing.CONTRACT": "",
    "selection.testing.ready_selector": "",
    "members.MemberSpec": ".recognizes .tokenizer .fingerprint .prepare .load .build_group .limits .quantize",
    "members.Group": ".encode",
    "members.EncodedGroup": ".start .branches",
    "members.GroupDecoder": ".step .reorder",
    "members.CtcGroup": "member",
    "members.Letters": ".WORD_BREAK",
    "members.register_member_kind": "name",
}


@pytest.mark.parametrize("names", [NAMES, MANUALS["manual-6f129d7"]["names"]], ids=MANUALS)
def test_names_keep_their_parameters_and_attributes(names):
    for name, shown in names.items():
        check_name(name, shown.split())


def check_name(name, shown):
    value = resolve_name(f"fairseq_ensemble.{name}")
    attributes = {*dir(value), *getattr(value, "__dataclass_fields__", ()), *getattr(value, "__annotations__", ())}
    assert [word for word in shown if word[0] == "." and word[1:] not in attributes] == [], name
    if wanted := [word for word in shown if word[0] != "."]:
        parameters = [parameter for parameter in inspect.signature(value).parameters if parameter != "self"]
        positional = [word for word in wanted if word[-1] != "="]
        assert parameters[: len(positional)] == positional and {word.strip("=") for word in wanted} <= {*parameters}, (
            name
        )


@each_manual
def test_commands_keep_their_flags(manual):
    parsers = dict(build_parser()._actions[-1].choices)
    for task in ("ensemble_speech_to_text", "ensemble_translation"):
        TASK_REGISTRY[task].add_args(parsers.setdefault(task, argparse.ArgumentParser()))
    flags = {command: parser._option_string_actions for command, parser in parsers.items()}
    assert [
        (command, flag)
        for command, shown in manual["flags"].items()
        for flag in shown.split()
        if flag not in flags[command]
    ] == []


@each_manual
def test_combiners_keep_their_options(manual):
    present = {
        name: {field.name for field in dataclasses.fields(find_combiner(name).Config)} for name in combiner_names()
    }
    assert [name for name, options in manual["combiners"].items() if not set(options.split()) <= present[name]] == []
