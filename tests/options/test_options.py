"""Every option acts or is refused, through each entry point."""

import io
import json
from contextlib import redirect_stderr
from dataclasses import fields
from unittest import mock

import pytest
import torch
import yaml
from fairseq.dataclass.configs import GenerationConfig

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.cli.main import build_parser, main
from fairseq_ensemble.engine import ensemble_file
from fairseq_ensemble.engine.spec import EnsembleSpec
from fairseq_ensemble.options import Options, subcommands
from fairseq_ensemble.recordings.formats import FORMATS
from fairseq_ensemble.support.arguments import as_flag
from fairseq_ensemble.training.presets import PRESETS

from helpers import (
    MEMBERS,
    SPEECH,
    TINY,
    TRANSLATION,
    clip_rows,
    fairseq,
    generate,
    interactive,
    joined,
    ours,
    train,
    words_of,
    write_table,
)

ROWS = clip_rows()[:2]
AUDIO = [audio for _, audio, _ in ROWS]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("options")
    write_table(folder / "test.tsv", ("id", "audio", "tgt_text"), *((name, audio, "NO NO") for name, audio, _ in ROWS))
    return folder


def as_flags(options):
    return [word for name, value in options.items() for word in [as_flag(name), *([] if value is True else [value])]]


def subcommand(*arguments):
    with redirect_stderr(io.StringIO()) as errors:
        try:
            return ours(*arguments, "--path", [joined(MEMBERS[:1])])
        except (AssertionError, SystemExit):
            raise EnsembleError(errors.getvalue()) from None


def decode_command(data, options):
    subcommand("decode", data, "--output", data / "out.jsonl", as_flags(options))
    return (data / "out.jsonl").read_text()


ENTRY_POINTS = {
    "fairseq-generate": lambda data, options: generate(data, MEMBERS[:1], *SPEECH, as_flags(options)),
    "fairseq-interactive": lambda data, options: interactive(
        data, MEMBERS[:1], AUDIO, data, *SPEECH, as_flags(options)
    ),
    "decode": decode_command,
    "transcribe": lambda data, options: subcommand("transcribe --json", *AUDIO, as_flags(options)),
    "Ensemble.decode": lambda data, options: Ensemble.load(MEMBERS[:1], data, **options).decode("test"),
    "Ensemble.transcribe": lambda data, options: Ensemble.load(MEMBERS[:1], **options).transcribe(AUDIO),
}
WITH_REFERENCES = {"fairseq-generate", "decode", "Ensemble.decode"}
# Each option, and the entry points where it must act. The others must refuse it.
OPTIONS = [
    ({"nbest": 2}, ENTRY_POINTS),
    ({"max_len_b": 2}, ENTRY_POINTS),
    ({"word_bonus": -9}, ENTRY_POINTS),
    ({"candidates": 3}, ()),
    ({"selector_options": "weights=1"}, ()),
    ({"prefix_size": 1}, WITH_REFERENCES),
    ({"bagging": True}, ()),
    ({"feature": "cqt"}, ()),
    ({"eos_token": "NO"}, ()),
    ({"iter_decode_max_iter": 3}, ()),
    ({"lm_weight": 0.5}, ()),
    ({"sampling_topk": 3}, ()),
    ({"language": "de"}, ()),
    ({"match_source_len": True}, ()),
]


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_an_option_acts_or_is_refused(data, entry_point):
    plain = ENTRY_POINTS[entry_point](data, {})
    for option, acting in OPTIONS:
        if entry_point in acting:
            assert ENTRY_POINTS[entry_point](data, option) != plain, option
        else:
            with pytest.raises((EnsembleError, AssertionError), match=next(iter(option)).replace("_", ".")):
                ENTRY_POINTS[entry_point](data, option)


def test_each_of_fairseqs_search_flags_is_read_or_refused():
    read = {*Options.declared(), "_name"}
    for name in {field.name for field in fields(GenerationConfig)} - read:
        with pytest.raises(EnsembleError, match=f"'{name}' is not a flag that can be used here"):
            Ensemble.load(MEMBERS[0], **{name: "changed"})


