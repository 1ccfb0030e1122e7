"""A Hugging Face model's tokens in the search's order: fairseq's four special tokens, then those that write text.

Control tokens, such as Whisper's timestamps, have no place there. So models that differ only in those, as GPT-2 and
the English Whispers do, share their tokens. Their probability goes to <pad>, which no search takes, and so every other
token keeps the model's own score.
"""

import re
from collections.abc import Collection, Hashable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...data.vocabulary import BLANK, EOS, PAD, SPECIAL_SYMBOLS, UNK
from ...support.errors import EnsembleError
from ..stacked import TokenIdMap

_CONTROL_TOKEN = re.compile(r"<\|.*\|>")
# A suppressed token loses this many nats. It then never wins, but a given text that holds one keeps a finite score.
_SUPPRESSION_NATS = 30.0


class PretrainedTokenizer:
    """A transformers tokenizer, renumbered to the search's order. `ids` has the model's id of each of its tokens.

    `size` is the width of the model's output, and `end` its end tokens. The special tokens in `also_text` write text.
    `blanks` write nothing, though the tokenizer may not call them special.
    """

    def __init__(
        self,
        hf_tokenizer: Any,
        name: str,
        size: int,
        end: int | list[int] | None,
        also_text: Collection[int] = (),
        blanks: Collection[int] = (),
    ) -> None:
        self._hf_tokenizer, self.size = hf_tokenizer, size
        self.end_ids = ends = [end] if isinstance(end, int) else end or []
        special = {*hf_tokenizer.all_special_ids, *ends, *blanks} - set(also_text)
        pieces = enumerate(hf_tokenizer.convert_ids_to_tokens(list(range(min(size, len(hf_tokenizer))))))
        text_pieces = {
            index: piece
            for index, piece in pieces
            if piece and index not in special and piece not in SPECIAL_SYMBOLS and not _CONTROL_TOKEN.fullmatch(piece)
        }
        if len(text_pieces) < 2:  # transformers makes an empty tokenizer where it finds no files
            raise EnsembleError(f"{name} has no tokenizer files. Save its tokenizer in the same folder.")
        self.symbols = [*SPECIAL_SYMBOLS, *map(_without_spaces, text_pieces.values())]
        unknown = hf_tokenizer.unk_token_id
        self.has_unknown = unknown not in (None, hf_tokenizer.pad_token_id, *ends, *blanks) and unknown < size
        filler = ends[0] if ends else 0
        self.ids = [filler, filler, filler, unknown if self.has_unknown else filler, *text_pieces]
        self.token_of_id = {index: token for token, index in enumerate(self.ids) if token > UNK}
        # Whisper's settings ask for a clean-up that transformers declines for BPE, with a warning.
        is_bpe = hf_tokenizer.is_fast and type(hf_tokenizer.backend_tokenizer.model).__name__ == "BPE"
        self.decode_options: dict[str, object] = {"clean_up_tokenization_spaces": False if is_bpe else None}
        self._has_added_digits = is_bpe and "9" in hf_tokenizer.get_added_vocab()

    def encode(self, text: str) -> Tensor:
        """The search's tokens for a text, with </s>."""
        return torch.tensor([*(self.token_of_id.get(index, UNK) for index in self._model_ids(text)), EOS])

    def _model_ids(self, text: str) -> list[int]:
        if not self._has_added_digits:
            return self._hf_tokenizer(text_target=text, add_special_tokens=False, verbose=False)["input_ids"]
        # Parakeet's tokenizer would cut the text at each digit, and turn "at 9th" into "at9 th". Its model does not.
        backend = self._hf_tokenizer.backend_tokenizer
        words = backend.pre_tokenizer.pre_tokenize_str(backend.normalizer.normalize_str(text))
        return [token.id for word, _ in words for token in backend.model.tokenize(word)]

    def decode(self, tokens: Sequence[int]) -> str:
        """The text that the search's tokens write."""
        ids = [self.ids[token] for token in tokens if token > UNK]
        return " ".join(self._hf_tokenizer.decode(ids, **self.decode_options).split())

    @property
    def token_map_key(self) -> Hashable:
        """A key that is equal for tokenizers that can share a `PretrainedTokenIdMap`."""
        return self.size, tuple(self.ids), tuple(self.end_ids)


def _without_spaces(piece: str) -> str:
    """Escapes whitespace, because fairseq prints tokens with spaces between and splits them again."""
    return re.sub(r"\s", lambda space: f"<U+{ord(space[0]):04X}>", piece)


class PretrainedTokenIdMap(TokenIdMap):
    """Translates between a Hugging Face model's tokens and the search's, and penalises the suppressed ones."""

    def __init__(
        self, tokenizer: PretrainedTokenizer, device: torch.device, always: Sequence[int], at_first: Sequence[int]
    ) -> None:
        """`always` are the ids that are suppressed at every step, and `at_first` those that are at the first too."""
        self.tokenizer, as_tensor = tokenizer, partial(torch.tensor, dtype=torch.long, device=device)
        unknown = [tokenizer.ids[UNK]] if tokenizer.has_unknown else []
        controls = sorted(set(range(tokenizer.size)) - {*tokenizer.token_of_id, *tokenizer.end_ids, *unknown})
        self._ids, self._ends, self._controls = map(as_tensor, (tokenizer.ids, tokenizer.end_ids, controls))
        self._penalties = {}
        for is_first, suppressed in ((False, always), (True, [*always, *at_first])):
            penalties = torch.zeros(tokenizer.size)
            penalties[[index for index in suppressed if index < tokenizer.size]] = _SUPPRESSION_NATS
            self._penalties[is_first] = penalties.to(device)

    def model_ids(self, tokens: Tensor) -> Tensor:
        return self._ids[tokens]

    def log_probs(self, logits: Tensor, is_first: bool) -> Tensor:
        penalised = logits.flatten(0, -2).float().sub_(self._penalties[is_first])
        return self.log_softmax(penalised).unflatten(0, logits.shape[:-1])

    def log_softmax(self, logits: Tensor) -> Tensor:
        """The search's log-probabilities with no token suppressed, from logits [rows, the model's vocabulary]."""
        by_model_id = logits.log_softmax(1, dtype=torch.float32)
        log_probs = by_model_id.gather(1, self._ids.expand(len(by_model_id), -1))
        log_probs[:, BLANK] = -torch.inf
        log_probs[:, PAD] = by_model_id[:, self._controls].logsumexp(1)
        log_probs[:, EOS] = by_model_id[:, self._ends].logsumexp(1)
        if not self.tokenizer.has_unknown:
            log_probs[:, UNK] = -torch.inf
        return log_probs
