"""Label untranscribed audio or source text with an ensemble, and write a folder for training a student."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from ..data.locations import audio_files
from ..options import TranscribeOptions
from ..support.errors import EnsembleError
from ..support.files import OutputFolder, digest
from ..support.progress import audio_progress, track
from .shared_flags import add_force_argument, load_ensemble, skipping_failures
from .translate import in_chunks, read_lines, with_text

if TYPE_CHECKING:
    from ..ensemble import Ensemble
    from ..training.labelling import Journal, Label

_MIN_AGREEMENT, _VOCABULARY_SIZE = 0.95, 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="audio files and folders, or files of sentences")
    parser.add_argument("--output", type=Path, required=True, metavar="DIR", help="a stopped run resumes here")
    add_force_argument(parser)
    parser.add_argument(
        "--min-agreement",
        type=float,
        metavar="SHARE",
        help=f"keep a label if the members alone write this share of its words (default: {_MIN_AGREEMENT})",
    )
    parser.add_argument("--num-shards", type=int, default=1, metavar="N", help="split the work among N commands")
    parser.add_argument("--shard-id", type=int, default=0, metavar="I", help="which of them this is, from 0")
    parser.add_argument("--vocab-type", choices=["word", "char", "unigram", "bpe"], help="default: unigram")
    parser.add_argument("--vocab-size", type=int, metavar="N", help=f"the most tokens (default: {_VOCABULARY_SIZE})")


def run(arguments: argparse.Namespace) -> None:
    if not 0 <= arguments.shard_id < arguments.num_shards:
        raise EnsembleError(f"--shard-id counts from 0 and must be below --num-shards, not {arguments.shard_id}.")
    if not 0 <= (arguments.min_agreement or 0) <= 1:
        raise EnsembleError(f"--min-agreement is a share from 0 to 1, not {arguments.min_agreement}.")
    output = Path(os.path.realpath(arguments.output))
    if any(output.is_relative_to(os.path.realpath(name)) for name in arguments.inputs):
        raise EnsembleError(f"{arguments.output} is among the inputs, so its clips would be labelled again. Move it.")
    ensemble = load_ensemble(arguments)
    _refuse_idle_flags(arguments, ensemble)
    if arguments.min_agreement is None:
        arguments.min_agreement = _MIN_AGREEMENT if len(ensemble.engine.members) > 1 else 0

    label = _label_speech if ensemble.engine.corpus.reads == "speech" else _label_text
    label(arguments, ensemble, OutputFolder(arguments.output, "label", arguments.force, map(Path, arguments.inputs)))


def _open_journal(arguments: argparse.Namespace, ensemble: "Ensemble") -> "Journal":
    from ..training.labelling import Journal

    return Journal(arguments.output, ensemble.engine.spec.digest(TranscribeOptions.typed(arguments)))


def _refuse_idle_flags(arguments: argparse.Namespace, ensemble: "Ensemble") -> None:
    from ..engine.corpora import BinarizedText, JoinedText

    corpus = ensemble.engine.corpus
    if isinstance(corpus, JoinedText):
        raise EnsembleError("A student reads one source, and these members read one each. Give one folder as --data.")
    if arguments.min_agreement and len(ensemble.engine.members) == 1:
        raise EnsembleError("--min-agreement would have no effect: a single member agrees with itself.")
    if corpus.reads == "text" and (idle := list(TranscribeOptions.typed(arguments))):
        raise EnsembleError(f"{TranscribeOptions.declared()[idle[0]].flag} is for speech, and these members read text.")
    if isinstance(corpus, BinarizedText) and (arguments.vocab_type or arguments.vocab_size):
        raise EnsembleError("--vocab-type and --vocab-size would have no effect: the student gets the members' tokens.")


def _label_speech(arguments: argparse.Namespace, ensemble: "Ensemble", folder: OutputFolder) -> None:
    from ..data.prepare import prepared_files
    from ..training.labelling import label_recordings
    from ..training.student_folder import write_speech_folder

    if pipes := [name for name in arguments.inputs if name == "-" or Path(name).is_fifo()]:
        raise EnsembleError(f"{pipes[0]} is a pipe, and clips are cut from files. Save it first.")
    options = TranscribeOptions.of(TranscribeOptions.typed(arguments))
    folder.check(*prepared_files(["train", "dev"]))
    journal = _open_journal(arguments, ensemble)
    files = {_key_of(Path(file)): file for given in arguments.inputs for file in audio_files(given)}
    keys = {file: key for key, file in files.items()}
    remaining = [files[key] for key in _remaining(arguments, list(files), journal)]
    with skipping_failures(len(remaining)) as skip:
        failed = set(remaining)
        with audio_progress(len(remaining)) as show:
            labelled = label_recordings(ensemble.engine, ensemble.system, remaining, folder, options, skip, show)
            for file, labels in labelled:
                journal.add(keys[file], labels)
                failed.remove(file)
        for file in failed:
            journal.add(keys[file], None)
        if (kept := _kept(arguments, list(files), journal)) is not None:
            normalize = ensemble.engine.spec.normalize
            kept = [label._replace(text=text) for label in kept if (text := normalize(label.text).strip())]
            write_speech_folder(folder, kept, _vocabulary(arguments, [label.text for label in kept]))
            print(f"Next: fairseq-ensemble train {arguments.output} --save-dir STUDENT")


def _label_text(arguments: argparse.Namespace, ensemble: "Ensemble", folder: OutputFolder) -> None:
    from ..engine.corpora import BinarizedText
    from ..engine.inputs import checked_sentences
    from ..training.labelling import label_sentences
    from ..training.student_folder import text_file_names, write_subword_folder, write_text_folder

    corpus = ensemble.engine.corpus
    flagged = (corpus.options.source_lang, corpus.options.target_lang)
    given = corpus.languages if isinstance(corpus, BinarizedText) else flagged
    languages = (given[0] or "source", given[1] or "target")
    folder.check(*text_file_names(languages), *([] if isinstance(corpus, BinarizedText) else ["sentencepiece.model"]))
    journal = _open_journal(arguments, ensemble)
    lines = [line for name in arguments.inputs for line in read_lines(name)]
    lines = checked_sentences(ensemble.engine, with_text(lines))
    corpus.warn_of_unknown_lines(lines)
    by_key = {digest(place, [text for _, text in chunk]): chunk for place, chunk in enumerate(in_chunks(lines))}
    for key in track(_remaining(arguments, list(by_key), journal), "Labelling"):
        journal.add(key, label_sentences(ensemble.engine, ensemble.system, by_key[key]))
    if (kept := _kept(arguments, list(by_key), journal)) is None:
        return
    if isinstance(corpus, BinarizedText):
        write_text_folder(folder, kept, languages, [corpus.source_dictionary, corpus.tokenizer.dictionary])
    else:
        texts = [text for label in kept for text in (label.source, label.text)]
        write_subword_folder(folder, kept, languages, _vocabulary(arguments, texts))
    print(f"Next: fairseq-ensemble train {arguments.output} --save-dir STUDENT")


def _key_of(file: Path) -> str:
    """A recording's key in the journal. A recording that has changed gets another, and is labelled again."""
    return digest(Path(os.path.realpath(file)), file.is_file() and (file.stat().st_size, file.stat().st_mtime_ns))