def test_the_seed_governs_sampling_and_leaves_the_programs_own_alone():
    def sample(seed):
        return Ensemble.load(MEMBERS[0], sampling=True, temperature=9, beam=1, seed=seed).transcribe(AUDIO)

    assert sample(1) == sample(1) != sample(2)
    ensemble, state = Ensemble.load(MEMBERS[0], sampling=True, seed=1), torch.get_rng_state()
    ensemble.transcribe(AUDIO)
    assert torch.equal(torch.get_rng_state(), state)


def test_training_refuses_a_decoding_flag(speech_data, tmp_path):
    with pytest.raises(EnsembleError, match="--combiner is for decoding"):
        train(speech_data, tmp_path, 1, *TINY, "--combiner max")


def test_speech_refuses_a_second_data_folder(data):
    with pytest.raises(EnsembleError, match="DATA names 2 folders"):
        generate([f"{data}:{data}"], MEMBERS[:1], *SPEECH)


def test_a_small_max_tokens_and_short_language_flags(text_data, text_members, tmp_path, capsys):
    command = ["decode", str(text_data), "--path", str(text_members["lstm"]), "--output", str(tmp_path / "out")]
    assert main([*command, "--max-tokens", "5"]) == 1 and "raise --max-tokens" in capsys.readouterr().err
    assert main([*command, "-s", "src", "-t", "tgt"]) == 0
    texts = [json.loads(line)["text"] for line in (tmp_path / "out").read_text().splitlines()]
    assert texts == generate(text_data, [text_members["lstm"]], *TRANSLATION).best


# For each stored option: what a file says, and the flag against it, which is the default wherever that can be typed.
AGAINST_A_FILE = {
    "members": (["a.pt"], "b.pt"),
    "data": ("theirs", "mine"),
    "config_yaml": ("other.yaml", "config.yaml"),
    "member_tokenizers": (["a.model"], "b.model"),
    "joint_ctc_weight": (0.3, 0.0),
    "lm_path": ("a.pt", "b.pt"),
    "combiner": ("max", "average"),
    "combiner_weights": ([1, 2], "1,1"),
    "combiner_state": ("a", "b"),
    "combiner_options": ({"a": 1}, "a=2"),
    "selector": ("mbr", "none"),
    "selector_state": ("a", "b"),
    "selector_options": ({"a": 1}, "a=2"),
    "word_confidence": ([1, 2], "0,0"),
    "search": ("consensus", "beam"),
    "on_demand": (["a.pt"], "b.pt"),
    "doubt": (0.5, Options.doubt),
    "expected_language": ("de", "en"),
    "beam": (1, 5),
    "beam_stop": ("exact", "stock"),
    "candidates": (3, 12),
    "lenpen": (2, 1.0),
    "unkpen": (2, 0.0),
    "temperature": (2, 1.0),
    "lm_weight": (2, 0.0),
    "word_bonus": (2, 0.0),
    "no_repeat_ngram_size": (2, 0),
    "prefix_size": (2, 0),
    "min_len": (2, 1),
    "max_len_a": (2, 0.0),
    "max_len_b": (2, 200),
    "language": ("de", "en"),
    "source_lang": ("de", "en"),
    "target_lang": ("de", "en"),
    "source_prefix": ("summarize: ", ""),
    "post_process": ("letter", "sentencepiece"),
    "equivalents": ("a.txt", "b.txt"),
    "normalizer": ("basic", "none"),
    "task_prompt": ("translate", "transcribe"),
    "bleu_tokenizer": ("zh", "13a"),
    "precision": ("int8", "float32"),
    "padding_stride": (4, 1),
    "max_source_positions": (99, 1024),
    "max_target_positions": (99, 1024),
}
COMMAND_LINES = {
    "transcribe": "transcribe a.wav --format json",
    "translate": "translate in.txt",
    "label": "label a.wav --output out",
    "decode": "decode mine --output out",
    "compare": "compare mine",
    "fit": "fit mine --objective wer --output out.yaml",
    "boost": "boost mine --output out",
}


class Reached(Exception):
    """Carries the options with which an ensemble was about to be built."""


