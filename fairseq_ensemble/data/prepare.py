"""Write a data folder for our speech task. Stock fairseq's can read it too, unless rows are spans or channels."""

import io
import logging
from collections.abc import Callable, Container, Iterable, Sequence
from pathlib import Path

import sentencepiece
import yaml

from ..support.errors import EnsembleError
from ..support.files import OutputFolder
from .folder import DEFAULT_CONFIG, FORMAT_KEY, FORMAT_VERSION, DataFolder
from .locations import split_location
from .manifest import format_manifest
from .raw_corpora import RawCorpus
from .vocabulary import SPECIAL_SYMBOLS

logger = logging.getLogger(__name__)

_JOURNAL = ".lengths.jsonl"
_HEADER_START = b"id\taudio\tn_frames\t"
_TRAINING_CONFIG = {
    "vocab_filename": "dict.txt",
    "bpe_tokenizer": {"bpe": "sentencepiece", "sentencepiece_model": "sentencepiece.model"},
    "input_channels": 1,
    "input_feat_per_channel": 80,
    "transforms": {"*": ["utterance_cmvn"]},
}


def train_sentencepiece(texts: Sequence[str], kind: str, size: int) -> bytes:
    """Trains a SentencePiece model of at most `size` subwords, with fairseq's special tokens in fairseq's order."""
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=model,
            model_type=kind,
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",
            bos_id=0,
            pad_id=1,
            eos_id=2,
            unk_id=3,
            minloglevel=2,
        )
    except RuntimeError as error:
        raise EnsembleError(f"Cannot build a {kind} vocabulary of {size} tokens: {error}") from None
    return model.getvalue()


def read_sentencepiece(path: Path) -> bytes:
    """Reads a SentencePiece model file, and checks that it is one."""
    try:
        return sentencepiece.SentencePieceProcessor(model_file=str(path)).serialized_model_proto()
    except (OSError, RuntimeError, ValueError):
        raise EnsembleError(f"{path} is missing, or is not a SentencePiece model.") from None


def prepared_files(subsets: Iterable[str], has_vocabulary: bool = True) -> list[str]:
    """The names of the files that `prepare` writes."""
    vocabulary = ["sentencepiece.model", "dict.txt"] if has_vocabulary else []
    return [*(f"{name}.tsv" for name in subsets), DEFAULT_CONFIG, *vocabulary]


def prepare(
    corpus: RawCorpus, folder: OutputFolder, build_vocabulary: Callable[[], bytes] | None, jobs: int | None = None
) -> int:
    """Check the audio, write the folder, and return the number of tokens. A stopped run resumes."""
    folder.check(*prepared_files(corpus.subsets, build_vocabulary is not None))
    corpus.warn_of_weak_split()
    corpus.measure(folder.path / _JOURNAL, jobs)
    files: dict[str, str | bytes] = {f"{name}.tsv": format_manifest(rows) for name, rows in corpus.subsets.items()}
    has_parts = any(split_location(corpus.location_of(row))[1:] != (None, None) for row in corpus.utterances)
    # Subsets with absolute paths are added to any others of that kind, as when each is prepared from its own folder.
    earlier = DataFolder(folder.path).config if folder.is_unchanged(DEFAULT_CONFIG) else {}
    adds_subsets = corpus.audio_root is None and FORMAT_KEY in earlier and "audio_root" not in earlier
    config = earlier if adds_subsets else {FORMAT_KEY: 1}  # so that earlier releases open every folder that they can
    config |= {FORMAT_KEY: FORMAT_VERSION} if has_parts else {}
    config |= {} if corpus.audio_root is None else {"audio_root": str(corpus.audio_root.resolve())}
    tokens = 0
    if build_vocabulary is not None:
        model = build_vocabulary()
        processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        symbols = [token for token in map(processor.id_to_piece, range(len(processor))) if token not in SPECIAL_SYMBOLS]
        files |= {"sentencepiece.model": model, "dict.txt": "".join(f"{symbol} 1\n" for symbol in symbols)}
        config |= _TRAINING_CONFIG
        tokens = len(SPECIAL_SYMBOLS) + len(symbols)
    files[DEFAULT_CONFIG] = yaml.safe_dump(config, allow_unicode=True)
    with folder.locked():
        folder.write(files)
        if not adds_subsets:
            _remove_earlier_manifests(folder, files)
    return tokens


def _remove_earlier_manifests(folder: OutputFolder, written: Container[str]) -> None:
    """Removes them because their rows may now be in the training set, and their paths are relative to another root."""
    for path in sorted(folder.path.glob("*.tsv")):
        with path.open("rb") as file:
            if path.name in written or file.read(len(_HEADER_START)) != _HEADER_START:
                continue
        if folder.is_unchanged(path.name):
            path.unlink()
            logger.warning("Removed %s, which an earlier run wrote.", path)
        else:
            logger.warning("%s stays. Check that its audio is found, and that its rows are not trained on.", path)
