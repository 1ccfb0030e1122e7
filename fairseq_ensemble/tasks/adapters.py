"""Our models, searches and tokenizers, in the shapes that fairseq's commands expect."""

from itertools import chain
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.models import BaseFairseqModel
from torch import Tensor, nn

from ..data.sentences import unpack_text
from ..data.vocabulary import EOS, UNK, TextTransform
from ..engine.engine import Batch, Engine
from ..members import Limits, Tokenizer
from ..runtime.machine import sharing_cores
from ..search.beam.loop import LoopExtras
from ..search.beam.scoring import score_references
from ..search.beam.search import warn_of_cut_outputs
from ..search.beam.selecting import in_tokens_of
from ..search.hypothesis import Hypothesis
from ..search.pipeline import decode_batch
from ..search.setup import DecodingSetup
from ..support.errors import EnsembleError


class ModelHandle(BaseFairseqModel):
    """Wraps another library's model as fairseq's. It is ready to decode, at a precision that its layers must keep."""

    def __init__(self, model: nn.Module, limits: Limits) -> None:
        super().__init__()
        self.model, self._limits = model, limits

    def half(self) -> "ModelHandle":
        return self

    def train(self, mode: bool = True) -> "ModelHandle":
        return self

    def prepare_for_inference_(self, cfg: object) -> None:
        """fairseq's would walk every layer, for hooks that none has."""

    def max_positions(self) -> tuple[int | None, int | None]:
        return self._limits.source, self._limits.target


class CommandGenerator:
    """Stands in for fairseq's `SequenceGenerator`: it takes fairseq's batches, and returns their hypotheses."""

    eos = EOS

    def __init__(
        self, engine: Engine, setup: DecodingSetup, allowed_tokens: object, options: dict[str, object]
    ) -> None:
        self._engine, self._setup, self._allowed_tokens, self._options = engine, setup, allowed_tokens, options
        self.symbols_to_strip_from_output = {EOS, *engine.corpus.codec.hidden_tokens}

    @torch.no_grad()
    @sharing_cores()
    def generate(
        self, models: object, sample: dict[str, Any], **options: Tensor | None
    ) -> list[list[dict[str, object]]]:
        """Decodes one batch, or scores its references."""
        engine, setup, token_sets = self._engine, self._setup, self._engine.spec.token_sets
        if setup.options.score_reference and sample.get("target") is None:
            raise EnsembleError("--score-reference needs reference texts, and this input has none.")
        batch = Batch([], sample.get("target"), engine.encode(engine.corpus.sources(sample), setup.needed_positions))
        if setup.options.score_reference:
            token_sets.require_leading(setup.token_set, "The reference")
            found = score_references(batch.encoded, setup, batch.references)
        else:
            if (prefixes := options.pop("prefix_tokens", None)) is None:
                prefixes = engine.prefixes(setup, batch)
            if prefixes is not None or setup.options.constraints:
                token_sets.require_leading(setup.token_set, "What the flags force")
            given: dict[str, object] = {name: value for name, value in options.items() if value is not None}
            cut_before = setup.outputs_at_limit
            extras = LoopExtras(self._allowed_tokens, self._options, given, sample.get("id"))
            found = decode_batch(batch.encoded, setup, prefixes, extras)
            if setup.outputs_at_limit > cut_before:  # the commands do not say which batch is the last
                warn_of_cut_outputs(setup.outputs_at_limit)
        for hypothesis in chain(*found):  # fairseq prints them by one dictionary
            hypothesis.tokens = in_tokens_of(token_sets.leading, hypothesis.tokens, setup.token_set)
            if not all(token_sets.leading.can_write(word.text) for word in hypothesis.words or ()):
                hypothesis.tokens = _TokensWithText.of(hypothesis.tokens, setup.text_of(hypothesis))
        return [list(map(_as_dict, nbest)) for nbest in found]


def _as_dict(hypothesis: Hypothesis) -> dict[str, object]:
    return {
        "tokens": hypothesis.tokens,
        "score": torch.tensor(hypothesis.score),
        "positional_scores": hypothesis.token_scores.clone(),  # fairseq-generate divides them in place
        "attention": torch.empty(0) if hypothesis.attention is None else hypothesis.attention,
        "alignment": torch.empty(0) if hypothesis.alignment is None else hypothesis.alignment,
    }


class _Text(str):
    """Text that needs no joining, although fairseq passes all that it prints through the target's subword decoder."""


class _TokensWithText(Tensor):
    """A hypothesis with a word that the dictionary cannot spell. `TargetDictionary` prints its text, not its tokens."""

    text: str

    @classmethod
    def of(cls, tokens: Tensor, text: str) -> "_TokensWithText":
        """The tokens in the type and on the device that fairseq's commands convert them to, with their text."""
        with_text = tokens.int().cpu().as_subclass(cls)
        with_text.text = text
        return with_text

    def int(self) -> "_TokensWithText":
        return self

    def cpu(self, *_: object, **__: object) -> "_TokensWithText":
        return self


class TargetDictionary(Dictionary):
    """Prints a result of consensus search whole, even if it has words from a member with another alphabet."""

    def string(self, tensor: Tensor, *arguments: object, **options: object) -> str:
        if isinstance(tensor, _TokensWithText):
            return _Text(tensor.text)
        return super().string(tensor, *arguments, **options)


class KeepingText:
    """fairseq's `bpe` or `tokenizer`, changed to leave alone any text that needs no joining."""

    def __init__(self, transform: TextTransform) -> None:
        self.encode, self._decode = transform.encode, transform.decode

    def decode(self, subwords: str) -> str:
        """The text that these subwords spell."""
        return subwords if isinstance(subwords, _Text) else self._decode(subwords)


class SubwordCodec:
    """A pretrained member's tokenizer, as fairseq's `bpe`."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._tokens = {symbol: token for token, symbol in enumerate(tokenizer.symbols)}

    def encode(self, text: str) -> str:
        """The text's subwords, with spaces between."""
        return " ".join(self._tokenizer.symbols[token] for token in self._tokenizer.encode(text)[:-1])

    def decode(self, subwords: str) -> str:
        """The text that these subwords spell."""
        if isinstance(subwords, _Text):
            return subwords
        return self._tokenizer.decode([self._tokens.get(subword, UNK) for subword in subwords.split()])


class PlainSourceDictionary(Dictionary):
    """Unpacks plain text from a batch, so that fairseq can print its `S-` lines."""

    def string(self, tensor: Tensor, *_: object, **__: object) -> str:
        return _Text(unpack_text(tensor))