def options_reached(entry_point, values):
    """`values` are given over mine.yaml."""
    declared = Options.declared()
    flags = [
        f"{declared[name].flag}={value}"
        for name, value in values.items()
        if name != "data" or entry_point in ("transcribe", "translate", "label")
    ]

    def stop(_, options, *__):
        raise Reached(options)

    with mock.patch.object(EnsembleSpec, "__init__", stop), pytest.raises(Reached) as reached:
        if entry_point == "Python":
            Ensemble.load(ensemble="mine.yaml", **values)
        elif entry_point in COMMAND_LINES:
            main(words_of([COMMAND_LINES[entry_point], "--ensemble mine.yaml", flags]))
        else:
            command, reads = entry_point.split()
            fairseq(command, "mine", *(SPEECH if reads == "speech" else TRANSLATION), "--ensemble mine.yaml", flags)
    return reached.value.args[0]


@pytest.mark.parametrize(
    "entry_point", ["Python", *COMMAND_LINES, "generate speech", "generate text", "interactive text"]
)
def test_a_given_option_wins_over_a_file_even_at_its_default(entry_point, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.txt").touch()
    stored = {name: declared for name, declared in Options.declared().items() if declared.stored}
    assert stored.keys() == AGAINST_A_FILE.keys()
    assert all(declared.default in (None, (), AGAINST_A_FILE[name][1]) for name, declared in stored.items())
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump({name: pair[0] for name, pair in AGAINST_A_FILE.items()}))
    reads = entry_point.partition(" ")[2]
    offered = [
        name
        for name, declared in stored.items()
        if entry_point == "Python" or ("fairseq-generate" if reads else entry_point) in declared.commands
        if not reads or declared.reads in (None, reads)
    ]
    found = options_reached(entry_point, {name: AGAINST_A_FILE[name][1] for name in offered})
    assert {name: getattr(found, name) for name in offered} == {
        name: stored[name].checked(AGAINST_A_FILE[name][1]) for name in offered
    }
    from_file, found = ensemble_file.read_ensemble_file("mine.yaml"), options_reached(entry_point, {})
    assert all(getattr(found, name) == value for name, value in from_file.items() if name != "data")


def test_fairseq_generate_prints_the_beam_that_it_used(data, caplog):
    (data / "greedy.yaml").write_text(f"members: [{MEMBERS[0]}]\nbeam: 1\n")
    for flags, beam in (("", 1), ("--beam 5", 5)):
        with caplog.at_level("INFO", "fairseq_ensemble"):
            found = generate(data, [data / "greedy.yaml"], *SPEECH, flags)
        assert f"beam={beam}:" in found.summary and f"--beam {beam}" in caplog.text
        assert found.scores == generate(data, MEMBERS[:1], *SPEECH, f"--beam {beam}").scores


def test_declarations_list_what_higher_packages_define():
    assert ", ".join(FORMATS) in subcommands.TranscriptArguments.declared()["format"].help
    assert all(
        tuple(presets) == subcommands.TrainArguments.declared()["preset"].choices for presets in PRESETS.values()
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("prepare htk here there", "Unknown LAYOUT 'htk'. Choose from: an4"),
        ("label a.wav --output out --num-shards two", "--num-shards must be a whole number"),
        ("compare --references a --hypotheses b --seconds ten", "--seconds must be a list of numbers"),
        ("compare data --references a", "DATA is for comparing members, and --references for comparing files"),
    ],
)
def test_a_subcommands_own_argument_is_checked(line, message, capsys):
    assert main(line.split()) == 1 and message in capsys.readouterr().err


@pytest.mark.parametrize(
    "line", ["explain", "explain a.wav --id u1", "decode data", "train d --save-dir s --members 2 --features mel"]
)
def test_a_missing_or_conflicting_argument_is_a_usage_error(line):
    with pytest.raises(SystemExit, match="2"):
        main(line.split())


def test_help_shows_only_what_acts():
    helps = {name: parser.format_help() for name, parser in build_parser()._actions[-1].choices.items()}
    assert "--language" in helps["transcribe"] and "--source-lang" not in helps["transcribe"]
    assert "--source-lang" in helps["translate"] and "--track" not in helps["translate"]
    assert "combiner and selector:" in helps["decode"] and "--combiner " not in helps["compare"]
