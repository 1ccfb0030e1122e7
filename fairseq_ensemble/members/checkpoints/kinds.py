"""The kinds of fairseq checkpoint: speech encoder-decoders, `wav2vec_ctc`, translation and language models."""

import copy
import logging
from collections.abc import Hashable
from functools import lru_cache, partial
from pathlib import Path

import torch
from fairseq.data.data_utils import collate_tokens
from fairseq.models import BaseFairseqModel
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from ...data.checkpoints import MemberFile
from ...data.feature_source import require_stored_feature
from ...data.folder import DataFolder
from ...data.vocabulary import EOS, PAD, Vocabulary, read_symbols
from ...features import FEATURES, Audio, FeatureConfig, FrontEnd, count_frames
from ...features.base import WaveformBatch
from ...features.front_end import batch_waveforms
from ...models.stock_repairs import mask_padding, report_attention
from ...options import Options
from ...support.errors import EnsembleError
from ..location import Location
from ..member import Group, Member, MemberSpec, Source, Traits, order_of
from ..token_set import Letters
from ..unpadded import CtcGroup, OneAtATime
from .base import Checkpoint, StubTask
from .fairseq_data import as_dictionary, stock_transform
from .generic import LanguageModelGroup

logger = logging.getLogger(__name__)

_WAV2VEC_CTC_HEAD = "w2v_encoder.proj.weight"


@lru_cache(maxsize=2)
def _shared_signals(audio: Audio, sample_rate: int) -> WaveformBatch:
    """A recording's signals, cached: members take turns at each recording, so one STFT serves them all."""
    return batch_waveforms([audio], sample_rate)


class SpeechCheckpoint(Checkpoint):
    """A speech encoder-decoder, ours or stock, that reads a feature such as a filter bank."""

    reads = "speech"

    def __init__(self, location: Location, options: Options) -> None:
        super().__init__(location, options)
        if self.tokenizer is None and not options.data:
            raise EnsembleError(f"{self.name} holds no dictionary. Give the folder it was trained from as --data.")
        self._folder = DataFolder(Path(options.data or ""), options.config_yaml)
        self._front_ends: dict[str, FrontEnd] = {}  # by subset
        stored = self.file.settings and self.file.settings.feature
        bins = self.file.model_config.get("input_feat_per_channel", 80)
        self.feature = stored or FeatureConfig(
            "fbank", self._folder.stock_sample_rate(self.file.train_subset, options.gen_subset), bins, "data_config"
        )
        self.sample_rate = self.feature.sample_rate
        self._front_end = FrontEnd([self.feature], None if stored else stock_transform(self._folder, "_eval"))

    @classmethod
    def fits(cls, file: MemberFile, options: Options) -> bool:
        return file.is_speech

    def for_subset(self, subset: str) -> MemberSpec:
        """The member as it reads one subset, on which a stock member's transforms can depend."""
        if self.file.settings is not None:
            return self
        if subset not in self._front_ends:
            self._front_ends[subset] = FrontEnd([self.feature], stock_transform(self._folder, subset))
        spec = copy.copy(self)
        spec._front_end = self._front_ends[subset]
        return spec

    @property
    def input_key(self) -> Hashable:
        return self.feature

    def check_stored_features(self, matrix: Tensor, location: str) -> None:
        require_stored_feature(matrix, location, self._folder.stored_feature, self.feature, self.name)

    def prepare(self, source: Audio | Tensor) -> Tensor:
        if isinstance(source, Audio):
            signals = _shared_signals(source, self.sample_rate)
            frames = count_frames(int(signals.lengths[0]), self.sample_rate)
            source = FEATURES[self.feature.name](signals, self.feature.bins)[0, :frames]
        return self._front_end.normalize(source, self.feature)

    def load(self, device: torch.device, dtype: torch.dtype) -> nn.Module:
        model = super().load(device, dtype)
        mask_padding(model)
        report_attention(model)
        return model

    def _stub_task(self) -> StubTask:
        return StubTask(as_dictionary(self._symbols), input_width=self.feature.width)


def _data_config(options: Options) -> dict:
    return DataFolder(Path(options.data or ""), options.config_yaml).config


class WaveformCheckpoint(Checkpoint):
    """A stock speech encoder-decoder that reads the waveform, such as one with a wav2vec encoder."""

    reads = "speech"

    def __init__(self, location: Location, options: Options) -> None:
        super().__init__(location, options)
        self.sample_rate = _data_config(options).get("use_sample_rate", 16_000)

    @classmethod
    def fits(cls, file: MemberFile, options: Options) -> bool:
        if not file.is_speech or any(".subsample." in name for name in file.weight_shapes):
            return False
        has_wav2vec = any(".w2v_model." in name for name in file.weight_shapes)
        return has_wav2vec or bool(_data_config(options).get("use_audio_input"))

    def prepare(self, source: Audio) -> Tensor:
        # Stock fairseq standardises whatever `standardize_audio` says, because it tests that method without calling it.
        samples = source.at_rate(self.sample_rate)
        return layer_norm(samples, samples.shape)

    def build_group(self, member: Member) -> Group:
        return OneAtATime(super().build_group(member))