def _remaining(arguments: argparse.Namespace, keys: list[str], journal: "Journal") -> list[str]:
    done = journal.read()
    return [key for key in keys[arguments.shard_id :: arguments.num_shards] if done.get(key) is None]


def _kept(arguments: argparse.Namespace, keys: list[str], journal: "Journal") -> "list[Label] | None":
    """The labels with enough agreement, or None while other shards are at work."""
    done = journal.read()
    if waiting := sum(key not in done for key in keys):
        print(f"This shard is done. {waiting} of {len(keys)} parts are other shards', and the last writes the folder.")
        return None
    labels = [label for key in keys for label in done[key] or ()]
    least = arguments.min_agreement
    if not any(label.text.strip() for label in labels):
        raise EnsembleError("The members wrote no words for any of the inputs, so there is nothing to train on.")
    if not (kept := [label for label in labels if label.agreement >= least and label.text.strip()]):
        raise EnsembleError(f"None of {len(labels)} labels has an agreement of {least}. Give a lower --min-agreement.")
    print(f"Kept {len(kept)} of {len(labels)} labels, with an agreement of at least {least}.")
    return kept


def _vocabulary(arguments: argparse.Namespace, texts: list[str]) -> bytes:
    from ..data.prepare import train_sentencepiece

    return train_sentencepiece(texts, arguments.vocab_type or "unigram", arguments.vocab_size or _VOCABULARY_SIZE)
