"""What a member is: its spec before the weights load, the loaded member, and the group that runs it."""

import copy
import hashlib
import logging
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Literal, Protocol, runtime_checkable

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ..data.manifest import prefix_errors
from ..data.vocabulary import Tokenizer
from ..features import Audio
from ..options import Options
from ..runtime.int8_modules import quantize_linear_layers
from ..runtime.lora import ACTIVE_LORA
from ..support.errors import EnsembleError
from .adapters import Adapter
from .capabilities import Capabilities, EncodedGroup, capabilities_of
from .languages import language_code
from .location import Location
from .token_set import TokenSet
from .views import View

logger = logging.getLogger(__name__)

_CACHE_BYTES = 3 * 2**30

EncodesEach = Callable[[Sequence[Tensor]], Iterable[Tensor]]  # from unpadded inputs to their outputs
# A recording, the [frames, bins] matrix of a `.npy` row, or a sentence.
Source = Audio | Tensor | str


class EncoderCache:
    """Caches the first encoder outputs that fit. Passes repeat in one order, so replacing old ones would never hit."""

    def __init__(self) -> None:
        self._outputs: dict[tuple[str, bytes], Tensor] = {}
        self._free_bytes: int | None = None

    @contextmanager
    def remembering(self) -> Iterator[None]:
        """Turns the cache on for a block, and empties it when the outermost such block ends."""
        if self._free_bytes is not None:
            yield
            return
        self._free_bytes = _CACHE_BYTES
        try:
            yield
        finally:
            self._outputs, self._free_bytes = {}, None

    def recall(self, member: str, source: Tensor, encode: Callable[[Tensor], Tensor]) -> Tensor:
        """Returns `encode(source)`, from the cache if this member has encoded the same source."""
        (output,) = self.recall_each(member, [source], partial(map, encode))
        return output

    def recall_each(self, member: str, sources: Sequence[Tensor], encode: EncodesEach) -> Iterator[Tensor]:
        """Yields each source's output. Those that the cache lacks are encoded together."""
        if self._free_bytes is None:
            yield from encode(sources)
            return
        lora = ACTIVE_LORA.get()
        keys = [(member if lora is None else f"{member} {lora.key}", _digest(source)) for source in sources]
        cached = [self._outputs.get(key) for key in keys]
        new = iter(encode([source for source, hit in zip(sources, cached, strict=True) if hit is None]))
        for key, source, hit in zip(keys, sources, cached, strict=True):
            output = next(new) if hit is None else hit.to(source.device)
            if hit is None and output.nbytes <= self._free_bytes:
                self._outputs[key] = output.to("cpu", copy=True)  # it may be a view of a larger tensor
                self._free_bytes -= output.nbytes
            yield output


def _digest(source: Tensor) -> bytes:
    return hashlib.sha256(source.cpu().contiguous().view(torch.uint8).numpy().data).digest()


@dataclass(frozen=True)
class Limits:
    """The longest source and target that a member takes, and its largest batch. None is no limit."""

    source: int | None = None  # frames of 10 ms, or tokens
    target: int | None = None  # tokens, with </s>
    sentences: int | None = None  # in a batch, unless --batch-size is given


@dataclass
class Traits:
    """Facts about a member by which defaults are chosen. A new kind need state none."""

    reads_tokenized_text: bool = False  # as fairseq-preprocess was given it
    translates_sentences: bool = False  # so that a line with several is split
    beam_stop: str = "leading"  # the default of --beam-stop
    has_costly_steps: bool = True  # so searches that have the same prefix should share a step
    needs_short_chunks: bool = False  # it fails on audio that is longer than a sentence
    usual_seconds: float | None = None  # of the utterances that it was trained on; only one in twenty was longer
    position_seconds: float | None = None  # what each position of its attention covers, if its input is padded
    joint_ctc_weight: float = 0.0
    used_options: set[str] = field(default_factory=set)  # of those that are refused if no member uses them
    languages: frozenset[str] | None = None  # those that it knows, by `language_code`; it abstains in the others
    detects_language: bool = False  # and writes in the one that it detects
    why_not_stacked: str | None = None
    source_index: int = 0  # which source it reads, where DATA names several


