"""Every command and program in the README and the docs, with small members standing in for the large ones."""

import argparse
import io
import os
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import yaml

from fairseq_ensemble import Ensemble
from fairseq_ensemble.adaptation import recordings, utterances
from fairseq_ensemble.cli import train
from fairseq_ensemble.engine import ensemble_file
from fairseq_ensemble.search.beam import search as beam

import reference
from helpers import MEMBERS, ROOT, USER_DIR, clip_rows, fairseq, ours, run_installed, write_table

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
TINY_FOR = {
    "openai/whisper-tiny.en": "whisper-twin",
    "openai/whisper-base.en": "whisper",
    "facebook/wav2vec2-base-960h": "wav2vec2",
    "google-t5/t5-small": "t5",
    "google/flan-t5-base": "t5-twin",
}
MOMENT = "--max-update 1 --num-workers 0 --disable-validation"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [line for line in lines if line and not line.startswith(("make ", "pip ", "source ", "python examples/"))]


def each(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.name)


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory, tiny, text_data, text_members):
    """The files that the pages assume their reader has."""
    folder, rows = tmp_path_factory.mktemp("manual"), clip_rows()[:10]
    links = {hub_name: tiny(name) for hub_name, name in TINY_FOR.items()}
    links |= dict(zip(("a.pt", "b.pt", "c.pt"), MEMBERS, strict=False))
    links |= dict.fromkeys(("data-bin", "de-en", "fr-en"), text_data)
    links |= dict.fromkeys(("x.pt", "from-german.pt"), text_members["post_norm"])
    links |= dict.fromkeys(("y.pt", "from-french.pt"), text_members["lstm"])
    links |= {f"lectures/{audio.name}": audio for _, audio, _ in rows[:6]}
    links |= {f"corrected/{audio.name}": audio for _, audio, _ in rows[:6]}
    for name, target in (links | {"talk.wav": rows[0][1]}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).symlink_to(target)
    (folder / "recordings.csv").write_text("audio,text\n" + "".join(f"{audio},{text}\n" for _, audio, text in rows))
    (tiny("whisper-twin") / "normalizer.json").write_text("{}")  # or the English normaliser would ask the hub
    (whisper := shutil.copytree(tiny("whisper"), folder / "whisper")).joinpath("normalizer.json").write_text("{}")
    for name in ("english", "multilingual", "demo"):  # the built-in files as they are, but for their members' sizes
        settings = yaml.safe_load((ensemble_file.BUILT_IN / f"{name}.yaml").read_text())
        settings |= {
            "members": [whisper.name, "a.pt", "b.pt"],
            "on_demand": settings.get("on_demand") and [whisper.name],
        }
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(settings))
    (folder / "mine.yaml").write_text(*blocks(ROOT / "docs/decoding.md", "yaml"))
    (kaldi := folder / "recipe/data/test").mkdir(parents=True)
    (kaldi / "wav.scp").write_text("talk talk.wav\n")
    (folder / "terms.txt").write_text("lisinopril\n")
    for _, audio, text in rows[:6]:
        (folder / "corrected" / audio.name).with_suffix(".txt").write_text(text)
    (folder / "corrected.txt").write_text(rows[0][2])
    (folder / "theirs.jsonl").write_text("".join(f'{{"id": "{name}", "text": "{text}"}}\n' for name, _, text in rows))
    (folder / "in.txt").write_text("One two.\n")
    write_table(folder / "ref.tsv", ("id", "text"), ("u1", "one two"))
    (folder / "a.txt").write_text("u1 one two\n")
    (folder / "b.jsonl").write_text('{"id": "u1", "text": "one"}\n')
    (folder / "c.ctm").write_text("u1 1 0.0 0.4 one\nu1 1 0.5 0.4 too\n")
    return folder


