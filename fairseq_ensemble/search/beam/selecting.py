"""The pool of beam search's hypotheses and the members' drafts, in the leader's tokens, and a selector's choice."""

from collections.abc import Sequence
from difflib import SequenceMatcher

import regex
import torch
from torch import Tensor

from ...analysis.error_rates import count_errors
from ...analysis.normalizers import Normalizer
from ...combiners.reliable import log_trust
from ...data.vocabulary import EOS
from ...members.token_set import TokenSet
from ...selection import Pool, ScoredText, Selector
from ...support.errors import EnsembleError
from ...support.text import words_only
from ..drafts import context_of, drafts_of
from ..encoded import Encoded
from ..following.spelling import speller_between
from ..hypothesis import Hypotheses, Hypothesis
from ..setup import DecodingSetup
from .scoring import as_hypotheses, language_model_totals, member_totals
from .search import length_limits

_LAST_PUNCTUATION = regex.compile(r"[^\w']*$")


def restyle(reference: str, hypotheses: Sequence[str], normalize: Normalizer, turn: int = 0) -> str:
    """A reference in the case and punctuation of the closest hypothesis. Those that tie take turns.

    LibriSpeech's references are in capitals, so fitted as they stand they would teach a combiner that Whisper is
    wrong about every token.
    """
    errors = count_errors([normalize(reference)] * len(hypotheses), list(map(normalize, hypotheses))).errors
    closest = [text for text, count in zip(hypotheses, errors, strict=True) if count == errors.min()]
    example = closest[turn % len(closest)]
    if not errors.min():
        return example
    if reference.isupper() and not example.isupper():
        reference = regex.sub(r"\bi\b", "I", reference.lower())
    elif example.isupper() or example.islower():
        reference = reference.upper() if example.isupper() else reference.lower()
    written, true = example.split(), reference.split()
    words: list[str] = []
    matcher = SequenceMatcher(None, list(map(_letters, written)), list(map(_letters, true)), autojunk=False)
    for _, start, end, true_start, true_end in matcher.get_opcodes():
        given, right = " ".join(written[start:end]), " ".join(true[true_start:true_end])
        if normalize(given) == normalize(right):  # as with "Mr." and "MISTER"
            words.append(given)
        elif right:
            right = right[0].upper() + right[1:] if _starts_with_a_capital(given, start) else right
            words.append(right if _ending(right) else right + _ending(given))
    return " ".join(filter(None, words))


def _starts_with_a_capital(words: str, index: int) -> bool:
    """The capital of "I" says nothing about the word that replaces it, unless that starts the text."""
    return words[:1].isupper() and not (index and regex.match(r"I\b", words))


def _letters(word: str) -> str:
    return regex.sub(r"\W", "", word.casefold())


def _ending(text: str) -> str:
    match = _LAST_PUNCTUATION.search(text)
    return match[0].strip() if match else ""


def select(
    encoded: Encoded, setup: DecodingSetup, selector: Selector, found: Hypotheses, prefixes: Tensor | None
) -> Hypotheses:
    """Each sentence's pool of hypotheses, with the selector's choice first."""
    pooled, pools = build_pools(encoded, setup, found, prefixes)
    return _with_choice_first(encoded, setup, pooled, [selector(pool) for pool in pools])


def fallback_drafts(encoded: Encoded, setup: DecodingSetup) -> Hypotheses:
    """Where the leading members all abstain, they propose no good tokens. The first that does not gives its draft."""
    texts: list[list[Tensor]] = [[] for _ in encoded.sources.items]
    abstains, limits = encoded.select(setup.positions).abstentions(), length_limits(setup, encoded.sources)
    for row, abstaining in enumerate([] if abstains is None else abstains.T.tolist()):
        voters = [index for index, is_abstaining in enumerate(abstaining) if not is_abstaining]
        if row not in encoded.sources.empty and all(
            setup.members[member_index].token_set is not setup.token_set for member_index in voters
        ):
            text = drafts_of(encoded, setup.positions[voters[0]])[row].text
            texts[row] = [limits.new_tensor([*setup.token_set.encode(text)[: int(limits[row])], EOS])]
    return as_hypotheses(encoded, setup, texts)


@torch.no_grad()
def build_pools(
    encoded: Encoded, setup: DecodingSetup, found: Hypotheses, prefixes: Tensor | None = None
) -> tuple[Hypotheses, list[Pool]]:
    """Adds each member's draft to what the search found, all in the leader's tokens and with no text twice."""
    pooled: Hypotheses = []
    drafted: list[list[Tensor]] = []
    draft_indices: list[list[int]] = []
    for nbest, drafts in zip(found, _drafts_for_pools(encoded, setup, found, prefixes), strict=True):
        distinct: dict[str, Hypothesis] = {}
        for hypothesis in nbest:
            distinct.setdefault(setup.normalize(setup.detokenize(hypothesis.tokens)), hypothesis)
        keys = [setup.normalize(setup.detokenize(tokens)) for tokens in drafts]
        new: dict[str, Tensor] = {}
        for key, tokens in zip(keys, drafts, strict=True):
            if key not in distinct:
                new.setdefault(key, tokens)
        pooled.append(list(distinct.values()))
        drafted.append(list(new.values()))
        draft_indices.append([[*distinct, *new].index(key) for key in keys])
    for nbest, added in zip(pooled, as_hypotheses(encoded, setup, drafted), strict=True):
        nbest += added
    add_member_scores(encoded, setup, pooled)
    trust = [None] * len(pooled)
    if setup.selector is not None and setup.selector.reads_trust:
        trust = log_trust(context_of(encoded, setup.all_positions)).exp().T.tolist()
    is_translation = encoded.sources.kind != "speech"
    scored = ([hypothesis.scored for hypothesis in nbest if hypothesis.scored] for nbest in pooled)
    rows = zip(scored, draft_indices, trust, strict=True)
    return pooled, [as_pool(setup, texts, indices, is_translation, shares) for texts, indices, shares in rows]


