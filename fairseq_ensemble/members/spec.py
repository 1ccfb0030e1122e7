"""What is known of a member before its weights load. Each kind of member is one subclass of `MemberSpec`."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ..data.folder import DEFAULT_CONFIG
from ..data.vocabulary import Tokenizer
from ..errors import EnsembleError
from ..features import Audio
from ..runtime.int8_modules import quantize_linear_layers
from .location import Location
from .member import Group, Member

# A recording, the [frames, bins] matrix of a `.npy` row, or a sentence.
Source = Audio | Tensor | str


@dataclass(frozen=True)
class Limits:
    """None is no limit."""

    source: int | None = None  # frames of 10 ms, or tokens
    target: int | None = None  # tokens, with </s>
    sentences: int | None = None  # in a batch, unless --batch-size is given


@dataclass(frozen=True)
class MemberOptions:
    """The flags that a kind of member may read."""

    data: str | None = None
    config_yaml: str = DEFAULT_CONFIG
    gen_subset: str = "test"
    language: str | None = None
    source_lang: str | None = None
    target_lang: str | None = None
    source_prefix: str | None = None
    left_pad_source: bool = True
    trust_checkpoints: bool = False
    model_overrides: Mapping[str, Any] = field(default_factory=dict)
    engine: str = "auto"
    precision: str | None = None
    padding_stride: int | None = None


class MemberSpec(ABC):
    reads: ClassVar[Literal["speech", "text", "nothing"]]  # a language model reads nothing
    # fairseq's checkpoints keep stock's search and its tokenised text. Any other kind reads plain text.
    follows_stock: ClassVar[bool] = False

    tokenizer: Tokenizer | None = None  # None: it holds no dictionary, and takes the data folder's
    limits = Limits()
    sample_rate = 16_000
    usual_seconds: float | None = None  # of the utterances that it was trained on; only one in twenty was longer
    position_seconds: float | None = None  # what each position of its attention covers, if its input is padded
    source_index = 0  # which source it reads, where DATA names several
    translates_sentences = False  # so that a line with several is split
    has_decoder = True
    has_ctc_head = False
    stored_ctc_weight = 0.0
    word_break: str | None = None  # the symbol that a CTC model may put after its last word
    used_options: frozenset[str] = frozenset()  # of the options that are refused if no member uses them

    def __init__(self, location: Location, options: MemberOptions) -> None:
        self.location, self.options = location, options
        self.name = location.name

    @classmethod
    @abstractmethod
    def recognizes(cls, location: Location, options: MemberOptions) -> bool: ...

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A digest of the weights, by which a fitted combiner knows its members."""

    @abstractmethod
    def prepare(self, source: Any) -> Tensor:
        """The model's input for one `Source`, with time along the first dimension."""

    @abstractmethod
    def load(self, device: torch.device, dtype: torch.dtype) -> nn.Module:
        """The model, ready to decode: with dropout off."""

    @abstractmethod
    def build_group(self, member: Member) -> Group:
        """What runs the loaded member alone. Its distributions are in the order of its own tokenizer."""

    def quantize(self, model: nn.Module) -> None:
        """For --precision int8: change what `load` gave in float32."""
        quantize_linear_layers(model)

    @property
    def why_not_native(self) -> str | None:
        """For the log, where a kind knows before loading that the stacked engine cannot run it."""
        return None

    @property
    def input_key(self) -> Hashable:
        """Members with equal keys share one call of `prepare`."""
        return id(self)

    def unknown_parts(self, source: str) -> list[str]:
        """The characters or tokens of a sentence that it cannot read, of which the user is warned."""
        return []

    def limits_of(self, model: Any) -> Limits:
        """For a kind that knows its limits only once the model is built."""
        return self.limits

    def collate(self, prepared: list[Tensor]) -> Tensor:
        return pad_sequence(prepared, batch_first=True)

    def for_subset(self, subset: str) -> "MemberSpec":
        """The member as it reads one subset of the data folder."""
        return self

    def check_stored_features(self, matrix: Tensor, location: str) -> None:
        raise EnsembleError(f"{location} holds stored features, but {self.name} reads audio. Give the recording.")

    def join(self, symbols: list[str], source_symbols: list[str] | None) -> Tensor | None:
        """Meet the tokens that it is to write, and those of its binarised source if it has one.

        Returns the member's index of each of `symbols`, or None where they agree.
        """
        assert self.tokenizer is not None
        return order_of(self.tokenizer.symbols, symbols, self.name, "target")


def leader_among(specs: Sequence[MemberSpec]) -> int:
    """The position of the member in whose tokens the search runs."""
    return next((position for position, spec in enumerate(specs) if spec.has_decoder), 0)


def order_of(own: list[str], symbols: list[str], name: str, side: str) -> Tensor | None:
    if own == symbols:
        return None
    if sorted(own) != sorted(symbols):
        differing = ", ".join(map(repr, sorted(set(own) ^ set(symbols))[:5]))
        raise EnsembleError(
            f"{name} has another {side} dictionary than its data: {len(own)} tokens against {len(symbols)}, and only "
            f"one has {differing}. Give each member the folder that it was trained from, as in DATA=a:b."
        )
    positions = {symbol: index for index, symbol in enumerate(own)}
    return torch.tensor([positions[symbol] for symbol in symbols])
