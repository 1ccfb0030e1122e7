"""Decoding a dataset: with one system into results, or with many into texts."""

from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter

from ..analysis.comparison import ORACLE
from ..combiners import Dispute
from ..data.datasets import Dataset
from ..search.beam.retracing import token_decisions
from ..search.beam.shared_greedy import can_share_steps, search_together
from ..search.consensus.disputes import against_reference, describe_disputes
from ..search.encoded import Encoded
from ..search.hypothesis import Hypotheses, Hypothesis
from ..search.languages import set_languages
from ..search.pipeline import decode_batch, scored_networks
from ..search.setup import DecodingSetup
from ..selection import ScoredText
from ..support.errors import EnsembleError
from .engine import Batch, Engine
from .results import Decoded, Passage, Result, System
from .words import rated_words

_FEWEST_SYSTEMS_TO_SHARE = 6


def decode_batches(
    engine: Engine, system: System, dataset: Dataset, languages: Sequence[str] = (), only: int | None = None
) -> Iterator[tuple[DecodingSetup, Batch, Hypotheses]]:
    """Each batch, with the system's setup and its hypotheses. `languages`, one for each row, overrule detection."""
    with engine.searching(system) as (setup,):
        for batch in engine.batches(dataset, positions=setup.needed_positions, only=only):
            if languages:
                set_languages(batch.encoded, [languages[row] for row in batch.rows])
            yield setup, batch, decode_batch(batch.encoded, setup, engine.prefixes(setup, batch))
            del batch  # or it would be held while the next is encoded


def decode_results(
    engine: Engine, system: System, dataset: Dataset, words: bool, explain: bool = False, only: int | None = None
) -> list[Result]:
    """One system's result for each row in order, or for `only` one."""
    results: dict[int, Result] = {}
    for setup, batch, found in decode_batches(engine, system, dataset, only=only):
        rated = rated_words(batch.encoded, setup, found) if words else [()] * len(found)
        best = [nbest[0] for nbest in found]
        passages = [(passage,) for passage in passages_of(batch.encoded, setup, best)] if explain else [()] * len(found)
        for row, nbest, row_words, explained in zip(batch.rows, found, rated, passages, strict=True):
            text = setup.text_of(nbest[0])
            results[row] = Result(text, nbest[0].score, row_words, listed(setup, nbest), passages=explained)
    return [results[row] for row in sorted(results)]


def passages_of(encoded: Encoded, setup: DecodingSetup, best: Sequence[Hypothesis]) -> list[Passage]:
    """Each sentence's output, with every step or dispute that led to it, and then any terms."""
    steps = [[]] * len(best) if setup.is_consensus else token_decisions(encoded, setup, [one.tokens for one in best])
    return [Passage(setup.text_of(one), (*by_token, *one.decisions)) for one, by_token in zip(best, steps, strict=True)]


def require_disputes(setup: DecodingSetup) -> None:
    """Refuses `--disputes` under beam search."""
    if not setup.is_consensus:
        raise EnsembleError("--disputes would be empty, since beam search has none. Give --search consensus.")


def listed(setup: DecodingSetup, nbest: list[Hypothesis]) -> tuple[ScoredText, ...]:
    """The n-best list that a user gets, which is empty unless it was asked for."""
    return tuple(hypothesis.scored for hypothesis in nbest[: setup.options.nbest or 0] if hypothesis.scored)


def decode_systems(
    engine: Engine,
    dataset: Dataset,
    systems: Mapping[str, System],
    title: str,
    lists_disputes: bool = False,
    **overrides: object,
) -> Decoded:
    """Every system's text for each row. The encoders run once for all, and the ranks share the batches.

    `lists_disputes` adds the first system's, and if there are references the texts of their oracle.
    """
    ids, references = engine.corpus.references(dataset)
    disputes: list[tuple[int, list[Dispute]]] = []
    has_oracle = lists_disputes and any(references)
    outputs: list[tuple[int, str, str, tuple[ScoredText, ...]]] = []
    with engine.searching(*systems.values(), **overrides) as built:
        setups, lists_nbest = dict(zip(systems, built, strict=True)), any(setup.lists_scores for setup in built)
        positions = {position for setup in built for position in setup.needed_positions}
        for batch in engine.batches(dataset, title, shared=True, positions=positions):
            networks = scored_networks(batch.encoded, built[0]).networks if lists_disputes else ()
            for row, network in zip(batch.rows, networks, strict=False):
                if has_oracle:
                    counted, text = against_reference(built[0], network, references[row])
                    outputs.append((row, ORACLE, text, ()))
                disputes.append((row, counted if has_oracle else describe_disputes(built[0], network)))
            if not lists_nbest:
                for name, texts in find_texts(engine, setups, batch)[0].items():
                    outputs += [(row, name, text, ()) for row, text in zip(batch.rows, texts, strict=True)]
                continue
            for name, setup in setups.items():
                found = decode_batch(batch.encoded, setup, engine.prefixes(setup, batch))
                for row, nbest in zip(batch.rows, found, strict=True):
                    outputs.append((row, name, setup.text_of(nbest[0]), listed(setup, nbest)))
    decoded = Decoded(ids, references, {name: [] for name in systems}, engine.spec.normalize)
    decoded.disputes = [one for _, of_row in sorted(engine.ranks.gather(disputes), key=itemgetter(0)) for one in of_row]
    for _, name, text, scored in sorted(engine.ranks.gather(outputs), key=itemgetter(0)):
        decoded.hypotheses.setdefault(name, []).append(text)
        if lists_nbest:
            decoded.nbest.setdefault(name, []).append(scored)
    return decoded


def find_texts(
    engine: Engine, setups: Mapping[str, DecodingSetup], batch: Batch
) -> tuple[dict[str, list[str]], dict[str, float]]:
    """Each setup's texts for one batch, and its seconds, unless it shared its members' steps with other setups."""
    texts, seconds = {}, {}
    sharing = {name: setup for name, setup in setups.items() if can_share_steps(setup)}
    if len(sharing) >= _FEWEST_SYSTEMS_TO_SHARE and len({id(member.token_set) for member in engine.members}) == 1:
        for name, outputs in zip(sharing, search_together(batch.encoded, list(sharing.values())), strict=True):
            texts[name] = list(map(sharing[name].detokenize, outputs))
    network_seconds: dict[tuple[int, ...], float] = {}  # setups over the same members share these, and each is charged
    for name, setup in setups.items():
        if name in texts:
            continue
        # The encoders ran once for all, and each setup is charged for its members' share.
        by_member = batch.encoded.seconds
        share = sum(by_member[position] for position in setup.needed_positions) / sum(by_member.values())
        seconds[name], started = share * batch.encoding_seconds, engine.now()
        if setup.is_consensus:
            scored_networks(batch.encoded, setup)
            seconds[name] += network_seconds.setdefault(tuple(setup.positions), engine.now() - started)
            started = engine.now()
        found = decode_batch(batch.encoded, setup, engine.prefixes(setup, batch))
        texts[name] = [setup.text_of(nbest[0]) for nbest in found]
        seconds[name] += engine.now() - started
    return {name: texts[name] for name in setups}, seconds
