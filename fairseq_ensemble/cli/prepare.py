"""Turn a speech corpus into manifests, a vocabulary and a config."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus", choices=["an4"], help="the layout of SOURCE")
    parser.add_argument("source", type=Path, metavar="SOURCE", help="the corpus, which is read in place")
    parser.add_argument("data", type=Path, metavar="DATA", help="the folder to write")
    parser.add_argument(
        "--vocab-type", choices=["word", "char", "unigram", "bpe"], default="word", help="default: word"
    )
    parser.add_argument("--vocab-size", type=int, default=10_000, help="the most tokens (default: 10000)")


def run(arguments: argparse.Namespace) -> None:
    from ..data.an4 import read_an4
    from ..data.prepare import train_sentencepiece, write_data_folder

    subsets = read_an4(arguments.source)
    texts = [utterance.text or "" for utterance in subsets["train"]]
    model = train_sentencepiece(texts, arguments.vocab_type, arguments.vocab_size)
    write_data_folder(arguments.data, subsets, arguments.source, model)
    for name, utterances in subsets.items():
        minutes, speakers = sum(u.frames for u in utterances) / 6000, len({u.speaker for u in utterances})
        print(f"{arguments.data / name}.tsv: {len(utterances)} utterances, {speakers} speakers, {minutes:.1f} minutes")