def as_pool(
    setup: DecodingSetup,
    texts: list[ScoredText],
    draft_indices: list[int],
    is_translation: bool,
    trust: list[float] | None,
) -> Pool:
    """A pool with the setup's settings."""
    given, count, options = setup.given_weights, len(setup.all_positions), setup.options
    weights = (given / given.sum()).tolist() if given is not None and (given > 0).all() else [1 / count] * count
    return Pool(
        texts, draft_indices, weights, options.lm_weight, options.word_bonus, is_translation, setup.normalize, trust
    )


def in_tokens_of(
    leader: TokenSet, tokens: Tensor, token_set: TokenSet, example: Tensor | None = None, language: str | None = None
) -> Tensor:
    """Respells tokens of `token_set` in the leader's. A text without case or punctuation takes those of `example`."""
    if token_set is leader:
        return tokens
    text = token_set.text_of(tokens.tolist())
    if example is not None and leader.is_cased and not token_set.is_cased:
        text = restyle(text, [leader.text_of(example.tolist())], words_only)
    else:
        text = speller_between(token_set, leader, language).respell(text)
    return tokens.new_tensor([*leader.encode(text), EOS])


def _drafts_for_pools(
    encoded: Encoded, setup: DecodingSetup, found: Hypotheses, prefixes: Tensor | None
) -> list[list[Tensor]]:
    """By sentence and member. The search's best takes the place of a draft that is cut, abstains or is not allowed."""
    if len(setup.all_positions) == 1 and setup.is_members_only:
        return [[nbest[0].tokens] for nbest in found]
    token_sets = [member.token_set for member in encoded.select(setup.all_positions).members]
    if prefixes is not None and any(token_set is not setup.token_set for token_set in token_sets):
        raise EnsembleError("A selector cannot hold members with other tokens to the start that the flags force.")
    by_member = [drafts_of(encoded, position, prefixes) for position in setup.all_positions]
    abstains, by_sentence = encoded.select(setup.all_positions).abstentions(), []
    for row, limit in enumerate(length_limits(setup, encoded.sources).tolist()):
        best, language = found[row][0].tokens, encoded.language_of(row)
        texts = [
            best
            if (drafts[row].is_cut and len(drafts[row].tokens) < limit)
            or (abstains is not None and abstains[member_index, row])
            else in_tokens_of(
                setup.token_set, best.new_tensor([*drafts[row].tokens[:limit], EOS]), token_set, best, language
            )
            for member_index, (drafts, token_set) in enumerate(zip(by_member, token_sets, strict=True))
        ]
        is_empty = row in encoded.sources.empty
        by_sentence.append([best if is_empty or not _is_allowed(setup, text, best) else text for text in texts])
    return by_sentence


def _is_allowed(setup: DecodingSetup, text: Tensor, best: Tensor) -> bool:
    if setup.options.match_source_len and len(text) != len(best):
        return False
    tokens, size = text.tolist()[:-1], setup.options.no_repeat_ngram_size
    ngrams = [tuple(tokens[start : start + size]) for start in range(len(tokens) - size + 1)] if size else []
    return setup.options.min_len <= len(tokens) <= setup.most_tokens and len(set(ngrams)) == len(ngrams)


def add_member_scores(encoded: Encoded, setup: DecodingSetup, found: Hypotheses) -> None:
    """Gives each hypothesis its `scored`: each member's log-probability of it, and the language model's."""
    texts = [[hypothesis.tokens for hypothesis in nbest] for nbest in found]
    if not any(texts):
        return
    by_member, by_model = member_totals(encoded, setup, texts), language_model_totals(encoded, setup, texts)
    for row, nbest in enumerate(found):
        for rank, hypothesis in enumerate(nbest):
            text, lm_score = setup.text_of(hypothesis), by_model[row][rank] if by_model else None
            hypothesis.scored = ScoredText(text, hypothesis.score, by_member[row][rank], lm_score)


def _with_choice_first(encoded: Encoded, setup: DecodingSetup, pooled: Hypotheses, chosen: Sequence[str]) -> Hypotheses:
    made = [
        [] if text in _texts(nbest) else [_tokens_of(setup, text, nbest)]
        for text, nbest in zip(chosen, pooled, strict=True)
    ]
    added = as_hypotheses(encoded, setup, made)
    add_member_scores(encoded, setup, added)
    ranked = []
    for text, nbest, new in zip(chosen, pooled, added, strict=True):
        first = new[0] if new else nbest[_texts(nbest).index(text)]
        others = (hypothesis for hypothesis in nbest if hypothesis is not first)
        ranked.append([first, *sorted(others, key=lambda hypothesis: -hypothesis.score)])
    return ranked


def _tokens_of(setup: DecodingSetup, text: str, pooled: list[Hypothesis]) -> Tensor:
    """Encodes a text that the selector made. Its words are the pool's, which may be printed as subwords."""
    token_set = setup.token_set
    is_plain = [token_set.text_of(hypothesis.tokens.tolist()) for hypothesis in pooled] == _texts(pooled)
    tokens = token_set.encode(text) if is_plain else token_set.tokenizer.encode(text).tolist()[:-1]
    return pooled[0].tokens.new_tensor([*tokens[: setup.most_tokens], EOS])


def _texts(hypotheses: Sequence[Hypothesis]) -> list[str]:
    return [hypothesis.scored.text for hypothesis in hypotheses if hypothesis.scored]
