"""Every option acts or is refused, by each way in."""

import io
import json
from contextlib import redirect_stderr
from dataclasses import fields

import pytest
import torch
from fairseq.dataclass.configs import GenerationConfig

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.cli.main import main
from fairseq_ensemble.flags import as_flag
from fairseq_ensemble.search.options import SearchOptions

from helpers import (
    MEMBERS,
    SPEECH,
    TINY,
    TRANSLATION,
    clip_rows,
    generate,
    interactive,
    joined,
    ours,
    train,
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


WAYS_IN = {
    "fairseq-generate": lambda data, own: generate(data, MEMBERS[:1], *SPEECH, as_flags(own)),
    "fairseq-interactive": lambda data, own: interactive(data, MEMBERS[:1], AUDIO, data, *SPEECH, as_flags(own)),
    "decode": decode_command,
    "transcribe": lambda data, own: subcommand("transcribe --json", *AUDIO, as_flags(own)),
    "Ensemble.decode": lambda data, own: Ensemble.load(MEMBERS[:1], data, **own).decode("test"),
    "Ensemble.transcribe": lambda data, own: Ensemble.load(MEMBERS[:1], **own).transcribe(AUDIO),
}
WITH_REFERENCES = {"fairseq-generate", "decode", "Ensemble.decode"}
# Each option, and the ways in where it must act. The others must refuse it.
OPTIONS = [
    ({"nbest": 2}, WAYS_IN),
    ({"max_len_b": 2}, WAYS_IN),
    ({"word_bonus": -9}, WAYS_IN),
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


@pytest.mark.parametrize("way", WAYS_IN)
def test_an_option_acts_or_is_refused(data, way):
    plain = WAYS_IN[way](data, {})
    for option, acting in OPTIONS:
        if way in acting:
            assert WAYS_IN[way](data, option) != plain, option
        else:
            with pytest.raises((EnsembleError, AssertionError), match=next(iter(option)).replace("_", ".")):
                WAYS_IN[way](data, option)


def test_each_of_fairseqs_search_flags_is_read_or_refused():
    read = {field.name for field in fields(SearchOptions)} | {"lm_path", "_name"}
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
