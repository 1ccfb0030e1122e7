"""Which members share their tokens, and the tokenizers of those that have other tokens than the leader's."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from ..data.folder import DataFolder
from ..data.vocabulary import UNK, Tokenizer, Vocabulary, read_symbols
from ..members import MemberSpec
from ..members.member import TakesDictionaries, order_of
from ..members.token_set import TokenSet
from ..search.following.spelling import speller_between
from ..support.errors import EnsembleError
from ..support.text import has_letters
from .corpora import Corpus


class TokenSets:
    """Gives each of `specs`, the members and then any language model, a `TokenSet` and its own order of tokens."""

    def __init__(self, specs: list[MemberSpec], leader: int, corpus: Corpus, language: str | None) -> None:
        entries = corpus.options.member_tokenizers or [""] * len(specs)
        if len(entries) != len(specs):
            raise EnsembleError(
                f"--member-tokenizers has {len(entries)} entries, and needs {len(specs)}: one for each member and then "
                "one for any language model, with colons between. Leave those empty that need none, as in ':b.model'."
            )
        tokenizers = [spec.tokenizer or corpus.tokenizer_for(spec) for spec in specs]
        for position, (spec, entry) in enumerate(zip(specs, entries, strict=True)):
            if entry:
                tokenizers[position] = spec.tokenizer = _with_given_tokenizer(spec, tokenizers[position], entry)
        # The leader's set has the data's order of tokens, in which binarised references are stored.
        leading = corpus.tokenizer
        if entries[leader] and isinstance(supplied := tokenizers[leader], Vocabulary):
            leading = replace(supplied, symbols=leading.symbols)
        self.leading = TokenSet(leading, specs[leader].name, language)
        by_symbols = {token_set_of(tokenizers[leader]): self.leading}
        self.token_sets: list[TokenSet] = []
        self.orders: list[Tensor | None] = []
        for spec, tokenizer in zip(specs, tokenizers, strict=True):
            token_set = by_symbols.setdefault(token_set_of(tokenizer), TokenSet(tokenizer, spec.name, language))
            self.token_sets.append(token_set)
            if isinstance(spec, TakesDictionaries):
                spec.take_dictionaries(token_set.symbols, corpus.source_symbols_for(spec))
            own = token_set.symbols if spec.tokenizer is None else spec.tokenizer.symbols
            self.orders.append(order_of(own, token_set.symbols, spec.name, "target"))
            if token_set is not self.leading:
                _require_shared_words(self.leading, token_set)
        self.has_followers = len(by_symbols) > 1

    def require_leading(self, token_set: TokenSet, what: str) -> None:
        """Refuses what is given in the leader's tokens, if the search writes another member's."""
        if token_set is not self.leading:
            raise EnsembleError(
                f"{what} is in the tokens of {self.leading.name}, which this search leaves out. Take it out of --path."
            )


def token_set_of(tokenizer: Tokenizer) -> Hashable:
    """A key that is equal for members that can be combined token by token."""
    return frozenset(tokenizer.symbols)


def _with_given_tokenizer(spec: MemberSpec, vocabulary: Tokenizer, entry: str) -> Vocabulary:
    """A member's vocabulary with its entry of `--member-tokenizers`, which is some files with commas between."""
    if not isinstance(vocabulary, Vocabulary):
        raise EnsembleError(f"{spec.name} has a tokenizer of its own. Leave its entry of --member-tokenizers empty.")
    for path in map(Path, entry.split(",")):
        if str(path) == "characters":
            vocabulary = replace(vocabulary, sentencepiece_model=None, bpe={"bpe": "characters"})
        elif not path.is_file():
            raise EnsembleError(f"--member-tokenizers: there is no file {path}.")
        elif path.suffix == ".yaml":
            vocabulary = DataFolder(path.parent, path.name).vocabulary()
        elif path.suffix == ".txt":
            vocabulary = replace(vocabulary, symbols=read_symbols(path))
        elif path.suffix == ".model":
            vocabulary = replace(vocabulary, sentencepiece_model=path.read_bytes(), bpe={})
        else:
            bpe: dict[str, object] = {"bpe": "subword_nmt", "bpe_codes": str(path)}
            vocabulary = replace(vocabulary, sentencepiece_model=None, bpe=bpe)
    checkpoint = spec.location.checkpoint
    if checkpoint and checkpoint.settings and vocabulary.symbols != checkpoint.settings.vocabulary.symbols:
        raise EnsembleError(f"{spec.name} holds its own dictionary, and {entry} has another. Leave that out.")
    _require_matching_tokenizer(vocabulary, spec.name, entry)
    return vocabulary


def _require_matching_tokenizer(vocabulary: Vocabulary, name: str, entry: str) -> None:
    """The right tokenizer splits the dictionary's own words into tokens of the dictionary."""
    token_set = TokenSet(vocabulary, name)
    words = [word for piece in token_set.pieces if (word := piece.decode(errors="ignore").strip())]
    try:
        tokens = token_set.encode(" ".join([*words[:200], "".join(words[:20])]))
    except (ImportError, SystemExit) as error:  # subword-nmt is optional, and exits on a bad file
        raise EnsembleError(f"Cannot use {entry} as BPE codes for {name}: {error}") from None
    if tokens.count(UNK) > len(tokens) / 4:
        raise EnsembleError(f"{entry} is not the tokenizer of {name}: many of its pieces are not in the dictionary.")


def _require_shared_words(leader: TokenSet, follower: TokenSet) -> None:
    speller = speller_between(leader, follower)
    texts = (piece.decode(errors="ignore") for piece in leader.pieces)
    if not any(speller.affects_spelling(text) for text in texts if text.strip().isalpha()):
        raise EnsembleError(f"{follower.name} can write none of the letters of {leader.name}, so it would have no say.")
    if not (_can_write_a_word_of(leader, follower) or _can_write_a_word_of(follower, leader)):
        raise EnsembleError(f"{follower.name} shares no word with {leader.name}, so it would have no say.")


def _can_write_a_word_of(source: TokenSet, writer: TokenSet) -> bool:
    """One set of tokens may be letters and the other words, so ask both ways."""
    with suppress(EnsembleError):  # a leader need not hold its tokenizer
        words = (piece.decode(errors="ignore").strip() for piece in source.pieces if has_letters(piece))
        return any(map(speller_between(source, writer).respell, filter(None, words)))
    return False
