"""Write a data folder that both our speech task and stock fairseq's can read."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import sentencepiece
import yaml

from ..errors import EnsembleError
from ..files import write_file
from .folder import DEFAULT_CONFIG, FORMAT_KEY, FORMAT_VERSION
from .manifest import Utterance, write_manifest

_SPECIAL_TOKENS = 4


def train_sentencepiece(texts: Sequence[str], kind: str, size: int) -> bytes:
    """A model of at most `size` pieces, with fairseq's special tokens in fairseq's order."""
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


def write_data_folder(folder: Path, subsets: Mapping[str, Sequence[Utterance]], audio_root: Path, model: bytes) -> None:
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    pieces = [processor.id_to_piece(index) for index in range(_SPECIAL_TOKENS, processor.get_piece_size())]
    write_file(folder / "sentencepiece.model", model)
    write_file(folder / "dict.txt", "".join(f"{piece} 1\n" for piece in pieces))
    for name, utterances in subsets.items():
        write_manifest(folder / f"{name}.tsv", utterances)
    config = {
        FORMAT_KEY: FORMAT_VERSION,
        "audio_root": str(audio_root.resolve()),
        "vocab_filename": "dict.txt",
        "bpe_tokenizer": {"bpe": "sentencepiece", "sentencepiece_model": "sentencepiece.model"},
        "input_channels": 1,
        "input_feat_per_channel": 80,
        "transforms": {"*": ["utterance_cmvn"]},
    }
    write_file(folder / DEFAULT_CONFIG, yaml.safe_dump(config, allow_unicode=True))