class Wav2VecCtcCheckpoint(Checkpoint):
    """A wav2vec model that fairseq fine-tuned with a CTC head."""

    reads = "speech"
    has_decoder = False

    def __init__(self, location: Location, options: Options) -> None:
        super().__init__(location, options)
        self.has_ctc_head = True
        self.traits = Traits()  # stock fairseq has no search for these
        self.sample_rate = self.file.task_config.get("sample_rate") or 16_000
        symbols = self.file.stored_symbols or self._read_dictionary()
        if len(symbols) != (size := self.file.weight_shapes[_WAV2VEC_CTC_HEAD][0]):
            raise EnsembleError(f"{self.name} has {size} tokens, but its dictionary has {len(symbols)}.")
        self.word_break = Letters.WORD_BREAK if Letters.WORD_BREAK in symbols else None
        self.tokenizer = Letters(symbols) if self.word_break else Vocabulary(symbols)

    @classmethod
    def fits(cls, file: MemberFile, options: Options) -> bool:
        return _WAV2VEC_CTC_HEAD in file.weight_shapes

    def _read_dictionary(self) -> list[str]:
        folder = Path(self.options.data or self.file.path.parent)
        path = folder / f"dict.{self.file.task_config.get('labels', 'ltr')}.txt"
        if not path.is_file():
            raise EnsembleError(
                f"{self.name} holds no dictionary, and there is no {path}. Put the one it was trained with there."
            )
        return read_symbols(path)

    def prepare(self, source: Audio) -> Tensor:
        samples = source.at_rate(self.sample_rate)
        return layer_norm(samples, samples.shape) if self.file.task_config.get("normalize") else samples

    def build_group(self, member: Member) -> Group:
        return CtcGroup(member, partial(_frame_probs, member.model))


def _frame_probs(model: BaseFairseqModel, samples: Tensor) -> Tensor:
    output = model(source=samples[None].to(next(model.parameters()).dtype), padding_mask=None)
    return model.get_normalized_probs(output, log_probs=False)[:, 0]


class TextCheckpoint(Checkpoint):
    """A fairseq model that reads tokenized text."""

    reads = "text"

    @classmethod
    def fits(cls, file: MemberFile, options: Options) -> bool:
        return not file.is_speech

    def take_dictionaries(self, symbols: list[str], source_symbols: list[str] | None) -> None:
        super().take_dictionaries(symbols, source_symbols)
        assert source_symbols is not None
        if stored := self.file.settings and self.file.settings.source_symbols:
            order_of(stored, source_symbols, self.name, "source")
        else:
            self._require_size(source_symbols, "encoder")
        self._source = as_dictionary(stored or source_symbols)
        self._source_key = hash(tuple(self._source.symbols))

    @property
    def input_key(self) -> Hashable:
        return self._source_key

    def prepare(self, source: str) -> Tensor:
        return torch.tensor([*map(self._source.index, source.split()), EOS])

    def unknown_parts(self, source: str) -> list[str]:
        return [token for token in dict.fromkeys(source.split()) if token not in self._source]

    def collate(self, prepared: list[Tensor]) -> Tensor:
        return collate_tokens(prepared, PAD, left_pad=self.options.left_pad_source)

    def _stub_task(self) -> StubTask:
        return StubTask(as_dictionary(self._symbols), self._source)


class LanguageModelCheckpoint(Checkpoint):
    """A fairseq language model: a checkpoint with only a decoder."""

    reads = "nothing"

    @classmethod
    def fits(cls, file: MemberFile, options: Options) -> bool:
        return all(name.startswith("decoder.") for name in file.weight_shapes)

    def __init__(self, location: Location, options: Options) -> None:
        super().__init__(location, options)
        self._dictionary_path = Path(str(self.file.task_config.get("data"))) / "dict.txt"
        if self._dictionary_path.is_file():
            self.tokenizer = Vocabulary(read_symbols(self._dictionary_path))

    def take_dictionaries(self, symbols: list[str], source_symbols: list[str] | None) -> None:
        super().take_dictionaries(symbols, source_symbols)
        if self.tokenizer is None:
            logger.warning(
                "Cannot check that the language model %s has the members' dictionary: only their sizes agree, and %s "
                "is not there. If it has another, give that in --member-tokenizers.",
                self.name,
                self._dictionary_path,
            )

    def prepare(self, source: Source) -> Tensor:
        return torch.empty(0)

    def _stub_task(self) -> StubTask:
        dictionary = as_dictionary(self._symbols)
        return StubTask(dictionary, dictionary)

    def build_group(self, member: Member) -> Group:
        return LanguageModelGroup(member.model, [member])


# In the order in which they are asked, so the general ones come last.
KINDS = (Wav2VecCtcCheckpoint, WaveformCheckpoint, SpeechCheckpoint, LanguageModelCheckpoint, TextCheckpoint)