class MemberSpec(ABC):
    """What is known of a member before its weights load. Each kind of member is one subclass."""

    reads: ClassVar[Literal["speech", "text", "nothing"]]  # a language model reads nothing
    tokenizer: Tokenizer | None = None  # with `symbols`, `encode` and `decode`; None takes the data folder's
    limits: Limits = Limits()  # its longest source and target
    sample_rate: int = 16_000
    has_decoder: bool = True
    has_ctc_head: bool = False
    word_break: str | None = None  # the symbol that a CTC model may put after its last word
    view: View = View()  # how the audio is changed before `prepare` gets it

    def __init__(self, location: Location, options: Options) -> None:
        self.location, self.options = location, options
        self.name, self.traits = location.name, Traits()

    @classmethod
    @abstractmethod
    def recognizes(cls, location: Location, options: Options) -> bool:
        """Whether this entry of `--path` is of this kind."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A digest of the weights, by which a fitted combiner knows its members."""

    @abstractmethod
    def prepare(self, source: Any) -> Tensor:
        """The model's input for one `Source`, with time along the first dimension."""

    @abstractmethod
    def load(self, device: torch.device, dtype: torch.dtype) -> nn.Module:
        """Loads the model, ready to decode: with dropout off."""

    @abstractmethod
    def build_group(self, member: "Member") -> "Group":
        """Builds what runs the loaded member alone. Its distributions are in the order of its own tokenizer."""

    def as_view(self, brackets: str) -> "MemberSpec":
        """The same model, with the changed audio or the adapter that these brackets name."""
        viewed = copy.copy(self)
        viewed.name = self.location.name + brackets
        with prefix_errors(viewed.name):
            if self.reads != "speech":
                raise EnsembleError("a view changes audio, and this model reads none.")
            viewed.view = view = View.parse(brackets)
            if view.adapter is not None:
                self.accept_adapter(view.adapter)
        if self.limits.source:
            viewed.limits = replace(self.limits, source=int(self.limits.source * view.speed - 100 * view.shift))
        return viewed

    def accept_adapter(self, adapter: Adapter) -> None:
        """Checks that an adapter is for these weights, and notes the layers that `load` must make adaptable."""
        raise EnsembleError("only a Hugging Face model takes an adapter.")

    @property
    def pinned_name(self) -> str:
        """Its name, with the model's commit if it is on the hub."""
        return self.location.pinned_name + self.name.removeprefix(self.location.name)

    def knows(self, language: str | None) -> bool:
        """Whether it supports a language. It is assumed to if that language, or its own list, is unknown."""
        return language is None or self.traits.languages is None or language_code(language) in self.traits.languages

    def quantize(self, model: nn.Module) -> None:
        """Quantises the float32 model that `load` gave, in place, for `--precision int8`."""
        quantize_linear_layers(model)

    @property
    def input_key(self) -> Hashable:
        """A key that is equal for members that can share one call of `prepare`."""
        return id(self)

    def collate(self, prepared: list[Tensor]) -> Tensor:
        """Pads what `prepare` gave into a batch."""
        return pad_sequence(prepared, batch_first=True)


@runtime_checkable
class TakesDictionaries(Protocol):
    """A kind whose model is built on the data's dictionaries, as fairseq's are."""

    def take_dictionaries(self, symbols: list[str], source_symbols: list[str] | None) -> None:
        """Checks and keeps the tokens that it is to write, and those of its binarised source if it has one."""


@runtime_checkable
class ReadsDataFolder(Protocol):
    """A kind that can read a speech folder's stored features, and applies its transforms."""

    def for_subset(self, subset: str) -> MemberSpec:
        """The member as it reads one subset."""

    def check_stored_features(self, matrix: Tensor, location: str) -> None:
        """Refuses stored features that are not the kind that it was trained on."""


@runtime_checkable
class ReportsUnknownInput(Protocol):
    """A kind that can tell which parts of a sentence are outside its source vocabulary."""

    def unknown_parts(self, source: str) -> list[str]:
        """The characters or tokens that it cannot read."""


@runtime_checkable
class Adaptable(Protocol):
    """A kind for which `adapt` can train an adapter."""

    def load_in_transformers(self, device: torch.device, dtype: torch.dtype) -> Any:
        """Loads the model that is to be trained."""

    def training_loss(self, model: Any, features: Tensor, ids: Tensor, language: str) -> Tensor:
        """The loss for each token, on one input as `prepare` gave it and its text in the model's own ids."""


@dataclass
class Member:
    """A member whose weights are loaded."""

    spec: MemberSpec
    model: Any  # what the spec loaded
    token_set: TokenSet  # shared by the members that have the same tokens
    ctc_weight: float = 0.0
    target_order: Tensor | None = None  # the member's own index of each token of `token_set`, if the orders differ
    memo: EncoderCache = field(default_factory=EncoderCache)

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def limits(self) -> Limits:
        """The member's limits: the spec's, or those that a fairseq model states once it is built."""
        if not is_fairseq_model(self.model):
            return self.spec.limits
        stated = self.model.max_positions()
        source, target = stated if isinstance(stated, tuple) else (None, stated)
        return Limits(source and int(source), target and int(target))

    @cached_property
    def word_break(self) -> int | None:
        """The index in `token_set` of the spec's `word_break`."""
        if self.spec.word_break is None or self.spec.tokenizer is None:
            return None
        token = self.spec.tokenizer.symbols.index(self.spec.word_break)
        return token if self.target_order is None else self.target_order.tolist().index(token)

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    @property
    def is_ctc_only(self) -> bool:
        """Whether it has no decoder, so that its CTC head gives all its scores."""
        return not self.spec.has_decoder

    @property
    def has_joint_ctc(self) -> bool:
        """Whether its scores mix a decoder's with a CTC head's."""
        return self.spec.has_decoder and self.ctc_weight != 0

    @property
    def has_costly_steps(self) -> bool:
        """Whether its decoder is so slow that searches which have the same prefix should share a step."""
        return self.spec.has_decoder and self.spec.traits.has_costly_steps


