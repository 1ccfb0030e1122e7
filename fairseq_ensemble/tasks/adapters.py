"""Our models, searches and tokenizers, in the shapes that fairseq's commands expect."""

from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.models import BaseFairseqModel
from torch import Tensor, nn

from ..data.sentences import unpack_text
from ..data.vocabulary import EOS, UNK
from ..engine.spec import Lineup
from ..errors import EnsembleError
from ..members import Limits, Tokenizer
from ..search.fairseq_loop import LoopExtras
from ..search.generator import EnsembleGenerator, warn_of_cut_outputs
from ..search.hypothesis import Hypothesis
from ..search.reference import score_references, unpad
from ..search.selecting import in_tokens_of


class ModelHandle(BaseFairseqModel):
    """A model that is not fairseq's. It was loaded ready to decode, at a precision that its layers must keep."""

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
    """Takes fairseq's batches, and returns its hypotheses."""

    eos = EOS

    def __init__(
        self, generator: EnsembleGenerator, lineup: Lineup, allowed_tokens: Any, options: dict[str, Any]
    ) -> None:
        self._generator, self._medium, self._token_sets = generator, lineup.medium, lineup.token_sets
        self._allowed_tokens, self._options = allowed_tokens, options
        self.symbols_to_strip_from_output = {EOS, *lineup.medium.hidden_tokens}

    @torch.no_grad()
    def generate(self, models: object, sample: dict[str, Any], **options: Any) -> list[list[dict[str, Any]]]:
        generator, search, targets = self._generator, self._generator.options, sample.get("target")
        if search.score_reference and targets is None:
            raise EnsembleError("--score-reference needs reference texts, and this input has none.")
        encoded = generator.engine.encode(self._medium.sources(sample))
        if search.score_reference and targets is not None:
            self._token_sets.require_leading(generator.lexicon, "The reference")
            found = [[own] for own in score_references(encoded, generator.rule, unpad(targets), search.print_alignment)]
        else:
            prefixes = options.pop("prefix_tokens", None)
            if prefixes is None:
                prefixes = self._medium.prefixes(targets, search.prefix_size, encoded.sources)
            if prefixes is not None or search.constraints:
                self._token_sets.require_leading(generator.lexicon, "What the flags force")
            given = {name: value for name, value in options.items() if value is not None}
            cut_before = generator.outputs_at_limit
            extras = LoopExtras(self._allowed_tokens, self._options, given, sample.get("id"))
            found = generator.search(encoded, prefixes, extras)
            if generator.outputs_at_limit > cut_before:  # the commands do not say which batch is the last
                warn_of_cut_outputs(generator.outputs_at_limit)
        for hypothesis in (own for n_best in found for own in n_best):  # fairseq prints them by one dictionary
            hypothesis.tokens = in_tokens_of(self._token_sets.leading, hypothesis.tokens, generator.lexicon)
        return [[_as_dict(hypothesis) for hypothesis in n_best] for n_best in found]


def _as_dict(hypothesis: Hypothesis) -> dict[str, Any]:
    return {
        "tokens": hypothesis.tokens,
        "score": torch.tensor(hypothesis.score),
        "positional_scores": hypothesis.token_scores.clone(),  # fairseq-generate divides them in place
        "attention": torch.empty(0) if hypothesis.attention is None else hypothesis.attention,
        "alignment": torch.empty(0) if hypothesis.alignment is None else hypothesis.alignment,
    }


class _Text(str):
    """Text that needs no joining. fairseq passes a source through the target's subword decoder."""


class PieceCodec:
    """fairseq's `bpe`: between text and tokens with spaces between."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._tokens = {symbol: token for token, symbol in enumerate(tokenizer.symbols)}

    def encode(self, text: str) -> str:
        return " ".join(self._tokenizer.symbols[token] for token in self._tokenizer.encode(text)[:-1])

    def decode(self, pieces: str) -> str:
        if isinstance(pieces, _Text):
            return pieces
        return self._tokenizer.decode([self._tokens.get(piece, UNK) for piece in pieces.split()])


class PlainSourceDictionary(Dictionary):
    """For the `S-` lines of plain text."""

    def string(self, tensor: Tensor, *_: object, **__: object) -> str:
        return _Text(unpack_text(tensor))
