"""A Hugging Face model's tokens in the search's layout: fairseq's four special tokens, then those that write text.

Control tokens, such as Whisper's timestamps, have no place there. So models that differ only in those, as GPT-2 and
the English Whispers do, share their tokens. Their probability goes to <pad>, which no search takes, and so every other
token keeps the model's own score.
"""

import re
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...data.vocabulary import BLANK, EOS, PAD, SPECIAL_SYMBOLS, UNK
from ...support.errors import EnsembleError
from ..stacked import TokenIdMap

_CONTROL_TOKEN = re.compile(r"<\|.*\|>")
# A suppressed token loses this many nats. It then never wins, but a given text that holds one keeps a finite score.
SUPPRESSION = 30.0


class PretrainedTokenizer:
    """A transformers tokenizer, renumbered to the search's layout.

    `size` is the width of the model's output, `end` its end tokens, and `also_text` the special tokens that write text.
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
        self._hf_tokenizer, self._size = hf_tokenizer, size
        self._ends = ends = [end] if isinstance(end, int) else end or []
        special = {*hf_tokenizer.all_special_ids, *ends, *blanks} - set(also_text)
        pieces = enumerate(hf_tokenizer.convert_ids_to_tokens(list(range(min(size, len(hf_tokenizer))))))
        written = {
            index: piece
            for index, piece in pieces
            if piece and index not in special and piece not in SPECIAL_SYMBOLS and not _CONTROL_TOKEN.fullmatch(piece)
        }
        if len(written) < 2:  # transformers makes an empty tokenizer where it finds no files
            raise EnsembleError(f"{name} has no tokenizer files. Save its tokenizer in the same folder.")
        self.symbols = [*SPECIAL_SYMBOLS, *map(_without_spaces, written.values())]
        unknown = hf_tokenizer.unk_token_id
        self._has_unknown = unknown not in (None, hf_tokenizer.pad_token_id, *ends, *blanks) and unknown < size
        filler = ends[0] if ends else 0
        self._ids = [filler, filler, filler, unknown if self._has_unknown else filler, *written]
        self._tokens = {index: token for token, index in enumerate(self._ids) if token > UNK}
        # Whisper's settings ask for a clean-up that transformers declines for BPE, with a warning.
        is_bpe = hf_tokenizer.is_fast and type(hf_tokenizer.backend_tokenizer.model).__name__ == "BPE"
        self._cleans_up = False if is_bpe else None
        self._has_added_digits = is_bpe and "9" in hf_tokenizer.get_added_vocab()

    def encode(self, text: str) -> Tensor:
        """The search's tokens for a text, with </s>."""
        return torch.tensor([*(self._tokens.get(index, UNK) for index in self._read(text)), EOS])

    def _read(self, text: str) -> list[int]:
        if not self._has_added_digits:
            return self._hf_tokenizer(text_target=text, add_special_tokens=False, verbose=False)["input_ids"]
        # Parakeet's tokenizer would cut the text at each digit, and turn "at 9th" into "at9 th". Its model does not.
        backend = self._hf_tokenizer.backend_tokenizer
        words = backend.pre_tokenizer.pre_tokenize_str(backend.normalizer.normalize_str(text))
        return [token.id for word, _ in words for token in backend.model.tokenize(word)]

    def decode(self, tokens: Sequence[int]) -> str:
        """The text that the search's tokens write."""
        return " ".join(self._write([self._ids[token] for token in tokens if token > UNK]).split())

    def _write(self, ids: list[int]) -> str:
        return self._hf_tokenizer.decode(ids, clean_up_tokenization_spaces=self._cleans_up)

    @property
    def layout_key(self) -> Hashable:
        """A key that is equal for tokenizers with the same layout."""
        return self._size, tuple(self._ids), tuple(self._ends)

    def layout(self, device: torch.device) -> "Layout":
        """Builds the map between the model's ids and the search's tokens, on a device."""
        unwritten = torch.ones(self._size, dtype=torch.bool)
        unwritten[[*self._tokens, *self._ends, *self._ids[UNK : UNK + self._has_unknown]]] = False
        indices = (self._ids, self._ends, unwritten.nonzero()[:, 0].tolist())
        ids, ends, controls = (torch.tensor(some, dtype=torch.long, device=device) for some in indices)
        return Layout(self._size, ids, ends, controls, self._has_unknown)


@dataclass
class Layout:
    """Moves tokens and distributions between the model's order and the search's."""

    size: int  # of the model's vocabulary
    ids: Tensor  # the model's id of each of the search's tokens
    ends: Tensor
    controls: Tensor
    has_unknown: bool

    def log_probs(self, logits: Tensor) -> Tensor:
        """The search's log-probabilities, from the model's logits [rows, its vocabulary]."""
        by_model_id = logits.log_softmax(1, dtype=torch.float32)
        log_probs = by_model_id.gather(1, self.ids.expand(len(by_model_id), -1))
        log_probs[:, BLANK] = -torch.inf
        log_probs[:, PAD] = by_model_id[:, self.controls].logsumexp(1)
        log_probs[:, EOS] = by_model_id[:, self.ends].logsumexp(1)
        if not self.has_unknown:
            log_probs[:, UNK] = -torch.inf
        return log_probs


def _without_spaces(piece: str) -> str:
    """Escapes whitespace, because fairseq prints tokens with spaces between and splits them again."""
    return re.sub(r"\s", lambda space: f"<U+{ord(space[0]):04X}>", piece)


class PretrainedTokenIdMap(TokenIdMap):
    """Translates between a Hugging Face decoder's tokens and the search's, and penalises the suppressed ones."""

    def __init__(self, layout: Layout, suppressed: Sequence[int] = (), suppressed_first: Sequence[int] = ()) -> None:
        self._layout, self._penalties = layout, {}
        for is_first, forbidden in ((False, suppressed), (True, [*suppressed, *suppressed_first])):
            penalties = torch.zeros(layout.size)
            penalties[[index for index in forbidden if index < layout.size]] = SUPPRESSION
            self._penalties[is_first] = penalties.to(layout.ids.device)

    def model_ids(self, tokens: Tensor) -> Tensor:
        return self._layout.ids[tokens]

    def log_probs(self, logits: Tensor, is_first: bool) -> Tensor:
        penalised = logits.flatten(0, -2).float().sub_(self._penalties[is_first])
        return self._layout.log_probs(penalised).unflatten(0, logits.shape[:-1])