def is_fairseq_model(model: nn.Module) -> bool:
    """Whether a model is one of fairseq's. It does not import fairseq, without which there can be none."""
    models = sys.modules.get("fairseq.models")
    return models is not None and isinstance(model, models.BaseFairseqModel)


class GroupRunner(ABC):
    """What a search runs: a `Group`, or a wrapper around one."""

    members: list[Member]

    @abstractmethod
    def run(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> Capabilities:
        """Runs the encoders as `Group.encode` does, and gives what can be done with their output."""

    def run_views(self, batches: Sequence[tuple[Tensor, Tensor]], index: int) -> list[Capabilities]:
        """Runs one of the members on each of its views' inputs and lengths."""
        return [self.run([inputs], lengths, index) for inputs, lengths in batches]

    def begin_batch(self) -> None:  # noqa: B027
        """Called before each batch, whether or not this group is to run on it."""


class Group(GroupRunner):
    """Members that run together. Either all have a CTC weight above 0, or none has."""

    @abstractmethod
    def encode(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> EncodedGroup:
        """Runs the encoders of adjacent members, from the `first`, each on its input. A language model gets none."""

    def run(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> Capabilities:
        return self.capabilities(self.encode(inputs, lengths, first), lengths)

    def capabilities(self, output: EncodedGroup, lengths: Tensor) -> Capabilities:
        """What can be done with its members' output."""
        has_decoder = all(member.spec.has_decoder for member in self.members)
        heads = [member.spec.has_ctc_head or member.ctc_weight != 0 for member in self.members]
        return capabilities_of(output, lengths, has_decoder, bool(heads) and all(heads))


class SingleGroup(Group):
    """A group of one member, which a function encodes: `encode(batch, lengths)`."""

    def __init__(self, member: Member, encode: Callable[[Tensor, Tensor], EncodedGroup]) -> None:
        self.members, self._encode = [member], encode

    def encode(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> EncodedGroup:
        return self._encode(inputs[0], lengths)


def model_indices(members: Sequence[Member]) -> list[int]:
    """For each member, the index of the first that has the same model. Only views have another's."""
    models = [id(member.model) for member in members]
    return list(map(models.index, models))


def originals_of_adapted(members: Sequence[Member]) -> dict[int, int]:
    """For the index of each adapted member, that of its model without a view, if that is a member too."""
    plain = {id(member.model): index for index, member in enumerate(members) if not member.spec.view.key}
    adapted = ((index, id(member.model)) for index, member in enumerate(members) if member.spec.view.adapter)
    return {index: plain[model] for index, model in adapted if model in plain}


def leader_among(specs: Sequence[MemberSpec]) -> int:
    """The position of the member in whose tokens the search runs, preferably one with a decoder."""
    ranks = [(spec.knows(spec.options.language), spec.has_decoder) for spec in specs]
    return ranks.index(max(ranks))


def choose_ctc_weights(specs: Sequence[MemberSpec], given: float | None) -> list[float]:
    """Each member's share of CTC in its scores, under `--joint-ctc-weight`. A member with no decoder is all CTC."""
    with_decoder = [spec for spec in specs if spec.has_decoder]
    headless = [spec.name for spec in with_decoder if not spec.has_ctc_head]
    if given and len(headless) == len(with_decoder):
        raise EnsembleError(f"--joint-ctc-weight is {given}, but no member has a CTC head beside a decoder.")
    if given and headless:
        logger.warning("No CTC head in %s: --joint-ctc-weight applies to the other members.", ", ".join(headless))

    def weight_of(spec: MemberSpec) -> float:
        if not spec.has_decoder:
            return 1.0
        if given is None:
            return spec.traits.joint_ctc_weight
        return given if spec.has_ctc_head else 0.0

    return list(map(weight_of, specs))


def order_of(own: list[str], symbols: list[str], name: str, side: str) -> Tensor | None:
    """The index in a member's `own` dictionary of each of `symbols`. None if the two agree."""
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
