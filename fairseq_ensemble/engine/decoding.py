"""Decoding a dataset: with one system into results, or with many into texts."""

from collections.abc import Iterator, Mapping, Sequence

from fairseq.data import FairseqDataset

from ..search.beam.retracing import token_decisions
from ..search.beam.selecting import find
from ..search.beam.shared_greedy import can_share_steps, search_together
from ..search.consensus.panel import convene
from ..search.encoded import Encoded, InputFilter
from ..search.hypothesis import Hypotheses, Hypothesis
from ..search.languages import tell_languages
from ..search.setup import DecodingSetup
from ..selection import ScoredText
from .engine import Batch, Engine
from .results import Decoded, Passage, Result, System
from .words import rated_words

_FEWEST_SYSTEMS_TO_SHARE = 6


def decode_batches(
    engine: Engine, system: System, dataset: FairseqDataset, languages: Sequence[str] = (), only: int | None = None
) -> Iterator[tuple[DecodingSetup, Batch, Hypotheses]]:
    """Each batch, with the system's rule and what that finds. `languages`, one for each row, overrule detection."""
    with engine.searching(system) as (setup,):
        for batch in engine.batches(dataset, positions=setup.needed_positions, only=only):
            if languages:
                tell_languages(batch.encoded, [languages[row] for row in batch.rows])
            yield setup, batch, find(batch.encoded, setup, engine.prefixes(setup, batch))
            del batch  # or it would be held while the next is encoded


def decode_results(
    engine: Engine, system: System, dataset: FairseqDataset, words: bool, explain: bool = False, only: int | None = None
) -> list[Result]:
    """One system's result for each row in order, or for `only` one."""
    results: dict[int, Result] = {}
    for setup, batch, found in decode_batches(engine, system, dataset, only=only):
        rated = rated_words(batch.encoded, setup, found) if words else [()] * len(found)
        best = [nbest[0] for nbest in found]
        passages = [(passage,) for passage in passages_of(batch.encoded, setup, best)] if explain else [()] * len(found)
        for row, nbest, row_words, explained in zip(batch.rows, found, rated, passages, strict=True):
            text = setup.detokenize(nbest[0].tokens)
            results[row] = Result(text, nbest[0].score, row_words, listed(setup, nbest), passages=explained)
    return [results[row] for row in sorted(results)]


def passages_of(encoded: Encoded, setup: DecodingSetup, best: Sequence[Hypothesis]) -> list[Passage]:
    """Each sentence's output, with every step or dispute that led to it, and then any terms."""
    steps = [[]] * len(best) if setup.is_consensus else token_decisions(encoded, setup, [one.tokens for one in best])
    return [
        Passage(setup.detokenize(one.tokens), (*some, *one.decisions)) for one, some in zip(best, steps, strict=True)
    ]


def listed(setup: DecodingSetup, nbest: list[Hypothesis]) -> tuple[ScoredText, ...]:
    """The n-best list that a user gets, which is empty unless it was asked for."""
    return tuple(hypothesis.scored for hypothesis in nbest[: setup.options.nbest or 0] if hypothesis.scored)


def decode_systems(
    engine: Engine,
    dataset: FairseqDataset,
    systems: Mapping[str, System],
    title: str,
    alter: InputFilter | None = None,
    **overrides: object,
) -> Decoded:
    """Every system's text for each row. The encoders run once for all, and the ranks share the batches."""
    outputs: list[tuple[int, str, str, tuple[ScoredText, ...]]] = []
    with engine.searching(*systems.values(), **overrides) as built:
        setups, lists_nbest = dict(zip(systems, built, strict=True)), any(setup.lists_scores for setup in built)
        positions = {position for setup in built for position in setup.needed_positions}
        for batch in engine.batches(dataset, title, alter, shared=True, positions=positions):
            if not lists_nbest:
                for name, texts in find_texts(engine, setups, batch)[0].items():
                    outputs += [(row, name, text, ()) for row, text in zip(batch.rows, texts, strict=True)]
                continue
            for name, setup in setups.items():
                for row, nbest in zip(
                    batch.rows, find(batch.encoded, setup, engine.prefixes(setup, batch)), strict=True
                ):
                    outputs.append((row, name, setup.detokenize(nbest[0].tokens), listed(setup, nbest)))
    decoded = Decoded(*engine.corpus.references(dataset), {name: [] for name in systems}, engine.spec.normalize)
    for _, name, text, scored in sorted(engine.ranks.gather(outputs), key=lambda output: output[0]):
        decoded.hypotheses[name].append(text)
        if lists_nbest:
            decoded.nbest.setdefault(name, []).append(scored)
    return decoded


def find_texts(
    engine: Engine, setups: Mapping[str, DecodingSetup], batch: Batch
) -> tuple[dict[str, list[str]], dict[str, float]]:
    """Each rule's texts for one batch, and its seconds, unless it shared its members' steps with other rules."""
    tokens, seconds = {}, {}
    sharing = [name for name, setup in setups.items() if can_share_steps(setup)]
    if len(sharing) >= _FEWEST_SYSTEMS_TO_SHARE and len({id(member.token_set) for member in engine.members}) == 1:
        tokens = dict(zip(sharing, search_together(batch.encoded, [setups[name] for name in sharing]), strict=True))
    convening: dict[tuple[int, ...], float] = {}  # rules over the same members share it, and each is charged for it
    for name, setup in setups.items():
        if name not in tokens:
            started, by_member = engine.now(), batch.encoded.seconds
            if setup.is_consensus:
                convene(batch.encoded, setup)
                started = (now := engine.now()) - convening.setdefault(tuple(setup.positions), now - started)
            tokens[name] = [nbest[0].tokens for nbest in find(batch.encoded, setup, engine.prefixes(setup, batch))]
            # The encoders ran once for all, and each rule is charged for its members' share.
            share = sum(by_member[position] for position in setup.needed_positions) / sum(by_member.values())
            seconds[name] = engine.now() - started + share * batch.encoding_seconds
    return {name: list(map(setup.detokenize, tokens[name])) for name, setup in setups.items()}, seconds
