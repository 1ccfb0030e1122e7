"""The `label` subcommand: pseudo-labelling, in shards that can be stopped and resumed."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..data.locations import audio_files, file_of
from ..options import TranscribeOptions
from ..options.subcommands import LabelArguments
from ..support.errors import EnsembleError
from ..support.files import OutputFolder, digest
from ..support.progress import audio_progress, track
from .decode import in_chunks, non_blank, read_lines
from .shared import load_ensemble, skipping_failures

if TYPE_CHECKING:
    from ..ensemble import Ensemble
    from ..training.labelling import Journal, Label


def label(arguments: LabelArguments) -> None:
    """Label untranscribed audio or source text with an ensemble, and write a folder for training a student."""
    if not 0 <= arguments.shard_id < arguments.num_shards:
        raise EnsembleError(f"--shard-id counts from 0 and must be below --num-shards, not {arguments.shard_id}.")
    output = Path(os.path.realpath(arguments.output))
    if any(output.is_relative_to(os.path.realpath(name)) for name in arguments.inputs):
        raise EnsembleError(f"{arguments.output} is among the inputs, so its clips would be labelled again. Move it.")
    ensemble = load_ensemble(arguments)
    _refuse_unused_flags(arguments, ensemble)
    if len(ensemble.engine.members) == 1:
        arguments = replace(arguments, min_agreement=0)
    folder = OutputFolder(arguments.output, "label", arguments.force, map(Path, arguments.inputs))
    if ensemble.engine.corpus.reads == "speech":
        _label_speech(arguments, ensemble, folder)
    else:
        _label_text(arguments, ensemble, folder)


def _open_journal(arguments: LabelArguments, ensemble: "Ensemble") -> "Journal":
    from ..training.labelling import Journal

    return Journal(arguments.output, ensemble.engine.spec.digest(arguments.typed_for(TranscribeOptions)))


def _refuse_unused_flags(arguments: LabelArguments, ensemble: "Ensemble") -> None:
    from ..engine.corpora import BinarizedText, JoinedText

    corpus = ensemble.engine.corpus
    if isinstance(corpus, JoinedText):
        raise EnsembleError("A student reads one source, and these members read one each. Give one folder as --data.")
    if "min_agreement" in arguments.given and arguments.min_agreement and len(ensemble.engine.members) == 1:
        raise EnsembleError("--min-agreement would have no effect: a single member agrees with itself.")
    if corpus.reads == "text" and (unused := list(arguments.typed_for(TranscribeOptions))):
        raise EnsembleError(
            f"{TranscribeOptions.declared()[unused[0]].flag} is for speech, and these members read text."
        )
    if isinstance(corpus, BinarizedText) and arguments.given & {"vocab_type", "vocab_size"}:
        raise EnsembleError("--vocab-type and --vocab-size would have no effect: the student gets the members' tokens.")


def _label_speech(arguments: LabelArguments, ensemble: "Ensemble", folder: OutputFolder) -> None:
    from ..data.prepare import prepared_files, train_sentencepiece
    from ..training.labelling import label_recordings
    from ..training.student_folder import write_speech_folder

    if pipes := [name for name in arguments.inputs if name == "-" or Path(name).is_fifo()]:
        raise EnsembleError(f"{pipes[0]} is a pipe, and clips are cut from files. Save it first.")
    options = TranscribeOptions.of(arguments.typed_for(TranscribeOptions))
    folder.check(*prepared_files(["train", "dev"]))
    journal = _open_journal(arguments, ensemble)
    files = {_journal_key(file): file for given in arguments.inputs for file in audio_files(given)}
    keys = {file: key for key, file in files.items()}
    remaining = [files[key] for key in _unfinished_keys(arguments, list(files), journal)]
    with skipping_failures(len(remaining)) as skip:
        failed = set(remaining)
        with audio_progress(len(remaining)) as show:
            labelled = label_recordings(ensemble.engine, ensemble.system, remaining, folder, options, skip, show)
            for file, labels in labelled:
                journal.add(keys[file], labels)
                failed.remove(file)
        for file in failed:
            journal.add(keys[file], None)
        if (kept := _accepted_labels(arguments, list(files), journal)) is not None:
            normalize = ensemble.engine.spec.normalize
            kept = [label._replace(text=text) for label in kept if (text := normalize(label.text).strip())]
            vocabulary = train_sentencepiece([label.text for label in kept], arguments.vocab_type, arguments.vocab_size)
            write_speech_folder(folder, kept, vocabulary)
            print(f"Next: fairseq-ensemble train {arguments.output} --save-dir STUDENT")


def _label_text(arguments: LabelArguments, ensemble: "Ensemble", folder: OutputFolder) -> None:
    from ..data.prepare import train_sentencepiece
    from ..engine.corpora import BinarizedText
    from ..engine.inputs import checked_sentences
    from ..training.labelling import label_sentences
    from ..training.student_folder import text_file_names, text_files, write_subword_folder

    corpus = ensemble.engine.corpus
    source, target = corpus.options.source_lang, corpus.options.target_lang
    if isinstance(corpus, BinarizedText):
        source, target = corpus.languages
    languages = (source or "source", target or "target")
    folder.check(*text_file_names(languages), *([] if isinstance(corpus, BinarizedText) else ["sentencepiece.model"]))
    journal = _open_journal(arguments, ensemble)
    lines = [line for name in arguments.inputs for line in read_lines(name)]
    lines = checked_sentences(ensemble.engine, non_blank(lines))
    corpus.warn_of_unknown_lines(lines)
    by_key = {digest(index, [text for _, text in chunk]): chunk for index, chunk in enumerate(in_chunks(lines))}
    for key in track(_unfinished_keys(arguments, list(by_key), journal), "Labelling"):
        journal.add(key, label_sentences(ensemble.engine, ensemble.system, by_key[key]))
    if (kept := _accepted_labels(arguments, list(by_key), journal)) is None:
        return
    if isinstance(corpus, BinarizedText):
        folder.write(text_files(kept, languages, [corpus.source_dictionary, corpus.target_dictionary]))
    else:
        texts = [text for label in kept for text in (label.source, label.text)]
        vocabulary = train_sentencepiece(texts, arguments.vocab_type, arguments.vocab_size)
        write_subword_folder(folder, kept, languages, vocabulary)
    print(f"Next: fairseq-ensemble train {arguments.output} --save-dir STUDENT")


def _journal_key(location: str) -> str:
    """A recording's key in the journal. A recording that has changed gets another, and is labelled again."""
    file = file_of(location)
    return digest(Path(os.path.realpath(location)), file.is_file() and (file.stat().st_size, file.stat().st_mtime_ns))


def _unfinished_keys(arguments: LabelArguments, keys: list[str], journal: "Journal") -> list[str]:
    done = journal.read()
    return [key for key in keys[arguments.shard_id :: arguments.num_shards] if done.get(key) is None]


def _accepted_labels(arguments: LabelArguments, keys: list[str], journal: "Journal") -> "list[Label] | None":
    """The labels with enough agreement, or None while other shards are at work."""
    done = journal.read()
    if waiting := sum(key not in done for key in keys):
        print(f"This shard is done. {waiting} of {len(keys)} parts are other shards', and the last writes the folder.")
        return None
    labels = [label for key in keys for label in done[key] or ()]
    minimum = arguments.min_agreement
    if not any(label.text.strip() for label in labels):
        raise EnsembleError("The members wrote no words for any of the inputs, so there is nothing to train on.")
    if not (kept := [label for label in labels if label.agreement >= minimum and label.text.strip()]):
        raise EnsembleError(
            f"None of {len(labels)} labels has an agreement of {minimum}. Give a lower --min-agreement."
        )
    print(f"Kept {len(kept)} of {len(labels)} labels, with an agreement of at least {minimum}.")
    return kept
