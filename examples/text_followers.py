"""Text members side by side.

python examples/text_followers.py t5 FLORES runs/t5                  # a folder with devtest.en and devtest.de
python examples/text_followers.py spelling cmudict.dict runs/spelling

`spelling` trains two members to spell a word from its phonemes: one writes characters, and one subwords.
"""

import argparse
import subprocess
from pathlib import Path

import sentencepiece

from fairseq_ensemble import Ensemble, System, build_combiner
from fairseq_ensemble.selection import build_selector

from cmudict import training_job, transformer
from cmudict_data import read_pronunciations, split_of
from score_table import print_scores
from training_jobs import tool, train

T5 = ["google-t5/t5-small", "google/flan-t5-base"]
VOCABULARIES = {"characters": {"model_type": "char"}, "subwords": {"model_type": "bpe", "vocab_size": 150}}


def systems_of(names: list[str]) -> dict[str, System]:
    alone = {name: System(members=[position]) for position, name in enumerate(names)}
    return alone | {name: System(build_combiner(name)) for name in ("average", "geometric")}


def t5(flores: Path, run: Path, rows: int, _: int) -> None:
    run.mkdir(parents=True, exist_ok=True)
    for language in ("en", "de"):
        lines = (flores / f"devtest.{language}").read_text().splitlines(keepends=True)
        (run / f"test.{language}").write_text("".join(lines[:: len(lines) // rows][:rows]))
    decoded = Ensemble.load(T5, run, source_lang="en", target_lang="de", beam=1).decode("test", systems_of(T5))
    for metric in ("bleu", "chrf"):
        print_scores(decoded.references, decoded.hypotheses, T5, metric)


def prepare(pronunciations: dict[str, str], folder: Path, rows: int, **vocabulary: object) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    words = {
        split: [word for word in pronunciations if split_of(word) == split] for split in ("train", "valid", "test")
    }
    for split in ("valid", "test"):
        words[split] = words[split][:: max(1, len(words[split]) // rows)][:rows]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(words["train"]), model_prefix=folder / "pieces", minloglevel=2, **vocabulary
    )
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(folder / "pieces.model"))
    for split, split_words in words.items():
        (folder / f"{split}.phonemes").write_text("".join(f"{pronunciations[word]}\n" for word in split_words))
        (folder / f"{split}.text").write_text(
            "".join(" ".join(word) + "\n" for word in pieces.encode(split_words, out_type=str))
        )
    splits = [f"--{split}pref={folder / split}" for split in words]
    command = [tool("fairseq-preprocess"), "-s", "phonemes", "-t", "text", *splits, f"--destdir={folder / 'data'}"]
    subprocess.run(command, check=True, capture_output=True)


def spelling(dictionary: Path, run: Path, rows: int, updates: int) -> None:
    pronunciations, jobs = read_pronunciations(dictionary), {}
    for name, vocabulary in VOCABULARIES.items():
        if not (run / name / "data").is_dir():
            prepare(pronunciations, run / name, rows, **vocabulary)
        jobs[name] = training_job(run / name, "member", updates, f"{transformer(1, 1, 64, 128)} --lr 0.008")
    train(list(jobs.values()))
    for names in (list(jobs), list(jobs)[::-1]):
        ensemble = Ensemble.load(
            [jobs[name].checkpoint for name in names],
            [run / name / "data" for name in names],
            member_tokenizers=[run / name / "pieces.model" for name in names],
            post_process="sentencepiece",
            max_len_b=30,
        )
        rescoring = System(build_combiner("geometric"), selector=build_selector("rescore"))
        decoded = ensemble.decode("test", systems_of(names) | {"rescore": rescoring})
        print(f"Led by {names[0]}")
        print_scores(decoded.references, decoded.hypotheses, names, "cer")


def main() -> None:
    experiments = {"t5": t5, "spelling": spelling}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("run", type=Path, help="the folder to work in")
    parser.add_argument("--rows", type=int, help="of the test set, evenly spread (default: 100 for t5, else 500)")
    parser.add_argument("--updates", type=int, default=1500, help="of each trained member (default: %(default)s)")
    arguments = parser.parse_args()
    rows = arguments.rows or (100 if arguments.experiment == "t5" else 500)
    experiments[arguments.experiment](arguments.corpus, arguments.run, rows, arguments.updates)


if __name__ == "__main__":
    main()
