"""Turn a speech corpus into manifests, a vocabulary and a config."""

import argparse
from pathlib import Path

from ..support.errors import EnsembleError
from ..support.files import OutputFolder
from .shared_flags import add_force_argument

_DEFAULT_VOCABULARIES = {"an4": "word", "librispeech": "unigram", "table": "char"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus", choices=list(_DEFAULT_VOCABULARIES), help="the layout of SOURCE")
    parser.add_argument(
        "source", type=Path, metavar="SOURCE", help="the corpus folder or the table; audio stays in place"
    )
    parser.add_argument("data", type=Path, metavar="DATA", help="the folder to write")
    add_force_argument(parser)
    vocabulary = parser.add_mutually_exclusive_group()
    defaults = ", ".join(f"{kind} for {corpus}" for corpus, kind in _DEFAULT_VOCABULARIES.items())
    vocabulary.add_argument(
        "--vocab-type",
        choices=["word", "char", "unigram", "bpe", "none"],
        help=f"default: {defaults}; pretrained members need none",
    )
    vocabulary.add_argument("--sentencepiece-model", type=Path, metavar="FILE", help="use this model's vocabulary")
    parser.add_argument("--vocab-size", type=int, default=10_000, metavar="N", help="the most tokens (default: 10000)")
    parser.add_argument("--subsets", metavar="A,B", help="librispeech: only these (default: all that are there)")
    parser.add_argument("--test-speakers", metavar="A,B|N", help="table: the test set's speakers, or how many")
    parser.add_argument(
        "--jobs", type=int, metavar="N", help="files to check at once (default: by the number of cores)"
    )


def run(arguments: argparse.Namespace) -> None:
    from ..data.prepare import prepare, read_sentencepiece, train_sentencepiece
    from ..data.raw_corpora import read_an4, read_librispeech, read_table_corpus

    if arguments.test_speakers is not None and arguments.corpus != "table":
        raise EnsembleError(f"--test-speakers applies only to a table: {arguments.corpus} has its own test set.")
    if arguments.corpus == "librispeech":
        corpus = read_librispeech(arguments.source, arguments.subsets and arguments.subsets.split(","))
    elif arguments.subsets:
        raise EnsembleError("--subsets applies only to librispeech.")
    elif arguments.corpus == "an4":
        corpus = read_an4(arguments.source)
    else:
        corpus = read_table_corpus(arguments.source, arguments.test_speakers)
    folder = OutputFolder(arguments.data, "prepare", arguments.force, inputs=[arguments.source])

    def build_vocabulary() -> bytes:
        if arguments.sentencepiece_model:
            return read_sentencepiece(arguments.sentencepiece_model)
        kind = arguments.vocab_type or _DEFAULT_VOCABULARIES[arguments.corpus]
        return train_sentencepiece(corpus.training_texts(), kind, arguments.vocab_size)

    jobs = arguments.jobs and max(1, arguments.jobs)
    tokens = prepare(corpus, folder, None if arguments.vocab_type == "none" else build_vocabulary, jobs)
    for name, utterances in corpus.subsets.items():
        minutes = sum(u.frames for u in utterances) / 6000
        speakers = len({u.speaker for u in utterances})
        print(f"{arguments.data / name}.tsv: {len(utterances)} utterances, {speakers} speakers, {minutes:.1f} minutes")
    if tokens:
        print(f"{arguments.data / 'dict.txt'}: {tokens} tokens")