@pytest.fixture
def in_readers_folder(page, readers_files, tmp_path, monkeypatch, short_drafts):
    monkeypatch.chdir(shutil.copytree(readers_files, tmp_path / "desk", symlinks=True))
    if not any(line.endswith("recordings.csv data") for line in commands(page)):
        data = tmp_path / "desk" / "data"
        data.mkdir()
        for subset in ("train", "dev", "test"):
            write_table(data / f"{subset}.tsv", ("id", "audio", "tgt_text"), *clip_rows()[:4])
        (data / "dict.txt").write_text("".join(f"{token} 1\n" for token in Ensemble.load("a.pt").tokens[4:]))
    for program in blocks(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", program):
            Path(named[1]).write_text(program)
    monkeypatch.setattr(ensemble_file, "BUILT_IN", tmp_path / "desk")
    monkeypatch.setattr(train, "subprocess", SimpleNamespace(call=lambda words: fairseq("train", words[3:], MOMENT)))
    monkeypatch.setattr(recordings, "_FEWEST_SECONDS", 0)
    monkeypatch.setattr(utterances, "_LEAST_SIMILARITY", 0)
    # An untrained member never stops by itself.
    monkeypatch.setattr(beam, "length_limits", lambda _, sources: sources.lengths.clamp_max(10))


def run(words):
    """In this process, and as one rank."""
    match words:
        case ["torchrun", _, _, "--no-python", *rest]:
            run(rest)
        case ["torchrun", _, _, "-m", "fairseq_ensemble", *rest] | ["fairseq-ensemble", *rest]:
            ours(rest, "--combiners log_linear" if rest[:2] == ["compare", "data"] else "")
        case ["python", script]:
            runpy.run_path(script)
        case ["fairseq-train", *rest]:
            fairseq("train", rest, MOMENT)
        case ["fairseq-generate", *rest]:
            assert "Generate test" in fairseq("generate", rest)
        case ["fairseq-hydra-train", "--config-dir", folder, *rest]:  # test_examples.py trains with this config
            shown = run_installed(words[0], "--config-dir", ROOT / folder, rest, "--cfg job")
            assert "feature: cqt" in shown.stdout, shown.stderr
        case _:
            assert words == []


@each(filter(commands, PAGES))
def test_commands(page, in_readers_folder, monkeypatch):
    for line in commands(page):
        words = shlex.split(os.path.expandvars(line.replace("$(fairseq-ensemble user-dir)", USER_DIR)), comments=True)
        if assignment := re.fullmatch(r"([A-Z_]+)=(.*)", words[0]):
            monkeypatch.setenv(*assignment.groups())
            words = words[1:]
        if "<" in words:
            given = Path(words[words.index("<") + 1]).read_bytes()
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(given)))
        run(words[: next((index for index, word in enumerate(words) if word in ("<", ">")), None)])


@each(page for page in PAGES if blocks(page, "python"))
def test_programs(page, in_readers_folder, monkeypatch):
    log_probs, classes = torch.randn(3, 40, 4).log_softmax(-1), torch.randint(4, (40,))
    package = type(sys)("my_package")
    monkeypatch.setitem(sys.modules, package.__name__, package)
    names = vars(package)
    names.update(dev_log_probs=log_probs, test_log_probs=log_probs, dev_classes=classes, test_classes=classes)
    for program in blocks(page, "python"):
        exec(program, names)
    for check in names.get("CONTRACT", ()):
        names["test_contract"](check)


class Parsed(Exception):
    pass


@each(page for page in PAGES if re.search("python (examples|benchmarks)/", page.read_text()))
def test_recipes_take_the_arguments_that_are_shown(page, monkeypatch):
    def parse_and_stop(parser):
        assert parser.parse_known_args()[1] == []
        raise Parsed

    for method in ("parse_args", "parse_intermixed_args"):
        monkeypatch.setattr(argparse.ArgumentParser, method, parse_and_stop)
    for command in re.findall(r"python ((?:examples|benchmarks)/[^`\n]+)", page.read_text()):
        monkeypatch.setattr(sys, "argv", command.split())
        monkeypatch.syspath_prepend((ROOT / sys.argv[0]).parent)
        if re.search("argparse|run_parts", (ROOT / sys.argv[0]).read_text()):
            with pytest.raises(Parsed):
                runpy.run_path(str(ROOT / sys.argv[0]), run_name="__main__")
        else:
            assert sys.argv[1:] == []


@pytest.mark.parametrize("name", reference.PAGES)
def test_the_generated_pages_are_current(name):
    assert (ROOT / "docs" / name).read_text() == reference.PAGES[name](), "run `make docs`"


def test_the_version_is_the_changelogs():
    version = re.search("^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1]
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == version
    assert f'version = "{version}"' in (ROOT / "pyproject.toml").read_text()


@each(PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
