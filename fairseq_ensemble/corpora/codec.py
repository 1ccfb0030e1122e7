"""From a search's tokens to the text that is printed."""

from dataclasses import dataclass

from fairseq.data.data_utils import post_process
from torch import Tensor

from ..data.vocabulary import Tokenizer, Vocabulary
from ..members.lexicon import Lexicon


@dataclass(frozen=True)
class TextCodec:
    """The leader's tokenizer, with what the options add to it."""

    tokenizer: Tokenizer
    subword_marks: str | None = None  # `--post-process`
    hidden_tokens: frozenset[int] = frozenset()  # such as language tags

    def detokenize(self, tokens: Tensor, lexicon: Lexicon | None = None) -> str:
        """The text of some tokens. `lexicon` is theirs, where they may be another member's than the leader's."""
        if lexicon is None or lexicon.symbols is self.tokenizer.symbols:
            text = self.tokenizer.decode([token for token in tokens.tolist() if token not in self.hidden_tokens])
            return post_process(text, self.subword_marks)
        if isinstance(lexicon.tokenizer, Vocabulary):  # --post-process is for the leader's subwords
            return lexicon.text_of(tokens.tolist())
        return lexicon.tokenizer.decode(tokens.tolist())

    @property
    def is_reversible(self) -> bool:
        """Whether `tokenizer.encode` undoes `detokenize`."""
        return not (self.subword_marks or self.hidden_tokens)
